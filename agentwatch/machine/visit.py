"""The one way into a machine: take its lock, exchange with the provisioner, work, and send what is owed.

The CLI, the gateway, the hooks and `Mailbox` all come this way, and differ only in their `Policy`. A caller reads its
input first, works inside `open`, and prints afterwards. So nobody has the lock while waiting for stdin, stdout or mail.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import Literal, NamedTuple, Protocol

from agentwatch import errors, limits
from agentwatch.deadlines import Deadline
from agentwatch.machine.attachments import uploads
from agentwatch.machine.attachments.spool import OnProgress
from agentwatch.machine.machine import Machine
from agentwatch.machine.net.client import Client, Connection
from agentwatch.machine.net.transport import Frozen, is_network_forbidden
from agentwatch.machine.registration import adoption
from agentwatch.machine.state import codex_daemon, events, identity, lock, shells
from agentwatch.machine.state.agents import Found, optional_shell_id
from agentwatch.machine.state.home import Home
from agentwatch.machine.store import outbox
from agentwatch.machine.store.kept_store import KeptStore
from agentwatch.machine.sync import exchange, selecting
from agentwatch.machine.sync.findings import Findings
from agentwatch.machine.teams import joining, token_rotation, warnings
from agentwatch.times import Clock
from agentwatch.wire.http.listening import Listener
from agentwatch.wire.teams.tokens import Token

BACKLOG = "The provisioner has more for this machine, mail or receipts, than one command could pull. The next goes on."
NO_SESSION = "This command runs in no session."
_NAME_THE_AGENT = (
    "Name the agent: run agentwatch agent register --name NAME once in this agent's shell "
    "(a shell with no conversation id: set AGENTWATCH_AGENT=NAME)."
)
_MOST_EXCHANGES = 2  # What the second one brings can be confirmed by the next command.


class Policy(NamedTuple):
    """How one kind of caller visits a machine."""

    agent: Literal["none", "optional", "required"] = "none"
    pulls_first: bool = False
    needs_valid_key: bool = False  # Fail if the provisioner rejects the machine's key, rather than use the store.
    # If an exchange fails: go on with the store; raise; or raise and, having been too brief to know, tell nobody.
    on_outage: Literal["go_on", "raise", "give_up"] = "go_on"
    lock_wait: int | None = None  # By default `limits.LOCK_WAIT`, or the visit's time-out.
    largest_post: int = limits.ITEM_BYTES
    default_agent: str | None = None  # For a shell that has none. A tunnel machine has only its sessions.


class Reporter(Protocol):
    """Whoever a visit tells of things besides its result."""

    def note(self, text: str) -> None:
        """It may be called with the lock held, so it must not block."""

    def flush_notes(self) -> None:
        """Called without the lock."""

    def meter(self) -> AbstractContextManager[OnProgress]: ...

    def is_reader_gone(self) -> bool: ...


class LogReporter:
    """For a caller with no terminal: each note goes straight to a function."""

    def __init__(self, log: Callable[[str], object] = lambda text: None) -> None:
        self._log = log

    def note(self, text: str) -> None:
        self._log(text)

    def flush_notes(self) -> None:
        """None is kept."""

    def meter(self) -> AbstractContextManager[OnProgress]:
        return nullcontext(lambda doing, done, total: None)

    def is_reader_gone(self) -> bool:
        return False


class Visit:
    """All that one command, one call of the library or one turn of the gateway does at a machine."""

    def __init__(
        self,
        home: Home,
        name: str,
        policy: Policy,
        clock: Clock,
        connection: Connection,
        reporter: Reporter,
        kept: KeptStore | None = None,
    ) -> None:
        """`name` is the command's, for the event log and for whoever waits for the lock."""
        self.home, self.name, self.policy, self.clock = home, name, policy, clock
        self.connection, self.reporter, self._kept = connection, reporter, kept
        self.findings = Findings(largest_post=policy.largest_post)
        self.timeout, self.deadline = 0, Deadline(0)
        self.found: Found | None = None  # The agent that the home's variables name.
        self.acts_for: str | None = None  # The agent that a message's id named.
        self.outage: errors.AgentwatchError | None = None  # Why the last exchange failed.
        self.is_outage_told = False
        self.queued: list[outbox.Queued] = []  # The outbox, as `settle` last left it.
        self.has_timeout = False
        self._exchanges = 0
        self._lock: lock.Lock | None = None
        self._uploads: list[outbox.Upload] = []
        self._client: Client | None = None
        self._told: set[str] = set()  # Notes that other steps of the same command need not repeat.

    @property
    def agent(self) -> str:
        if self.found is None and identity.has_sessions(self.home):
            hint = "In the agent's tmux pane, run agentwatch session adopt NAME. Elsewhere, set AGENTWATCH_AGENT=NAME."
            if codex_daemon.may_run(self.home):
                raise errors.NoAgent(codex_daemon.NO_PANE, codex_daemon.WAY_OUT)
            raise errors.NoAgent(NO_SESSION, hint)
        if self.found is None:
            raise errors.NoAgent(_NAME_THE_AGENT)
        return self.found.name

    @property
    def named_agent(self) -> str | None:
        return self.found.name if self.found else None

    @property
    def synced(self) -> bool:
        return self.outage is None and not self.findings.is_behind

    @property
    def outage_words(self) -> str:
        if isinstance(self.outage, errors.Unreachable | errors.DiskFull):
            return self.outage.message
        return f"{self.outage.message} ({self.outage.hint})" if self.outage else ""

    @property
    def is_diskless(self) -> bool:
        return identity.given(self.home.environ) is not None

    @property
    def has_gateway(self) -> bool:
        return lock.is_held(self.home.gateway_lock)

    def anew(self) -> "Visit":
        """Another visit like this one, with no time-out and nothing found yet."""
        visit = Visit(self.home, self.name, self.policy, self.clock, self.connection, self.reporter, self._kept)
        visit._told = self._told
        return visit

    def move_in(self, token: Token | None = None) -> bool:
        """Make an empty home the machine of the identity in its variables, or else a new member of a token's team.

        The token is by default the one in the variables. Return whether it made a member.
        """
        adoption.adopt(self.home)
        if self.home.settings.exists() or not (token := token or joining.token_in(self.home.environ)):
            return False
        with self.locked():
            if is_empty := not self.home.settings.exists():
                joining.become_a_member(self.home, token, self.connection, self.clock)
        return is_empty

    def start_timeout(self, timeout: int) -> None:
        """From now on, `open` waits no longer than this for the lock or for a backlog."""
        self.timeout, self.deadline, self.has_timeout = timeout, Deadline(timeout), True

    @contextmanager
    def open(
        self, *, settle: bool = True, wanted: Sequence[str] = (), reads_no_mail: bool = False
    ) -> Iterator[Machine]:
        """Open the machine, find the agent, and pull if the policy says so.

        With `settle=False`, receipts and queued mail are sent by the next `reopen`. Mail whose id is `wanted` does
        not wait behind a backlog. With that or `reads_no_mail`, a run with no disk pulls no other thread.
        """
        findings, is_hurried = self.findings, self.has_timeout and self.deadline.left < limits.BACKLOG_TIME
        self.outage, self._exchanges = None, 0
        findings.tried.clear()
        findings.wanted, findings.backlog_time = tuple(wanted), self.deadline if is_hurried else None
        if wanted or reads_no_mail:
            findings.only = (*(findings.only or ()), *wanted)
        with self.locked(within_timeout=True), closing(Machine(self.home, self.clock, self._kept)) as machine:
            self._identify(machine)
            if self.policy.pulls_first:
                self.sync(machine)
            try:
                yield machine
            except errors.AgentwatchError as error:
                was_behind = findings.is_behind
                if self._exchanges and self.policy.on_outage == "go_on":  # What it pulled is here to stay.
                    self.settle(machine)
                if was_behind and isinstance(error, errors.NoLink | errors.NoGrant | errors.UnknownThread):
                    hint = "The rest may change that. Run the command again."
                    raise errors.Unreachable(f"{error.message} {BACKLOG}", hint) from error
                raise
            if settle:
                self.settle(machine)

    @contextmanager
    def reopen(self) -> Iterator[Machine]:
        """Open the machine again with no pull, as after printing, to record what was printed."""
        with self.locked(), closing(Machine(self.home, self.clock, self._kept)) as machine:
            yield machine
            self.settle(machine)

    @contextmanager
    def locked(self, *, within_timeout: bool = False) -> Iterator[None]:
        """The lock alone, for a home that may not be registered yet."""
        waits = [] if self.policy.lock_wait is None else [self.policy.lock_wait]
        waits += [max(self.deadline.left, limits.LEAST_LOCK_WAIT)] if within_timeout and self.has_timeout else []
        try:
            with lock.held(self.home.lock, self.name, min(waits, default=limits.LOCK_WAIT)) as self._lock:
                yield
        finally:
            self.reporter.flush_notes()

    def sync(self, machine: Machine, *, keys_of: tuple[str, ...] = (), wakes_of: tuple[str, ...] = ()) -> None:
        """Exchange with the provisioner. If that fails, the policy says what follows."""
        assert self._lock is not None
        if self.policy.on_outage == "go_on" and self._lock.outage:
            self.outage = self.outage or errors.Unreachable(self._lock.outage)
        if self.outage:
            selecting.for_request(machine, self.findings)  # A part of the box must not pass for all of it.
            exchange.expire_unsent(machine)
        else:
            self._exchange(machine, keys_of, wakes_of)
        if machine.is_diskless and not machine.is_caught_up:  # It has nothing to go on with, not even its links.
            self.require_provisioner()
            raise errors.Unreachable("This run has not read its box to the end yet.", "Run the command again.")

    def settle(self, machine: Machine) -> None:
        """Send what is owed and has not been tried."""
        if self._exchanges < _MOST_EXCHANGES and exchange.is_owed(machine, self.findings):
            self.sync(machine)
        self._uploads, self._client = outbox.waiting_uploads(machine.store), self.connection.client(machine)
        self.queued = outbox.unexpired(machine.store, machine.clock())

    def upload(self, *, wait: bool = False, of_every_agent: bool = False) -> bool:
        """Without the lock: upload what queued mail waits for, and post that mail. Return whether there is news.

        By default it leaves other agents' uploads alone, since a large one would slow this agent down.
        """
        agent, ended = None if of_every_agent else self.acts_for or self.named_agent, []
        waiting, self._uploads = self._uploads, []
        with self.reporter.meter() as meter:
            for upload in waiting:
                if self._client and not self.outage and agent in (None, upload.agent):
                    try:
                        ended.append(uploads.push(self.home, self._client, upload, wait=wait, on_progress=meter))
                    except errors.AgentwatchError as error:  # The mail is committed, so the command must not fail.
                        self.outage = errors.Unreachable(error.message)
        if any(ended):
            with self.reopen() as machine:
                uploads.record(machine, filter(None, ended))
                self.sync(machine)
        return any(ended)

    def outlast_outage(self, deadline: Deadline) -> bool:
        """Without the lock: wait until the provisioner answers again. Return whether it did in time."""
        is_hopeless = isinstance(self.outage, errors.Revoked) or is_network_forbidden()
        while self._client and not (deadline.is_over or is_hopeless):
            deadline.sleep(limits.OUTAGE_PAUSE)
            with suppress(errors.AgentwatchError):
                self._client.wait(None, Listener(), 0)
                self.outage, self._exchanges = None, max(1, self._exchanges)
                return True
        return False

    def tell_outage(self, consequence: str) -> None:
        """Say once why the provisioner could not be used, and what follows."""
        if self.outage and not self.is_outage_told:
            self.is_outage_told = True
            self.reporter.note(f"{self.outage_words} {consequence}")

    def require_provisioner(self, consequence: str = "") -> None:
        """Raise if the last exchange failed."""
        if self.outage:
            self.is_outage_told = True
            if isinstance(self.outage, errors.DiskFull):
                raise self.outage
            hint = self.outage.hint if isinstance(self.outage, errors.Unreachable) else None
            raise errors.Unreachable(f"{self.outage_words} {consequence}".rstrip(), hint)

    def _exchange(self, machine: Machine, keys_of: tuple[str, ...], wakes_of: tuple[str, ...]) -> None:
        assert self._lock is not None
        is_first, self._exchanges, policy = self._exchanges == 0, self._exchanges + 1, self.policy
        try:
            client = self.connection.client(machine)
            sync = partial(self._sync_minding_kills, machine, client, keys_of, wakes_of)
            if is_first:
                token_rotation.around(sync, machine, client, self._tell_once)
            else:
                sync()
        except errors.AgentwatchError as error:
            is_down = isinstance(error, errors.Unreachable)
            if is_down and not isinstance(error, Frozen) and policy.on_outage != "give_up":
                self._lock.report_outage(error.message)
            if isinstance(error, errors.NotRegistered):
                error.hint = f"Run: {self.home.register_line(machine.name)}"
            is_rejection = isinstance(error, joining.REJECTIONS)
            is_bearable = (
                is_down
                or isinstance(error, errors.DiskFull | errors.RateLimited)
                or (is_rejection and not policy.needs_valid_key)
            )
            # After the first exchange the work may be committed. Failing then would have its user do it again.
            if policy.on_outage != "go_on" or (is_first and not is_bearable):
                raise
            self.outage = error
            if is_down and not self.is_outage_told:  # A wait tries again and again.
                events.note(self.home, machine.clock(), "unreachable", command=self.name, cause=error.message)
        if self.outage or policy.on_outage == "give_up":
            return
        for warning in warnings.due(machine) if is_first else ():
            self.reporter.note(warning)
        if self.findings.moved_to:
            from agentwatch.machine.net import moving

            if note := moving.follow(machine, self.findings.moved_to):
                self.reporter.note(note)

    def _tell_once(self, note: str) -> None:
        if note not in self._told:
            self._told.add(note)
            self.reporter.note(note)

    def _sync_minding_kills(
        self, machine: Machine, client: Client, keys_of: tuple[str, ...], wakes_of: tuple[str, ...]
    ) -> None:
        """After a command was killed in an exchange, the next ones start small, until one has finished its backlog."""
        assert self._lock is not None
        findings = self.findings
        if was_cut_off := self._lock.was_cut_off:
            findings.pace.after_a_kill()
            if findings.backlog_time is self.deadline and self.deadline.left < limits.BATCH_TIME:
                findings.backlog_time = Deadline(limits.BATCH_TIME)  # What a first batch is given, hurried or not.
        self._lock.report_cut_off(True)  # In advance, since a kill leaves no time for it.
        try:
            exchange.sync(machine, client, findings, keys_of, wakes_of)
        except errors.AgentwatchError:
            self._lock.report_cut_off(was_cut_off)
            raise
        self._lock.report_cut_off(was_cut_off and (findings.is_behind or exchange.is_owed(machine, findings)))

    def _identify(self, machine: Machine) -> None:
        if self.policy.agent == "none":
            return
        agents, environ = machine.agents, self.home.environ
        has_sessions = machine.is_tunnel and not machine.is_diskless
        self.found = shells.agent_of(self.home, machine.sessions if has_sessions else agents)
        if self.found is None and self.policy.default_agent and not machine.is_tunnel:
            self.found = Found(self.policy.default_agent, "default")
        if self.found and machine.is_tunnel:
            machine.user_of(self.found.name)  # No other name may become one of its agents.
        if self.found or self.policy.agent == "required":
            # A new name may be a typing error, which an empty inbox would hide.
            knows_its_agents = agents.active and not (machine.is_diskless or self.agent == self.policy.default_agent)
            if self.policy.pulls_first and knows_its_agents and self.agent not in agents.last_active:
                others = ", ".join(agents.active[:10])
                undo = "" if machine.is_tunnel else f" If that is a slip: agentwatch agent remove {self.agent}"
                self.reporter.note(f"{self.agent} is a new agent on this machine, beside {others}.{undo}")
            agents.act_as(self.agent, machine.clock(), optional_shell_id(environ))
            with suppress(errors.DiskFull):
                agents.save()
