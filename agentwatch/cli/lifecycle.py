"""The life of every command on a machine: lock, exchange, work, exchange if anything is owed.

A handler reads its input first, does its work inside `visit`, and prints afterwards. So the lock is never
held while a command waits for stdin, stdout or mail.
"""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from agentwatch import errors, limits
from agentwatch.cli import values
from agentwatch.cli.call import Call
from agentwatch.cli.console import Console, counted
from agentwatch.cli.spec import Command, Need
from agentwatch.machine import exchange, lock
from agentwatch.machine.agents import Found, optional_shell_id
from agentwatch.machine.client import Connection
from agentwatch.machine.home import Home
from agentwatch.machine.machine import Machine
from agentwatch.times import Clock
from agentwatch.wire.reasons import Reason
from agentwatch.wire.routes import RECEIPT

NAME_THE_AGENT = (
    "Name the agent: run agentwatch agent register --name NAME once in this agent's shell "
    "(a shell with no conversation id: set AGENTWATCH_AGENT=NAME)."
)
NAME_THE_SESSION = "This command runs in no session."
_MOST_EXCHANGES = 2  # What the second one brings can be confirmed by the next command.


class Run(Call):
    def __init__(self, command: Command, args: argparse.Namespace, console: Console, clock: Clock) -> None:
        super().__init__(command, args, console, clock)
        self.home = Home(Path.home())
        self.found: Found | None = None
        self.findings = exchange.Findings()
        self.outage: str | None = None  # Why the last exchange failed.
        self._outage_is_told = False
        self._exchanges = 0
        self.connection = Connection()
        self._lock: lock.Lock | None = None

    @property
    def agent(self) -> str:
        if self.found is None and self.home.is_tunnel:
            hint = "In the agent's tmux pane, run agentwatch session adopt NAME. Elsewhere, set AGENTWATCH_AGENT=NAME."
            raise errors.NoAgent(NAME_THE_SESSION, hint)
        if self.found is None:
            raise errors.NoAgent(NAME_THE_AGENT)
        return self.found.name

    @property
    def named_agent(self) -> str | None:
        return self.found.name if self.found else None

    @property
    def synced(self) -> bool:
        return self.outage is None

    @property
    def until_sent(self) -> str:
        """What becomes of something that had to be queued."""
        if self.has_gateway:
            return "The gateway sends it as soon as it can."
        return "Nothing sends it until another agentwatch command runs; agentwatch mail outbox --flush keeps trying."

    @property
    def has_gateway(self) -> bool:
        return lock.is_held(self.home.gateway_lock)

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            with lock.held(self.home.lock, self.command.name, self._lock_wait()) as self._lock:
                yield
        finally:
            self.console.flush_notes()

    @contextmanager
    def visit(self, *, settle: bool = True) -> Iterator[Machine]:
        """Open the machine as the command's needs say. Without `settle`, a `revisit` sends what is owed."""
        self.outage, self._exchanges = None, 0
        self.findings.tried.clear()
        with self.locked(), closing(Machine(self.home, self.clock)) as machine:
            self._identify(machine)
            if Need.PULL in self.command.needs:
                self.sync(machine)
            try:
                yield machine
            except errors.AgentwatchError:
                if self._exchanges:  # The command failed, but what it pulled is here to stay.
                    self.settle(machine)
                raise
            if settle:
                self.settle(machine)

    @contextmanager
    def revisit(self) -> Iterator[Machine]:
        """Open the machine again after printing, to record what was printed."""
        with self.locked(), closing(Machine(self.home, self.clock)) as machine:
            yield machine
            self.settle(machine)

    def sync(self, machine: Machine, *, keys_of: tuple[str, ...] = (), wakes_of: tuple[str, ...] = ()) -> None:
        """Make an exchange. If the provisioner is down, the command goes on with what the store has."""
        assert self._lock is not None
        self.outage = self.outage or self._lock.outage
        if self.outage:
            return
        is_first, self._exchanges = self._exchanges == 0, self._exchanges + 1
        try:
            exchange.sync(machine, self.connection.client(machine), self.findings, keys_of, wakes_of)
        except errors.Unreachable as error:
            self.outage = error.message
            self._lock.report_outage(error.message)
        except errors.AgentwatchError as error:
            # Once its work is committed a command must not fail, or its user would do that work again.
            is_rejection = isinstance(error, errors.NotRegistered | errors.Revoked)
            if is_first and (Need.STANDING in self.command.needs or not is_rejection):
                raise
            self.outage = f"{error.message} {error.hint}"
        if self.findings.moved_to and not self.outage:
            from agentwatch.update import moving

            if note := moving.follow(machine, self.findings.moved_to):
                self.console.note(note)

    def settle(self, machine: Machine) -> None:
        if self._exchanges < _MOST_EXCHANGES and exchange.is_owed(machine, self.findings):
            self.sync(machine)

    def tell_outage(self, consequence: str) -> None:
        """Say once why the provisioner could not be used, and what follows."""
        if self.outage and not self._outage_is_told:
            self._outage_is_told = True
            self.console.note(f"{self.outage} {consequence}")

    def require_provisioner(self) -> None:
        if self.outage:
            self._outage_is_told = True
            raise errors.Unreachable(self.outage)

    def unknown(self, ids: list[str]) -> errors.AgentwatchError:
        """The error for ids that the store lacks."""
        subject = f"{', '.join(ids)} {'is' if len(ids) == 1 else 'are'}"
        if self.outage:
            self._outage_is_told = True
            hint = "The mail may be waiting at the provisioner. Run the command again in a while."
            return errors.Unreachable(f"{subject} not on this machine yet. {self.outage}", hint)
        where = f"{self.found.name}'s mailbox" if self.found else "any agent's mailbox on this machine"
        return errors.UnknownId(f"{subject} not waiting in {where}.")

    def take_refusal(self, id: str | None) -> Reason | None:
        """Why a post was refused, for a command that reports this as its own failure and not as a note."""
        queued = next((queued for queued in self.findings.refused if queued.id == id), None)
        return self.findings.refused.pop(queued) if queued else None

    def finish(self) -> None:
        self.tell_outage("Went on with what this machine has.")
        for queued, reason in self.findings.refused.items():
            if queued.type != RECEIPT:
                self.console.note(f"No {queued.type} went to {queued.recipient}: {reason.words(queued.recipient)}.")
        if faults := self.findings.set_aside:
            self.console.note(f"Set aside {counted(len(faults), 'item')} that cannot be believed: {faults[0]}.")

    def _identify(self, machine: Machine) -> None:
        if Need.ANY_AGENT not in self.command.needs:
            return
        agents, now = machine.agents, machine.clock()
        self.found = (machine.sessions if machine.is_tunnel else agents).find(self.environ)
        if self.found or Need.AGENT in self.command.needs:
            # It may be a typing error, which an empty inbox would hide.
            if Need.PULL in self.command.needs and agents.active and self.agent not in agents.last_active:
                others = ", ".join(agents.active[:10])
                self.console.note(f"{self.agent} is a new agent on this machine, beside {others}.")
            agents.act_as(self.agent, now, optional_shell_id(self.environ))
            agents.save()

    def _lock_wait(self) -> int:
        typed = self.environ.get("AGENTWATCH_LOCK_WAIT", "").strip()
        try:
            return values.seconds(typed) if typed else limits.LOCK_WAIT
        except errors.Usage as error:
            raise errors.Usage(f"AGENTWATCH_LOCK_WAIT: {error.message}", "Give it in seconds.") from None
