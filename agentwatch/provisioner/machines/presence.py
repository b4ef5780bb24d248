"""Records what machines report: their agents, their version, and who is waiting for mail right now."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Connection, bindparam, delete, insert, select, update

from agentwatch import limits
from agentwatch.provisioner.core import audit
from agentwatch.provisioner.machines import stamps
from agentwatch.provisioner.storage.by_sets import Lookup, Rows
from agentwatch.provisioner.storage.prepared import Prepared, given, matching
from agentwatch.provisioner.storage.rows import AgentRow, MachineRow
from agentwatch.provisioner.storage.tables import agents, doorbells, listeners, machines, unread
from agentwatch.times import LAST_TIME, MINUTE
from agentwatch.wire.encoding import to_json
from agentwatch.wire.fields import Fields
from agentwatch.wire.http import agent_names, troubles
from agentwatch.wire.http.exchange import ExchangeRequest, Forecast
from agentwatch.wire.http.listening import Listener
from agentwatch.wire.http.registration import TUNNEL
from agentwatch.wire.names import GATEWAY, Address

_SEEN_PRECISION = MINUTE  # Lets most exchanges that post nothing also write nothing.
_MOST_POLLS = 100  # Of one agent, that a mail is compared with. For any further ones it rings at once.
_MOST_LISTED = 10  # Names in one entry of the audit log.

_NOW = bindparam("now", type_=BigInteger)
_AGENTS = Lookup(select(agents).where(matching(agents, "machine")), AgentRow, "machine")
_AGENT = Lookup(select(agents).where(matching(agents, "machine", "name")), AgentRow, "machine", "name")
_MACHINES = Rows(machines, MachineRow, changing=["last_seen", "version", "address", "troubles", *stamps.NONE])

_OPEN_POLLS = Lookup(
    select(*(listeners.c[name] for name in Listener._fields))
    .where(matching(listeners, "machine", "agent"))
    .where(listeners.c.until.between(_NOW, _NOW + limits.LONG_POLL + MINUTE))
    .limit(_MOST_POLLS),
    Listener,
    *("machine", "agent", "now"),
)
_NEW_POLL = Prepared(insert(listeners))
_END_POLL = Prepared(delete(listeners).where(matching(listeners, "machine", "agent", "id")))
_END_POLLS = Prepared(delete(listeners).where(matching(listeners, "machine", "agent"), listeners.c.until < _NOW))
_PROLONG_POLL = Prepared(update(listeners).where(matching(listeners, "machine", "agent", "id")).values(given("until")))


class News(NamedTuple):
    added: list[str]
    retired: set[str]
    version_before: str | None
    forecasts: dict[str, str]  # Those that changed.
    named_again: list[str]  # Those whose `named_at` lags.
    dropped: list[str]  # Idle names that make room for new ones,
    left_out: list[str]  # and new ones for which there is none.
    stamp: dict[str, Any]  # Columns of `machines`.
    is_audited: bool  # A shared token's machines come by the thousand, and only their joining is.


def load_machines(db: Connection, names: Collection[str]) -> None:
    """For `news`."""
    for lookup in (_MACHINES, _AGENTS):
        lookup.load(db, zip(names))


def load_agents(db: Connection, addresses: Collection[Address], now: int) -> None:
    """For `exists`, `forecast` and `listening`."""
    _AGENT.load(db, addresses)
    _OPEN_POLLS.load(db, ((*agent, now) for agent in addresses))


def news(db: Connection, machine: str, request: ExchangeRequest, now: int) -> News | None:
    """What the exchange changes about its machine; None if there is nothing to write."""
    rows = _AGENTS.rows(db, machine)
    stored = {agent.name: agent.forecast for agent in rows}
    known, named = set(stored), set(request.agents)
    retired, new = known & set(request.retired), sorted(named - known - set(request.retired))
    room = limits.AGENTS - len(known - retired)
    dropped = _idle(db, machine, named | retired)[: len(new) - room] if len(new) > room else []
    added, left_out = new[: room + len(dropped)], new[room + len(dropped) :]
    named_again = [agent.name for agent in rows if agent.name in named and now - agent.named_at > limits.AGENT_SEEN]
    (seen,) = _MACHINES.rows(db, machine)
    is_the_same = (seen.version, seen.address, seen.troubles) == (request.version, request.address, _troubles(request))
    precision = min(_SEEN_PRECISION, seen.idle // 10) if seen.idle else _SEEN_PRECISION
    is_fresh = is_the_same and abs(now - (seen.last_seen or 0)) < precision
    stamp = stamps.changes(seen, request.stamp, now)
    forecasts = {name: to_json(forecast._asdict()).decode() for name, forecast in request.forecasts.items()}
    changed = {
        name: forecasts[name] for name in (*known, *added) if forecasts.get(name) not in (None, stored.get(name))
    }
    if is_fresh and not (new or retired or changed or stamp):
        return None
    return News(added, retired, seen.version, changed, named_again, dropped, left_out, stamp, seen.team is None)


def record(db: Connection, machine: str, news: News, request: ExchangeRequest, now: int) -> None:
    (seen,) = _MACHINES.rows(db, machine)
    seen = seen._replace(last_seen=now, version=request.version, address=request.address, troubles=_troubles(request))
    _MACHINES.put(db, seen._replace(**news.stamp))
    if gone := [*news.retired, *news.dropped]:
        db.execute(delete(agents).filter_by(machine=machine).where(agents.c.name.in_(gone)))
        its_doorbells = update(doorbells).filter_by(machine=machine).where(doorbells.c.agent.in_(gone))
        db.execute(its_doorbells.values(retired_at=now))
    if again := news.named_again:
        db.execute(update(agents).filter_by(machine=machine).where(agents.c.name.in_(again)).values(named_at=now))
    for name in news.added:
        db.execute(insert(agents).values(machine=machine, name=name, named_at=now))
    for name, forecast in news.forecasts.items():
        db.execute(update(agents).filter_by(machine=machine, name=name).values(forecast=forecast))

    if not news.is_audited:
        return
    by = audit.machine(machine, now)
    for verb, names in (("added", news.added), ("retired", sorted(gone))):
        if names:
            audit.record(db, by, f"agent.{verb}", machine, f"{verb} {_listed(names)}")
    if news.version_before not in (None, request.version):
        audit.record(db, by, "machine.updated", machine, f"went from {news.version_before} to {request.version}")


def checksum(db: Connection, machine: str, request: ExchangeRequest) -> int | None:
    """Of the machine's agents. None if the request has not had its way, for lack of room."""
    known = {agent.name for agent in _AGENTS.rows(db, machine)}
    is_taken = known.issuperset(request.agents) and known.isdisjoint(request.retired)
    return agent_names.checksum(known) if is_taken else None


