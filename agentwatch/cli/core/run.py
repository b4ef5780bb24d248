"""A command that belongs to a machine: its visit, under the policy that its row of the table gives."""

from agentwatch import errors
from agentwatch.cli.core import values
from agentwatch.cli.core.arguments import Arguments
from agentwatch.cli.core.console import Console
from agentwatch.cli.core.hints import runnable
from agentwatch.cli.core.invocation import Invocation
from agentwatch.cli.core.spec import Command, Need
from agentwatch.machine.net.client import Connection
from agentwatch.machine.net.transport import Connect, HttpTransport
from agentwatch.machine.operations import reports
from agentwatch.machine.state.home import Home
from agentwatch.machine.visit import BACKLOG, Policy, Visit
from agentwatch.times import Clock
from agentwatch.wire.encoding import Json


class Run(Invocation):
    def __init__(
        self, command: Command, args: Arguments, console: Console, clock: Clock, connect: Connect | None
    ) -> None:
        super().__init__(command, args, console, clock)
        self.home, needs = Home.of_this_process(), command.needs
        policy = Policy(
            agent="required" if Need.AGENT in needs else "optional" if Need.ANY_AGENT in needs else "none",
            pulls_first=Need.PULL in needs,
            needs_valid_key=Need.VALID_KEY in needs,
            lock_wait=self._lock_wait(),
        )
        self.visit = Visit(self.home, command.name, policy, clock, Connection(connect or HttpTransport), console)

    def show(self, record: Json, lines: list[str], failure: errors.AgentwatchError | None) -> None:
        """Print the result, and then fail if there is a failure."""
        self.console.show(record, lines, failure)
        if failure:
            raise failure

    def nothing(self, what: str) -> list[str]:
        """The output of a command that found no such mail. It must not pass for the provisioner's answer."""
        visit = self.visit
        if isinstance(visit.outage, errors.DiskFull):
            visit.require_provisioner()
        if visit.synced:
            return [f"No {what}."]
        why = f"The provisioner could not be asked. {visit.outage_words}" if visit.outage else BACKLOG
        return [f"No {what} is stored here, but some may be waiting.", runnable(why)]

    def begin(self) -> None:
        if Need.AS_IT_IS not in self.command.needs:
            self.visit.move_in()

    def finish(self, error_code: str | None) -> None:
        reports.finish(self.visit, error_code)

    def _lock_wait(self) -> int | None:
        typed = self.environ.get("AGENTWATCH_LOCK_WAIT", "").strip()
        try:
            return values.seconds(typed) if typed else None
        except errors.Usage as error:
            raise errors.Usage(f"AGENTWATCH_LOCK_WAIT: {error.message}", "Give it in seconds.") from None
