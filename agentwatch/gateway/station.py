"""What the daemon's threads share: their turns at the machine, its exchanges, and the rhythm of their work."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from agentwatch import errors, file_errors, files, limits, logs
from agentwatch.gateway.control import STARTING
from agentwatch.machine.machine import Machine
from agentwatch.machine.net.client import Connection
from agentwatch.machine.state import lock
from agentwatch.machine.state.home import Home
from agentwatch.machine.sync import exchange
from agentwatch.machine.sync.findings import Findings
from agentwatch.machine.tunnel import wake_state
from agentwatch.times import SECOND, Clock
from agentwatch.update import moving
from agentwatch.wire.http.exchange import Forecast

TUNNEL = "tunnel"


class Station:
    """The daemon takes the machine's lock as any command does, and holds it no longer."""

    def __init__(self, home: Home, clock: Clock) -> None:
        self.home, self.clock = home, clock
        self.stopping = threading.Event()
        self.problems = {TUNNEL: STARTING}  # By the work that they stop.
        self._changed = threading.Condition()
        self._nudges = 0
        # These belong to whichever thread has the lock.
        self._lock: lock.Lock | None = None
        self.connection = Connection()
        self._findings = Findings()
        self._forecasts: dict[str, Forecast] = {}

    @property
    def is_connected(self) -> bool:
        return TUNNEL not in self.problems

    @property
    def troubles(self) -> tuple[str, ...]:
        """In words, each once. Work that is named for a board or a session says so."""
        named = (f"With {work}: {words}" if " " in work else words for work, words in self.problems.copy().items())
        return tuple(dict.fromkeys(named))

    @contextmanager
    def visit(self) -> Iterator[Machine]:
        with lock.held(self.home.lock, "gateway serve", limits.LOCK_WAIT) as held:
            self._lock = held
            with closing(Machine(self.home, self.clock)) as machine:
                yield machine

    def sync(self, machine: Machine, keys_of: tuple[str, ...] = ()) -> Findings:
        findings, forecasts = Findings(), wake_state.forecast_all(machine)
        try:
            exchange.sync(machine, self.connection.client(machine), findings, keys_of)
        except errors.Unreachable as error:
            assert self._lock is not None
            self._lock.report_outage(error.message)
            raise
        self._findings, self._forecasts = findings, forecasts
        for queued, reason in findings.refused.items():
            logs.warning("refused", type=queued.type, to=str(queued.recipient), reason=reason.code)
        for fault in findings.set_aside:
            logs.warning("set_aside", fault=fault)
        if findings.moved_to and (note := moving.follow(machine, findings.moved_to)):
            logs.info("moving", message=note)
        self.nudge()
        return findings

    def flush(self, machine: Machine) -> Findings:
        """Exchange if the provisioner has something to learn. While it is down, the tunnel does the trying."""
        has_news = exchange.is_owed(machine, self._findings) or wake_state.forecast_all(machine) != self._forecasts
        if has_news and self.is_connected:
            with suppress(errors.Unreachable):
                return self.sync(machine)
        return Findings()

    def set_problems(self, kind: str, by_name: Mapping[str, str]) -> None:
        """In place of all that were known for that kind of thing."""
        found = {f"{kind} {name}": words for name, words in by_name.items()}
        for work in [work for work in self.problems.copy() if work.startswith(f"{kind} ") and work not in found]:
            del self.problems[work]
        self.problems.update(found)

    def nudge(self) -> None:
        with self._changed:
            self._nudges += 1
            self._changed.notify_all()

    def stop(self) -> None:
        self.stopping.set()
        self.nudge()

    def repeat(self, work: str, step: Callable[[], int | None]) -> None:
        """Until the stop: a step, then a wait for a change, or for the pause that the step returns."""
        while not self.stopping.is_set():
            before, pause = self._stamp(), None
            with self.reporting(work):
                pause = step()
            deadline = time.monotonic() + (pause or limits.GATEWAY_ROUND) / SECOND
            with self._changed:
                while not self.stopping.is_set() and self._stamp() == before and time.monotonic() < deadline:
                    self._changed.wait(limits.GATEWAY_TICK / SECOND)

    @contextmanager
    def reporting(self, work: str) -> Iterator[None]:
        """No failure ends the daemon. It shows in `health` while it lasts, and in the log once."""
        try:
            yield
        except Exception as cause:
            error = file_errors.explain(cause) if isinstance(cause, OSError) else cause
            words = f"{error.message} {error.hint}" if isinstance(error, errors.AgentwatchError) else repr(error)
            if self.problems.get(work) != words:
                logs.failure(work, error)
            self.problems[work] = words
        else:
            if self.problems.pop(work, None):
                logs.info("working", work=work)

    def _stamp(self) -> tuple[int, ...]:
        """Commands and hooks tell the daemon nothing. They only write, and it notices."""
        home = self.home
        return (self._nudges, *map(files.written_at, (home.store, home.sessions, home.activity, home.clock)))
