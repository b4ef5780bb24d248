"""What machines say of themselves: their agents, their version, and who is waiting for mail right now."""

from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from agentwatch import limits
from agentwatch.provisioner import audit
from agentwatch.provisioner.storage.tables import agents, listeners, machines
from agentwatch.times import MINUTE
from agentwatch.wire.encoding import to_json
from agentwatch.wire.exchange import Ask, Forecast
from agentwatch.wire.fields import Fields
from agentwatch.wire.names import GATEWAY, Address
from agentwatch.wire.registration import TUNNEL

_SEEN_PRECISION = MINUTE  # Lets most exchanges that post nothing also write nothing.
_MOST_LISTED = 10  # Names in one entry of the audit log.


class News(NamedTuple):
    added: list[str]
    retired: set[str]
    version_before: str | None
    forecasts: dict[str, str]  # Those that changed.


def news(db: Connection, machine: str, ask: Ask, now: int) -> News | None:
    """What the exchange changes about its machine; None if there is nothing to write."""
    stored = {agent.name: agent.forecast for agent in db.execute(select(agents).filter_by(machine=machine))}
    known = set(stored)
    retired = known & set(ask.retired)
    room = limits.AGENTS - len(known - retired)
    added = sorted(set(ask.agents) - known - set(ask.retired))[:room]
    seen = db.execute(select(machines).where(machines.c.name == machine)).one()
    is_the_same = (seen.version, seen.address) == (ask.version, ask.address)
    is_fresh = is_the_same and abs(now - seen.last_seen) < _SEEN_PRECISION
    forecasts = {name: to_json(forecast._asdict()).decode() for name, forecast in ask.forecasts.items()}
    changed = {
        name: forecasts[name] for name in (*known, *added) if forecasts.get(name) not in (None, stored.get(name))
    }
    return None if is_fresh and not (added or retired or changed) else News(added, retired, seen.version, changed)


def record(db: Connection, machine: str, news: News, ask: Ask, now: int) -> None:
    seen = {"last_seen": now, "version": ask.version, "address": ask.address}
    db.execute(update(machines).where(machines.c.name == machine).values(**seen))
    db.execute(delete(agents).where(agents.c.machine == machine, agents.c.name.in_(news.retired)))
    for name in news.added:
        db.execute(insert(agents).values(machine=machine, name=name))
    for name, forecast in news.forecasts.items():
        db.execute(update(agents).filter_by(machine=machine, name=name).values(forecast=forecast))

    by = audit.machine(machine, now)
    for verb, names in (("added", news.added), ("retired", sorted(news.retired))):
        if names:
            audit.record(db, by, f"agent.{verb}", machine, f"{verb} {_listed(names)}")
    if news.version_before not in (None, ask.version):
        audit.record(db, by, "machine.updated", machine, f"went from {news.version_before} to {ask.version}")


def exists(db: Connection, agent: Address) -> bool:
    query = select(agents).where(agents.c.machine == agent.machine, agents.c.name == agent.agent)
    return db.execute(query).first() is not None


def forecast(db: Connection, agent: Address) -> Forecast | None:
    stored = db.scalar(select(agents.c.forecast).filter_by(machine=agent.machine, name=agent.agent))
    return Forecast.from_json(Fields.parse(stored)) if stored else None


def has_gateway(db: Connection, machine: str) -> bool:
    return bool(db.scalar(select(machines.c.role).filter_by(name=machine)) == TUNNEL)


def is_awake(db: Connection, machine: str, now: int) -> bool:
    """Whether the machine's gateway has a poll open, or is between two."""
    return is_listening(db, Address(machine, GATEWAY), now)


def start_listening(db: Connection, agent: Address, id: str, until: int) -> None:
    if agent.agent == GATEWAY:
        db.execute(delete(listeners).filter_by(**agent._asdict()))
        until += limits.GATEWAY_GRACE
    db.execute(insert(listeners).values(id=id, until=until, **agent._asdict()))


def stop_listening(db: Connection, agent: Address, id: str, now: int, *, hung_up: bool) -> None:
    """A gateway that got its answer is about to poll again."""
    poll = {"id": id} | agent._asdict()
    if agent.agent == GATEWAY and not hung_up:
        db.execute(update(listeners).filter_by(**poll).values(until=now + limits.GATEWAY_GRACE))
    else:
        db.execute(delete(listeners).filter_by(**poll))


def is_listening(db: Connection, agent: Address, now: int) -> bool:
    open_now = listeners.c.until.between(now, now + limits.LONG_POLL + MINUTE)
    return db.execute(select(listeners).filter_by(**agent._asdict()).where(open_now)).first() is not None


def sweep(db: Connection, now: int) -> None:
    """Forget the polls of a process that died."""
    db.execute(delete(listeners).where(listeners.c.until < now))


def _listed(names: list[str]) -> str:
    if len(names) > _MOST_LISTED:
        return f"{len(names)} agents"
    return f"the agent{'s' if len(names) > 1 else ''} {', '.join(names)}"
