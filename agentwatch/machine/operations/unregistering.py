"""Ending a machine, or only this copy of it."""

from contextlib import suppress

from agentwatch import errors
from agentwatch.machine.registration import wiping
from agentwatch.machine.state.settings import Settings
from agentwatch.machine.store import outbox
from agentwatch.machine.visit import Visit
from agentwatch.wire.routes import MAIL


def unregister(visit: Visit, name: str, *, here_only: bool) -> int:
    """Return how many unread mails the provisioner refused."""
    if (own := Settings.require(visit.home).machine) != name:
        raise errors.Usage(f"This machine is {own}, not {name}.", "Give its own name. That confirms what is deleted.")
    if visit.has_gateway:
        raise errors.LiveCopy("This machine's gateway is running.", "Stop it first.")
    if here_only:
        with visit.locked():
            wiping.wipe(visit.home)
        return 0
    refused = 0
    with visit.open(settle=False, reads_no_mail=True) as machine:
        with suppress(errors.Revoked, errors.UnknownTeam):  # It has ended already, perhaps by a try that was cut off.
            visit.sync(machine)
            visit.require_provisioner("Nothing was changed.")
            if unsent := [
                queued.id for queued in outbox.unexpired(machine.store, machine.clock()) if queued.type == MAIL
            ]:
                hint = "Send it with agentwatch mail outbox --flush, or drop it with agentwatch mail cancel ID"
                raise errors.NotSent(f"{unsent[0]} is still in the outbox, and would be lost.", hint)
            refused = visit.connection.client(machine).unregister()
        wiping.wipe(visit.home)
    return refused
