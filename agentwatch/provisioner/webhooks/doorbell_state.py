"""A doorbell's state as the policy sees it, and the plan for its next ring."""

from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select, update

from agentwatch import limits
from agentwatch.doorbell import policy
from agentwatch.limits import Quotas
from agentwatch.provisioner.channels import queue_state
from agentwatch.provisioner.core import settings
from agentwatch.provisioner.storage.prepared import Prepared, given, matching
from agentwatch.provisioner.storage.rows import ChannelRow, DoorbellRow
from agentwatch.provisioner.storage.tables import doorbells, rings, unread
from agentwatch.times import DAY
from agentwatch.wire.names import Address


class _PolicyInput(NamedTuple):
    state: policy.State
    answer: str
    retry_at: int | None
    reminders: int
    planned_at: int
    fresh_at: int | None  # The earliest `may_ring_at` of the mail that has not been rung for.
    rung_at: int | None  # The same, of the mail that has.


_FIRST_UNREAD = select(func.min(unread.c.may_ring_at)).where(matching(unread, "machine", "agent"), ~unread.c.is_quiet)
_DOORBELL = Prepared(select(doorbells).where(matching(doorbells, "machine", "agent")), DoorbellRow)
_POLICY_INPUT = Prepared(
    select(
        *(doorbells.c[name] for name in _PolicyInput._fields[:-2]),
        _FIRST_UNREAD.filter_by(rung=False).scalar_subquery().label("fresh_at"),
        _FIRST_UNREAD.filter_by(rung=True).scalar_subquery().label("rung_at"),
    ).where(matching(doorbells, "machine", "agent")),
    _PolicyInput,
)
_GOOD_RINGS = Prepared(
    select(rings.c.at)
    .where(matching(rings, "machine", "agent"), rings.c.at >= bindparam("since"))
    .filter_by(ok=True, is_test=False)
    .order_by(rings.c.at)
)
_PLAN = Prepared(
    update(doorbells).where(matching(doorbells, "machine", "agent")).values(given("due_at", "retry_at", "planned_at"))
)


def find(db: Connection, agent: Address) -> DoorbellRow | None:
    return _DOORBELL.first(db, **agent._asdict())


def change(db: Connection, agent: Address, **values: object) -> None:
    db.execute(update(doorbells).filter_by(**agent._asdict()).values(**values))


def bell(db: Connection, agent: Address, now: int) -> policy.Bell | None:
    doorbell = _POLICY_INPUT.first(db, **agent._asdict())
    if doorbell is None:
        return None
    clock_went_back = doorbell.planned_at > now + limits.CLOCK_SKEW
    return policy.Bell(
        fresh_at=doorbell.fresh_at,
        rung_unread=doorbell.rung_at is not None,
        rings=tuple(_GOOD_RINGS.column(db, since=now - 2 * DAY, **agent._asdict())),
        reminders=doorbell.reminders,
        state=doorbell.state,
        answer=doorbell.answer,
        retry_at=None if clock_went_back else doorbell.retry_at,
        remind_from=doorbell.rung_at or 0,
    )


def plan(db: Connection, agent: Address, now: int) -> int | None:
    """Ask the policy when to ring, and commit the answer with whatever made it necessary."""
    state = bell(db, agent, now)
    if state and (queue := queue_state.find(db, agent)):
        state, budget = for_a_queue(db, queue, state, now)
        if state.fresh_at is None and state.retry_at is not None:  # A later job's ring must not pass for a repeat.
            db.execute(update(doorbells).filter_by(leased_at=None, **agent._asdict()).values(ring_id=None))
        return plan_from(db, agent, state, budget, now)
    return plan_from(db, agent, state, settings.quotas(db), now) if state else None


def for_a_queue(db: Connection, queue: ChannelRow, state: policy.Bell, now: int) -> tuple[policy.Bell, Quotas]:
    """To the policy, a queue that wants a worker is an agent with new mail. It has a budget of its own."""
    budget = Quotas(rings_per_hour=queue.rings_per_hour, rings_per_day=24 * queue.rings_per_hour)
    return state._replace(fresh_at=queue_state.wants_a_run_at(db, queue, now)), budget


def plan_from(db: Connection, agent: Address, state: policy.Bell | None, quotas: Quotas, now: int) -> int | None:
    if state is None:
        return None
    due = policy.next_ring(state, quotas, now)
    _PLAN.change(db, due_at=due, retry_at=state.retry_at, planned_at=now, **agent._asdict())
    return due
