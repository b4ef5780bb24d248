"""A doorbell's state as the policy sees it, and the plan for its next ring."""

from sqlalchemy import Connection, func, select, update

from agentwatch import limits
from agentwatch.doorbell import policy
from agentwatch.provisioner import settings
from agentwatch.provisioner.storage.database import Record
from agentwatch.provisioner.storage.tables import doorbells, rings, unread
from agentwatch.times import DAY
from agentwatch.wire.names import Address


def find(db: Connection, agent: Address) -> Record | None:
    return db.execute(select(doorbells).filter_by(**agent._asdict())).first()


def change(db: Connection, agent: Address, **values: object) -> None:
    db.execute(update(doorbells).filter_by(**agent._asdict()).values(**values))


def bell(db: Connection, agent: Address, now: int) -> policy.Bell | None:
    doorbell = find(db, agent)
    if doorbell is None:
        return None
    first_unread = select(func.min(unread.c.may_ring_at)).filter_by(is_quiet=False, **agent._asdict())
    good = select(rings.c.at).filter_by(ok=True, is_test=False, **agent._asdict()).order_by(rings.c.at)
    clock_went_back = doorbell.planned_at > now + limits.CLOCK_SKEW
    return policy.Bell(
        fresh_at=db.scalar(first_unread.filter_by(rung=False)),
        rung_unread=db.scalar(first_unread.filter_by(rung=True)) is not None,
        rings=tuple(db.scalars(good.where(rings.c.at >= now - 2 * DAY))),
        reminders=doorbell.reminders,
        state=doorbell.state,
        answer=doorbell.answer,
        retry_at=None if clock_went_back else doorbell.retry_at,
    )


def plan(db: Connection, agent: Address, now: int) -> int | None:
    """Ask the policy when to ring, and commit the answer with whatever made it necessary."""
    state = bell(db, agent, now)
    if state is None:
        return None
    due = policy.next_ring(state, settings.quotas(db), now)
    change(db, agent, due_at=due, retry_at=state.retry_at, planned_at=now)
    return due
