"""A hook's exchange on a mailbox machine: rare, brief, and never waiting for the lock."""

from contextlib import closing, suppress

from agentwatch import limits
from agentwatch.errors import AgentwatchError
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.periodic import PeriodicTask
from agentwatch.times import Clock


def pull_if_due(home: Home, clock: Clock) -> None:
    """A failure is for the agent's next command to report. The hook goes on with what the store has."""
    with suppress(AgentwatchError, OSError):
        PeriodicTask(home.hook_check, limits.HOOK_INTERVAL, home.lock).run_if_due(
            "hook", clock, lambda: _pull(home, clock)
        )


def _pull(home: Home, clock: Clock) -> None:
    from agentwatch.machine.machine import Machine
    from agentwatch.machine.net.client import Connection
    from agentwatch.machine.net.transport import HttpTransport
    from agentwatch.machine.sync import exchange  # Most hooks never pay for these imports.
    from agentwatch.machine.sync.findings import Findings

    with closing(Machine(home, clock)) as machine:
        connection = Connection(lambda url: HttpTransport(url, limits.HOOK_TIME_LIMIT))
        client, findings = connection.client(machine), Findings(largest_post=limits.LEAST_BATCH_BYTES)
        exchange.sync(machine, client, findings)  # A large post would use up its time, so that is left to a command.
        if exchange.is_owed(machine, findings):
            exchange.sync(machine, client, findings)
