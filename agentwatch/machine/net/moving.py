"""Following the provisioner to a new address."""

import json
import os

from agentwatch import errors, files, limits, statefile
from agentwatch.machine.machine import Machine
from agentwatch.machine.net.client import Client
from agentwatch.machine.net.transport import HttpTransport
from agentwatch.machine.state import lock
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.settings import home_of_the_install, installers_provisioner
from agentwatch.wire.http.urls import provisioner_url


def follow(machine: Machine, moved_to: str) -> str | None:
    """Switch to the new address if the same provisioner answers there. Return a note for the user, if any."""
    old, now = machine.settings.provisioner, machine.clock()
    if abs(now - int(machine.store.get("move_tried_at") or 0)) < limits.MOVE_RETRY:
        return None
    machine.store.put("move_tried_at", str(now))
    try:
        new = provisioner_url(moved_to)
        if old.startswith("https:") and not new.startswith("https:"):
            raise errors.Unreachable("It will not go from HTTPS to plain HTTP.")
        client = Client(HttpTransport(new), machine.keys, machine.clock)
        client.hello()
        if client.provisioner_id != machine.provisioner_id:
            raise errors.Unreachable(f"Another provisioner answers at {new}.")
        move_updates(machine.home, old, new)  # First, since a machine that has moved is not told again.
        machine.settings._replace(provisioner=new).write(machine.home)
    except errors.AgentwatchError as error:
        why = error.message[:400]
        return f"The provisioner is moving, but this machine stays with {old} and tries again in an hour. {why}"
    return f"The provisioner has moved. From the next command on, this machine uses {new}."


def move_updates(home: Home, old: str, new: str) -> None:
    """Have the updater use the new address too. An install that this user cannot write does not update from here."""
    install = home_of_the_install(home)
    record = install.install
    if (
        installers_provisioner(home) == old
        and os.access(record.parent, os.W_OK)
        and record.stat().st_uid == os.geteuid()
    ):
        with lock.held(install.update_lock, "move", time_limit=0):
            statefile.write(record, json.loads(files.read_state(record)) | {"provisioner": new})
