"""The life of every command on a machine: lock, exchange, work, exchange if anything is owed.

A handler reads its input first, does its work inside `visit`, and prints afterwards. So the lock is never
held while a command waits for stdin, stdout or mail.
"""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from agentwatch import errors, limits
from agentwatch.cli.core import values
from agentwatch.cli.core.console import Console, counted
from agentwatch.cli.core.hints import runnable
from agentwatch.cli.core.invocation import Invocation
from agentwatch.cli.core.spec import Command, Need
from agentwatch.deadlines import Deadline
from agentwatch.machine.attachments import uploads
from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import reading
from agentwatch.machine.net.client import Client, Connection
from agentwatch.machine.net.transport import Connect, Frozen, HttpTransport, is_network_forbidden
from agentwatch.machine.state import events, identity, lock
from agentwatch.machine.state.agents import Found, optional_shell_id
from agentwatch.machine.state.clock import CorrectedClock
from agentwatch.machine.state.home import Home
from agentwatch.machine.store.messages import Message
from agentwatch.machine.sync import exchange
from agentwatch.machine.sync.findings import Findings
from agentwatch.program import home_folder
from agentwatch.times import Clock
from agentwatch.wire.encoding import Json
from agentwatch.wire.http.listening import Listener
from agentwatch.wire.names import Address
from agentwatch.wire.reasons import Reason
from agentwatch.wire.routes import NOTICE, RECEIPT

NAME_THE_AGENT = (
    "Name the agent: run agentwatch agent register --name NAME once in this agent's shell "
    "(a shell with no conversation id: set AGENTWATCH_AGENT=NAME)."
)
NAME_THE_SESSION = "This command runs in no session."
_BEHIND = "More waits at the provisioner than one command could pull. The next command goes on with it."
_MOST_EXCHANGES = 2  # What the second one brings can be confirmed by the next command.


