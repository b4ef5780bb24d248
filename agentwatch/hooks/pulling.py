"""A hook's exchange on a mailbox machine: rare, brief, and never waiting for the lock."""

from contextlib import suppress
from typing import TYPE_CHECKING

from agentwatch import limits
from agentwatch.errors import AgentwatchError
from agentwatch.machine.state import lock
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.periodic import PeriodicTask
from agentwatch.times import Clock

if TYPE_CHECKING:
    from agentwatch.machine.visit import Visit


def pull_if_due(home: Home, clock: Clock) -> None:
    """A failure is for the agent's next command to report. The hook goes on with what the store has."""
    task = PeriodicTask(home.hook_check, limits.HOOK_INTERVAL, home.hook_lock)
    with suppress(AgentwatchError, OSError):
        if not lock.is_held(home.lock):
            task.run_if_due("hook", clock, lambda: _pull(home, clock))


def join(home: Home, clock: Clock) -> None:
    """Join with the token in the variables. A command in a sandbox could not write the keys."""
    _visit(home, clock).move_in()


def _pull(home: Home, clock: Clock) -> None:
    with _visit(home, clock).open():
        pass


def _visit(home: Home, clock: Clock) -> "Visit":
    from agentwatch.machine.net.client import Connection  # Most hooks never pay for these imports.
    from agentwatch.machine.net.transport import HttpTransport
    from agentwatch.machine.visit import LogReporter, Policy, Visit

    # A large post would use up the hook's time, so it is left to a command.
    policy = Policy(pulls_first=True, on_outage="give_up", lock_wait=0, largest_post=limits.LEAST_BATCH_BYTES)
    connection = Connection(lambda url: HttpTransport(url, limits.HOOK_TIME_LIMIT))
    return Visit(home, "hook", policy, clock, connection, LogReporter())
