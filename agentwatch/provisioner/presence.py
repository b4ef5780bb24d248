"""What machines say of themselves: their agents, their version, and who is waiting for mail right now."""

from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from agentwatch import limits
from agentwatch.provisioner.tables import agents, listeners, machines
from agentwatch.times import MINUTE
from agentwatch.wire.exchange import Ask
from agentwatch.wire.names import Address

_SEEN_PRECISION = MINUTE  # Lets most exchanges that post nothing also write nothing.


class News(NamedTuple):
    added: list[str]
    retired: set[str]


def news(db: Connection, machine: str, ask: Ask, now: int) -> News | None:
    """What the exchange changes about its machine; None if there is nothing to write."""
    known = set(db.scalars(select(agents.c.name).where(agents.c.machine == machine)))
    retired = known & set(ask.retired)
    room = limits.AGENTS - len(known - retired)
    added = sorted(set(ask.agents) - known - set(ask.retired))[:room]
    seen = db.execute(select(machines).where(machines.c.name == machine)).one()
    is_fresh = seen.version == ask.version and abs(now - seen.last_seen) < _SEEN_PRECISION
    return None if is_fresh and not added and not retired else News(added, retired)


def record(db: Connection, machine: str, news: News, version: str, now: int) -> None:
    db.execute(update(machines).where(machines.c.name == machine).values(last_seen=now, version=version))
    db.execute(delete(agents).where(agents.c.machine == machine, agents.c.name.in_(news.retired)))
    for name in news.added:
        db.execute(insert(agents).values(machine=machine, name=name))


def exists(db: Connection, agent: Address) -> bool:
    query = select(agents).where(agents.c.machine == agent.machine, agents.c.name == agent.agent)
    return db.execute(query).first() is not None


def start_listening(db: Connection, agent: Address, id: str, until: int) -> None:
    db.execute(insert(listeners).values(id=id, until=until, **agent._asdict()))


def stop_listening(db: Connection, agent: Address, id: str) -> None:
    db.execute(delete(listeners).filter_by(id=id, **agent._asdict()))


def is_listening(db: Connection, agent: Address, now: int) -> bool:
    open_now = listeners.c.until.between(now, now + limits.LONG_POLL + MINUTE)
    return db.execute(select(listeners).filter_by(**agent._asdict()).where(open_now)).first() is not None


def sweep(db: Connection, now: int) -> None:
    """Forget the polls of a process that died."""
    db.execute(delete(listeners).where(listeners.c.until < now))
