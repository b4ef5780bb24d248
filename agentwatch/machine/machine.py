"""A registered machine with its files open. Valid only while the machine's lock is held."""

from collections.abc import Iterator
from contextlib import contextmanager

from agentwatch.errors import NotRegistered, UnknownAgent
from agentwatch.limits import Quotas
from agentwatch.machine.state import events, identity, keyfiles, linkfile
from agentwatch.machine.state.agents import Agents
from agentwatch.machine.state.clock import CorrectedClock
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.sessions import Sessions
from agentwatch.machine.state.settings import Registration, Settings
from agentwatch.machine.state.teamfile import Teams
from agentwatch.machine.store import messages, outbox, status, stored_channels, stored_pairs, stored_requests
from agentwatch.machine.store.database import Store
from agentwatch.machine.store.kept_store import KeptStore
from agentwatch.times import Clock
from agentwatch.wire.guards import LoopLimits
from agentwatch.wire.http.exchange import Cursor, Position
from agentwatch.wire.items import Party
from agentwatch.wire.links import Link
from agentwatch.wire.names import Address
from agentwatch.wire.reasons import Reason
from agentwatch.wire.teams.team import Pair

_UNKNOWN_CURSOR = Cursor(0, "0")  # No entry has it, so the provisioner answers from the start.


class Machine:
    def __init__(self, home: Home, system_clock: Clock, kept: KeptStore | None = None) -> None:
        self.home, self.is_tunnel = home, home.is_tunnel
        self.settings = Settings.require(home)
        self.name = self.settings.machine
        given = identity.given(home.environ)
        self.is_diskless, self._given = given is not None, given
        self.keys = given.keys if given else keyfiles.load(home, self.name)
        self.fingerprint = self.keys.public.fingerprint
        registration = Registration.read(home)
        if not (registration and registration.approved and registration.fingerprint == self.fingerprint):
            hint = f"Run: {home.register_line(self.name)}"
            raise NotRegistered(f"The registration of {self.name} is not finished.", hint)
        self.provisioner_id = registration.provisioner_id
        self.clock = CorrectedClock(home.clock, system_clock)
        self.agents = Agents(home.agents)
        self.sessions = Sessions(home.sessions)
        self.links = linkfile.read(home, self.fingerprint)
        self._links_on_disk = linkfile.digest(self.links)
        self.teams = Teams(home.teams, self.keys)
        self.store, self._kept = kept.take() if kept else Store(home.store), kept
        self._reconcile()

    def close(self) -> None:
        if self._kept:
            self._kept.put_back(self.store)
        else:
            self.store.close()

    def party(self, agent: str = "") -> Party:
        return Party(Address(self.name, agent), self.keys.public)

    def link_or_pair(self, id: str | None) -> Link | Pair | None:
        """What an item's `link` names."""
        return self.links.get(id) or stored_pairs.get(self.store, id)

    @property
    def users(self) -> dict[str, str]:
        """The user of each session, also of those that have stopped. A run with no disk has them from its identity."""
        return self._given.sessions if self._given else self.sessions.owners

    def user_of(self, session: str) -> str:
        if not self.is_diskless:
            return self.sessions.require(session).user
        if session not in self.users:
            raise UnknownAgent(f"The identity knows no session named {session}.", "Export it again once there is one.")
        return self.users[session]

    @property
    def loop_limits(self) -> LoopLimits:
        """The loop guard's limits, as the provisioner last gave them."""
        stored = self.store.get("loop_limits")
        return LoopLimits(*map(int, stored.split())) if stored else LoopLimits.of(Quotas())

    @loop_limits.setter
    def loop_limits(self, given: LoopLimits) -> None:
        if given != self.loop_limits:
            self.store.put("loop_limits", " ".join(map(str, given)))

    @property
    def cursor(self) -> Cursor | None:
        return _cursor_in(self.store.get("cursor"))

    @cursor.setter
    def cursor(self, cursor: Cursor | None) -> None:
        self.store.put("cursor", f"{cursor.number} {cursor.tag}" if cursor else "")

    @property
    def position(self) -> Position:
        """A store that has only a selection reads no topics."""
        has_feeds = self.teams and self.selection is None
        return Position(self.cursor, stored_channels.feeds(self.store) if has_feeds else ())

    @property
    def tip(self) -> Cursor | None:
        """An entry past the cursor, up to which the box has posts that were held and have yet to come back."""
        return _cursor_in(self.store.get("tip"))

    @tip.setter
    def tip(self, tip: Cursor | None) -> None:
        if tip:
            self.store.put("tip", f"{tip.number} {tip.tag}")
        else:
            self.store.drop("tip")

    @property
    def selection(self) -> tuple[str, ...] | None:
        """The ids of the mail whose threads are all that the store has, in a run with no disk. None if it has all."""
        stored = self.store.get("selection")
        return None if stored is None else tuple(stored.split())

    @property
    def is_rereading(self) -> bool:
        return self.store.get("rereading") == "yes"

    @property
    def is_caught_up(self) -> bool:
        """Whether the store has once read the box to its end, and has not been sent back to its start since."""
        return self.store.get("statements_checked") == "yes" and not self.is_rereading

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the store, the agents, the teams and the links together, so that no crash leaves them out of step.

        The store records what `links.json` should hold, and commits first: a statement must never be in
        that file without being in the outbox. If the file then stays behind, `_reconcile` notices.
        """
        try:
            with self.store.transaction():
                yield
                self.agents.save()
                self.teams.save()
                self.clock.save()
                links = linkfile.digest(self.links)
                self.store.put("links", links)
                self.store.put("key", self.fingerprint)
        except BaseException:
            self.links = linkfile.read(self.home, self.fingerprint)
            raise
        events.append(self.home, self.clock(), self.store.events)
        if links != self._links_on_disk:
            linkfile.write(self.home.links, self.links)
            self._links_on_disk = links

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Inside a transaction: if the block fails, it alone is undone."""
        links = self.links.copy()
        try:
            with self.store.savepoint():
                yield
        except Exception:
            self.links = links
            raise

    def read_the_box_again(self) -> None:
        self.cursor = _UNKNOWN_CURSOR

    def _reconcile(self) -> None:
        """Bring the store in line with a key that is new, or a `links.json` that is missing or older."""
        has_new_key = self.store.get("key") not in (None, self.fingerprint)
        if has_new_key or self.store.get("links") not in (None, self._links_on_disk):
            with self.transaction():
                self.read_the_box_again()
                self.store.put("statements_checked", "no")
                self.store.drop("forgotten_through")
                if has_new_key:
                    for mail in messages.queued(self.store):
                        status.fail(self.store, mail.id, Reason("own_key_changed"), self.clock())
                    outbox.drop_all(self.store)
                    stored_requests.forget_all(self.store)
                    stored_pairs.forget_all(self.store)


def _cursor_in(stored: str | None) -> Cursor | None:
    number, _, tag = (stored or "").partition(" ")
    return Cursor(int(number), tag) if tag else None
