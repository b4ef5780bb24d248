"""Following the provisioner to a new address."""

from agentwatch import errors, limits
from agentwatch.machine.machine import Machine
from agentwatch.machine.net.client import Client
from agentwatch.machine.net.transport import HttpTransport
from agentwatch.machine.state import lock
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.settings import home_of_the_install, installers_provisioner
from agentwatch.update.layout import Layout
from agentwatch.update.records import Install
from agentwatch.wire.http.urls import provisioner_url


def follow(machine: Machine, moved_to: str) -> str | None:
    """Switch only once the same provisioner has answered there. Return a note for the user, if there is news."""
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
    """An install that cannot be written does not update from here, so it does not hold the machine back."""
    layout = Layout(home_of_the_install(home).root)
    if installers_provisioner(home) == old and layout.is_writable:
        with lock.held(layout.lock, "move", time_limit=0):
            Install.read(layout.root)._replace(provisioner=new).write(layout.root)