def exists(db: Connection, agent: Address) -> bool:
    return _AGENT.first(db, *agent) is not None


def forecast(db: Connection, agent: Address) -> Forecast | None:
    found = _AGENT.first(db, *agent)
    return Forecast.from_json(Fields.parse(found.forecast)) if found and found.forecast else None


def has_gateway(db: Connection, machine: str) -> bool:
    return bool(db.scalar(select(machines.c.role).filter_by(name=machine)) == TUNNEL)


def is_awake(db: Connection, machine: str, now: int) -> bool:
    """Whether the machine's gateway has a poll open, or is between two."""
    return bool(listening(db, Address(machine, GATEWAY), now))


def start_listening(db: Connection, machine: str, listener: Listener, id: str, until: int, now: int) -> None:
    """The row of a poll that runs out stays until the agent's next poll, or the sweep. A gateway has one row only."""
    is_gateway = listener.agent == GATEWAY
    _END_POLLS.change(db, machine=machine, agent=listener.agent, now=LAST_TIME if is_gateway else now)
    until += limits.GATEWAY_GRACE if is_gateway else 0
    _NEW_POLL.change(db, machine=machine, id=id, until=until, **listener._asdict())


def stop_listening(db: Connection, agent: Address, id: str, now: int, *, hung_up: bool) -> None:
    """End a long poll. A gateway that got its answer counts as listening until it can poll again."""
    poll = {"id": id} | agent._asdict()
    if agent.agent == GATEWAY and not hung_up:
        _PROLONG_POLL.change(db, until=now + limits.GATEWAY_GRACE, **poll)
    else:
        _END_POLL.change(db, **poll)


def listening(db: Connection, agent: Address, now: int) -> Sequence[Listener]:
    return _OPEN_POLLS.rows(db, *agent, now)


def sweep(db: Connection, now: int) -> None:
    """Forget the polls that have run out."""
    db.execute(delete(listeners).where(listeners.c.until < now))


def _idle(db: Connection, machine: str, in_use: set[str]) -> list[str]:
    """Names that have no doorbell and no unread mail, the one unused longest first."""
    busy = select(doorbells.c.agent).filter_by(machine=machine).union(select(unread.c.agent).filter_by(machine=machine))
    query = select(agents.c.name).filter_by(machine=machine).where(agents.c.name.not_in(busy))
    return [name for name in db.scalars(query.order_by(agents.c.named_at, agents.c.name)) if name not in in_use]


def _listed(names: list[str]) -> str:
    if len(names) > _MOST_LISTED:
        return f"{len(names)} agents"
    return f"the agent{'s' if len(names) > 1 else ''} {', '.join(names)}"


def _troubles(request: ExchangeRequest) -> str | None:
    return to_json(troubles.to_json(request.troubles)).decode() if request.troubles else None