class Run(Invocation):
    def __init__(
        self, command: Command, args: argparse.Namespace, console: Console, clock: Clock, connect: Connect | None
    ) -> None:
        super().__init__(command, args, console, clock)
        self.connect = connect or HttpTransport
        self.home = Home(home_folder())
        self.found: Found | None = None
        self.findings = Findings()
        self.outage: str | None = None  # Why the last exchange failed.
        self.deadline: Deadline | None = None  # Of a command that has a --timeout.
        self._failure: errors.AgentwatchError | None = None
        self._outage_is_told = False
        self._is_revoked = False
        self._exchanges = 0
        self.connection = Connection(self.connect)
        self._lock: lock.Lock | None = None
        self._acts_for: str | None = None  # The agent that a message's id named.
        self._uploads: list[uploads.Upload] = []
        self._client: Client | None = None

    @property
    def agent(self) -> str:
        if self.found is None and self.home.is_tunnel and not self.is_diskless:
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
        return self.outage is None and not self.findings.is_behind

    @property
    def knows_the_time(self) -> bool:
        """Whether the provisioner has confirmed the clock. It does that before it turns a revoked key away."""
        return self.outage is None or self._is_revoked or isinstance(self._failure, errors.DiskFull)

    @property
    def is_diskless(self) -> bool:
        return identity.given(self.environ) is not None

    @property
    def has_gateway(self) -> bool:
        return lock.is_held(self.home.gateway_lock)

    @contextmanager
    def locked(self, deadline: Deadline | None = None) -> Iterator[None]:
        try:
            with lock.held(self.home.lock, self.command.name, self._lock_wait(deadline)) as self._lock:
                yield
        finally:
            self.console.flush_notes()

    @contextmanager
    def visit(self, *, settle: bool = True, wanted: Sequence[str] = ()) -> Iterator[Machine]:
        """Open the machine as the command's needs say. Without `settle`, a `revisit` sends what is owed.

        Mail with an id that is `wanted` does not wait behind a backlog.
        """
        findings, deadline = self.findings, self.deadline
        self.outage, self._failure, self._exchanges = None, None, 0
        findings.tried.clear()
        findings.wanted, findings.backlog_time = tuple(wanted), None
        if deadline and deadline.left < limits.BACKLOG_TIME:
            findings.backlog_time = deadline
        with self.locked(deadline), closing(Machine(self.home, self.clock)) as machine:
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

    @contextmanager
    def despite_a_full_disk(self) -> Iterator[None]:
        """Around the recording of what was shown. Stored mail stays readable without that."""
        try:
            yield
        except errors.DiskFull as error:
            self._outage_is_told |= isinstance(self._failure, errors.DiskFull)
            prune = "agentwatch mail prune --older-than 7d --all-agents"
            self.console.note(f"{error.message} Nothing is marked read, and no mail comes in. To make room: {prune}")

    def sync(self, machine: Machine, *, keys_of: tuple[str, ...] = (), wakes_of: tuple[str, ...] = ()) -> None:
        """Make an exchange. If the provisioner is down, the command goes on with what the store has."""
        assert self._lock is not None
        self.outage = self.outage or self._lock.outage
        if self.outage:
            exchange.expire_unsent(machine)
        else:
            self._exchange(machine, keys_of, wakes_of)
        if machine.is_diskless and not machine.is_caught_up:  # It has nothing to go on with, not even its links.
            self.require_provisioner()
            raise errors.Unreachable("This run has not read its box to the end yet.", "Run the command again.")

    def settle(self, machine: Machine) -> None:
        if self._exchanges < _MOST_EXCHANGES and exchange.is_owed(machine, self.findings):
            self.sync(machine)
        self._uploads, self._client = uploads.waiting(machine.store), self.connection.client(machine)

    def upload(self, *, wait: bool = False, of_every_agent: bool = False) -> bool:
        """Outside a visit: upload what queued mail waits for, and post that mail. Return whether there is news.

        A command leaves other agents' uploads alone, or a large one would slow it down.
        """
        agent, ended = None if of_every_agent else self._acts_for or self.named_agent, []
        waiting, self._uploads = self._uploads, []
        with self.console.meter() as meter:
            for upload in waiting:
                if self._client and not self.outage and agent in (None, upload.agent):
                    try:
                        ended.append(uploads.push(self.home, self._client, upload, wait=wait, on_progress=meter))
                    except errors.AgentwatchError as error:  # The mail is committed, so the command must not fail.
                        self.outage = error.message
        if any(ended):
            with self.revisit() as machine:
                uploads.record(machine, filter(None, ended))
                self.sync(machine)
        return any(ended)

    def outlast_outage(self, deadline: Deadline) -> bool:
        """Outside a visit: wait until the provisioner answers again. Return whether it did in time."""
        while self._client and not (deadline.is_over or self._is_revoked or is_network_forbidden()):
            deadline.sleep(limits.OUTAGE_PAUSE)
            with suppress(errors.AgentwatchError):
                self._client.wait(None, Listener(), 0)
                self.outage, self._exchanges = None, max(1, self._exchanges)
                return True
        return False

    def report_queued(self, what: str, reason: str | None, result: tuple[Json, list[str]] | None = None) -> None:
        """Say why something stays in the outbox. Where that dies with the run, fail, after showing any `result`."""
        why = f"{self.outage} {what}." if self.outage else f"{what}: {reason}." if reason else f"{what}."
        if self._outage_is_told:
            why = f"{what}."
        self._outage_is_told = True
        if self.is_diskless:
            failure = errors.NotSent(f"{why} This machine has no disk, so its outbox ends with this run.")
            if result:
                self.console.show(*result, failure)
            raise failure
        by_hand = "Nothing sends it until another agentwatch command runs; agentwatch mail outbox --flush keeps trying."
        self.console.note(f"{why} {'The gateway sends it as soon as it can.' if self.has_gateway else by_hand}")

    def stall(self, link: str | None, to: Address) -> str | None:
        """Why the provisioner has the link's posts wait, if it does."""
        reason = self.findings.stalls.of_link(link)
        return reason.words(to) if reason else None

    def nothing(self, what: str) -> list[str]:
        """The output of a command that found no such mail. It must not pass for an answer of the provisioner's."""
        if isinstance(self._failure, errors.DiskFull):
            self._outage_is_told = True
            raise self._failure
        if self.synced or self.console.as_json:
            return [f"No {what}."]
        why = f"The provisioner could not be asked. {self.outage}" if self.outage else _BEHIND
        return [f"No {what} is stored here, but some may be waiting.", runnable(why)]

    def timed_out(self, busy: errors.LockBusy) -> errors.AgentwatchError:
        """The error of a wait that did not get the lock."""
        is_over = self.deadline is not None and self.deadline.is_over
        return errors.Timeout(f"The time is up. {busy.message}", busy.hint) if is_over else busy

    def tell_outage(self, consequence: str) -> None:
        """Say once why the provisioner could not be used, and what follows."""
        if self.outage and not self._outage_is_told:
            self._outage_is_told = True
            self.console.note(f"{self.outage} {consequence}")

    def require_provisioner(self, consequence: str = "") -> None:
        if self.outage:
            self._outage_is_told = True
            if isinstance(self._failure, errors.DiskFull):
                raise self._failure
            hint = self._failure.hint if isinstance(self._failure, errors.Unreachable) else None
            raise errors.Unreachable(f"{self.outage} {consequence}".rstrip(), hint)

    def message(self, machine: Machine, prefix: str) -> Message:
        """The one that an id names, which is the shell's agent's own if it has one. The command acts for its agent."""
        found = reading.find(machine, prefix, self.named_agent)
        if found is None:
            raise self.unknown(machine, [prefix])
        self.act_for(found)
        return found

    def act_for(self, message: Message) -> None:
        self._acts_for = message.agent

    def unknown(self, machine: Machine, ids: list[str]) -> errors.AgentwatchError:
        """The error for ids that the store lacks."""
        subject = f"{', '.join(ids)} {'is' if len(ids) == 1 else 'are'}"
        if all(machine.store.value("SELECT 1 FROM pruned WHERE id BETWEEN ?1 AND ?1 || '~'", id) for id in ids):
            return errors.UnknownId(
                f"{subject} no longer here: mail prune deleted it.", "Its sender may still have it."
            )
        if not self.synced:
            self._outage_is_told = True
            if isinstance(self._failure, errors.DiskFull):
                return self._failure
            hint = "The mail may be waiting at the provisioner. Run the command again in a while."
            return errors.Unreachable(f"{subject} not on this machine yet. {self.outage or _BEHIND}", hint)
        where = f"{self.found.name}'s mailbox" if self.found else "any agent's mailbox on this machine"
        for_any_shell = "Check the id. Mail that nobody pulled leaves the provisioner after 7 days."
        return errors.UnknownId(f"{subject} not waiting in {where}.", None if self.found else for_any_shell)

    def take_refusal(self, id: str | None) -> Reason | None:
        """Why a post was refused, for a command that reports this as its own failure and not as a note."""
        queued = next((queued for queued in self.findings.refused if queued.id == id), None)
        return self.findings.refused.pop(queued) if queued else None

    def finish(self, error_code: str | None) -> None:
        if error_code:  # The log gets no more, since an error's words may quote what was typed.
            with suppress(errors.AgentwatchError, OSError):
                now = CorrectedClock(self.home.clock, self.clock)()
                events.note(self.home, now, "failed", command=self.command.name, error=error_code)
        elif Need.ANY_AGENT in self.command.needs:
            with suppress(errors.AgentwatchError, OSError):  # The command's own work is done, and printed.
                self.upload()
        if error_code != errors.Unreachable.code:
            self.tell_outage("Went on with what this machine has.")
        if self.findings.is_behind and not self._outage_is_told:
            self.console.note(_BEHIND)
        if names := sorted(self.findings.crowded_out):
            limit = f"A machine has at most {limits.AGENTS:,} agents' names, and idle ones make room first."
            self.console.note(f"{limit} These take no mail now: {', '.join(names[: limits.LISTED])}.")
        for queued, reason in self.findings.refused.items():
            if queued.type not in (RECEIPT, NOTICE):
                self.console.note(f"No {queued.type} went to {queued.recipient}: {reason.words(queued.recipient)}.")
        if faults := self.findings.set_aside:
            self.console.note(f"Set aside {counted(len(faults), 'item')} that cannot be believed: {faults[0]}.")

    def _exchange(self, machine: Machine, keys_of: tuple[str, ...], wakes_of: tuple[str, ...]) -> None:
        assert self._lock is not None
        is_first, self._exchanges = self._exchanges == 0, self._exchanges + 1
        try:
            exchange.sync(machine, self.connection.client(machine), self.findings, keys_of, wakes_of)
        except errors.DiskFull as error:
            self.outage, self._failure = error.message, error
        except errors.Unreachable as error:
            self.outage, self._failure = error.message, error
            if not isinstance(error, Frozen):
                self._lock.report_outage(error.message)
            if not self._outage_is_told:  # A wait tries again and again.
                events.note(self.home, machine.clock(), "unreachable", command=self.command.name, cause=error.message)
        except errors.AgentwatchError as error:
            if isinstance(error, errors.NotRegistered):
                error.hint = f"Run: {self.home.register_line(machine.name)}"
            # Once its work is committed a command must not fail, or its user would do that work again.
            is_rejection = isinstance(error, errors.NotRegistered | errors.Revoked)
            if is_first and (Need.STANDING in self.command.needs or not is_rejection):
                raise
            self.outage, self._is_revoked = f"{error.message} ({error.hint})", isinstance(error, errors.Revoked)
        if self.findings.moved_to and not self.outage:
            from agentwatch.update import moving

            if note := moving.follow(machine, self.findings.moved_to):
                self.console.note(note)

    def _identify(self, machine: Machine) -> None:
        if Need.ANY_AGENT not in self.command.needs:
            return
        agents, now = machine.agents, machine.clock()
        has_sessions = machine.is_tunnel and not machine.is_diskless
        self.found = (machine.sessions if has_sessions else agents).find(self.environ)
        if self.found and machine.is_tunnel:
            machine.user_of(self.found.name)  # No other name may become one of its agents.
        if self.found or Need.AGENT in self.command.needs:
            # It may be a typing error, which an empty inbox would hide.
            knows_its_agents = agents.active and not machine.is_diskless
            if Need.PULL in self.command.needs and knows_its_agents and self.agent not in agents.last_active:
                others = ", ".join(agents.active[:10])
                undo = "" if machine.is_tunnel else f" If that is a slip: agentwatch agent remove {self.agent}"
                self.console.note(f"{self.agent} is a new agent on this machine, beside {others}.{undo}")
            agents.act_as(self.agent, now, optional_shell_id(self.environ))
            with suppress(errors.DiskFull):
                agents.save()

    def _lock_wait(self, deadline: Deadline | None) -> int:
        typed = self.environ.get("AGENTWATCH_LOCK_WAIT", "").strip()
        try:
            waits = [values.seconds(typed)] if typed else []
        except errors.Usage as error:
            raise errors.Usage(f"AGENTWATCH_LOCK_WAIT: {error.message}", "Give it in seconds.") from None
        waits += [max(deadline.left, limits.LEAST_LOCK_WAIT)] if deadline else []
        return min(waits, default=limits.LOCK_WAIT)
