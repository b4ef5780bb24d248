"""Ending a machine, or only this copy of it."""

import os
from contextlib import suppress

from agentwatch import errors
from agentwatch.machine.machine import Machine
from agentwatch.machine.registration import wiping
from agentwatch.machine.state.settings import Registration, Settings
from agentwatch.machine.store import outbox
from agentwatch.machine.teams import joining
from agentwatch.machine.visit import Visit
from agentwatch.wire.http.seats import REMOVED
from agentwatch.wire.routes import MAIL

_HAS_ENDED = (errors.Revoked, errors.UnknownTeam)  # Already, perhaps by a try that was cut off.


def unregister(visit: Visit, name: str, *, here_only: bool) -> int | None:
    """Return how many unread mails the provisioner refused, or None if it was not asked."""
    if (own := Settings.require(visit.home).machine) != name:
        raise errors.Usage(f"This machine is {own}, not {name}.", "Give its own name. That confirms what is deleted.")
    if visit.has_gateway:
        raise errors.LiveCopy("This machine's gateway is running.", "Stop it first.")
    if here_only or _is_key_gone(visit):
        with visit.locked():
            wiping.wipe(visit.home)
        return None
    refused = 0
    with visit.open(settle=False, reads_no_mail=True) as machine:
        with suppress(*_HAS_ENDED):
            refused = _end(visit, machine)
        wiping.wipe(visit.home)
    return refused


def _is_key_gone(visit: Visit) -> bool:
    """As after a wipe that was killed. The home of an identity never has the file."""
    registration = Registration.read(visit.home)
    is_by_identity = visit.is_diskless or (registration and registration.is_by_identity)
    return not (is_by_identity or os.path.lexists(visit.home.identity_key))


def _end(visit: Visit, machine: Machine) -> int:
    visit.sync(machine)
    if isinstance(visit.outage, _HAS_ENDED):
        visit.is_outage_told = True
        return 0
    here_only = f"To delete only this home's keys and mail: agentwatch unregister {machine.name} --here-only"
    visit.require_provisioner(f"Nothing was changed. {here_only}")
    if unsent := [queued.id for queued in outbox.unexpired(machine.store, machine.clock()) if queued.type == MAIL]:
        hint = "Send it with agentwatch mail outbox --flush, or drop it with agentwatch mail cancel ID"
        raise errors.NotSent(f"{unsent[0]} is still in the outbox, and would be lost.", hint)
    try:
        return visit.connection.client(machine).unregister()
    except errors.NotPermitted as error:  # The provisioner's errors come with no hint.
        owned = (team for team in machine.teams if team.is_owned_by(machine.keys.public) and team.state != REMOVED)
        error.hint = next(map(joining.how_to_end, owned), error.hint)
        raise
