"""Doorbells as the operator sets them, and their state as the policy sees it."""

from sqlalchemy import Connection, delete, func, insert, select, update

from agentwatch import errors
from agentwatch.doorbell import policy
from agentwatch.provisioner import settings
from agentwatch.provisioner.database import Record
from agentwatch.provisioner.tables import doorbells, rings, unread
from agentwatch.wire.names import Address


def put(db: Connection, agent: Address, kind: str, url: str, locked_secret: str, now: int) -> None:
    """Set the doorbell with a clean record. Mail that is unread rings it at once."""
    db.execute(delete(doorbells).filter_by(**agent._asdict()))
    clean = {"declined": False, "answer": "", "failures": 0, "reminders": 0, "planned_at": now}
    db.execute(insert(doorbells).values(kind=kind, url=url, secret=locked_secret, **clean, **agent._asdict()))
    db.execute(update(unread).filter_by(**agent._asdict()).values(rung=False))
    plan(db, agent, now)


def remove(db: Connection, agent: Address) -> None:
    if not db.execute(delete(doorbells).filter_by(**agent._asdict())).rowcount:
        raise errors.UnknownDoorbell(f"{agent} has no doorbell.")


def find(db: Connection, agent: Address) -> Record | None:
    return db.execute(select(doorbells).filter_by(**agent._asdict())).first()


def every(db: Connection) -> list[Record]:
    return list(db.execute(select(doorbells).order_by(doorbells.c.machine, doorbells.c.agent)))


def change(db: Connection, agent: Address, **values: object) -> None:
    db.execute(update(doorbells).filter_by(**agent._asdict()).values(**values))


def bell(db: Connection, agent: Address) -> policy.Bell | None:
    doorbell = find(db, agent)
    if doorbell is None:
        return None
    first_unread = select(func.min(unread.c.may_ring_at)).filter_by(**agent._asdict())
    good = db.scalars(select(rings.c.at).filter_by(ok=True, **agent._asdict()).order_by(rings.c.at)).all()
    return policy.Bell(
        fresh_at=db.scalar(first_unread.filter_by(rung=False)),
        rung_unread=db.scalar(first_unread.filter_by(rung=True)) is not None,
        rings=tuple(good),
        reminders=doorbell.reminders,
        failures=doorbell.failures,
        retry_at=doorbell.retry_at,
        declined=doorbell.declined,
        answer=doorbell.answer,
    )


def plan(db: Connection, agent: Address, now: int) -> int | None:
    """Ask the policy when to ring, and commit the answer with whatever made it necessary."""
    state = bell(db, agent)
    if state is None:
        return None
    due = policy.next_ring(state, settings.quotas(db), now)
    change(db, agent, due_at=due, planned_at=now)
    return due
