"""A hook's exchange on a mailbox machine: rare, brief, and never waiting for the lock."""

from contextlib import closing, suppress

from agentwatch import limits
from agentwatch.errors import AgentwatchError, Damaged
from agentwatch.machine import lock, statefile
from agentwatch.machine.home import Home
from agentwatch.times import Clock


def pull_if_due(home: Home, clock: Clock) -> None:
    """A failure is for the agent's next command to report. The hook goes on with what the store has."""
    if _is_due(home, clock()):
        with suppress(AgentwatchError, OSError), lock.held(home.lock, "hook", patience=0):
            if _is_due(home, clock()):
                statefile.write(home.hook_check, {"at": clock()})  # First, so that a failed try counts too.
                _pull(home, clock)


def _is_due(home: Home, now: int) -> bool:
    with suppress(Damaged):
        at = statefile.read(home.hook_check, lambda fields: fields.number("at"), "")
        return at is None or not at <= now < at + limits.HOOK_INTERVAL
    return True


def _pull(home: Home, clock: Clock) -> None:
    from agentwatch.machine import exchange  # Most hooks never pay for these imports.
    from agentwatch.machine.client import Client
    from agentwatch.machine.machine import Machine
    from agentwatch.machine.transport import HttpTransport

    with closing(Machine(home, clock)) as machine:
        transport = HttpTransport(machine.settings.provisioner, limits.HOOK_PATIENCE)
        client, findings = Client(transport, machine.keys, machine.clock, machine.provisioner_id), exchange.Findings()
        exchange.sync(machine, client, findings)
        if exchange.is_owed(machine, findings):
            exchange.sync(machine, client, findings)
