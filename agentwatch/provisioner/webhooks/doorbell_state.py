"""A doorbell's state as the policy sees it, and the plan for its next ring."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select, update

from agentwatch import limits
from agentwatch.doorbell import policy
from agentwatch.limits import Quotas
from agentwatch.provisioner.channels import queue_state
from agentwatch.provisioner.core import settings
from agentwatch.provisioner.storage.by_sets import Lookup, Rows
from agentwatch.provisioner.storage.prepared import matching
from agentwatch.provisioner.storage.rows import ChannelRow, DoorbellRow
from agentwatch.provisioner.storage.tables import doorbells, rings, unread
from agentwatch.times import DAY
from agentwatch.wire.names import Address

_RECENT = 2 * DAY


class _FirstUnread(NamedTuple):
    fresh_at: int | None  # The earliest `may_ring_at` of the mail that has not been rung for.
    rung_at: int | None  # The same, of the mail that has.


class _GoodRing(NamedTuple):
    at: int


_DOORBELLS = Rows(doorbells, DoorbellRow, changing=["due_at", "retry_at", "planned_at"])
_EARLIEST = select(func.min(unread.c.may_ring_at)).where(matching(unread, "machine", "agent"), ~unread.c.is_quiet)
_FIRST_UNREAD = Lookup(
    select(
        _EARLIEST.filter_by(rung=False).scalar_subquery().label("fresh_at"),
        _EARLIEST.filter_by(rung=True).scalar_subquery().label("rung_at"),
    ),
    _FirstUnread,
    *("machine", "agent"),
)
_GOOD_RINGS = Lookup(
    select(rings.c.at)
    .where(matching(rings, "machine", "agent"), rings.c.at >= bindparam("since"))
    .filter_by(ok=True, is_test=False)
    .order_by(rings.c.at),
    _GoodRing,
    *("machine", "agent", "since"),
)


def load(db: Connection, agents: Iterable[Address]) -> None:
    _DOORBELLS.load(db, agents)


def find(db: Connection, agent: Address) -> DoorbellRow | None:
    return _DOORBELLS.first(db, *agent)


def change(db: Connection, agent: Address, **values: object) -> None:
    db.execute(update(doorbells).filter_by(**agent._asdict()).values(**values))


def bell(db: Connection, agent: Address, now: int) -> policy.Bell | None:
    doorbell = find(db, agent)
    if doorbell is None:
        return None
    ((fresh_at, rung_at),) = _FIRST_UNREAD.rows(db, *agent)
    clock_went_back = doorbell.planned_at > now + limits.CLOCK_SKEW
    return policy.Bell(
        fresh_at=fresh_at,
        rung_unread=rung_at is not None,
        rings=tuple(at for (at,) in _GOOD_RINGS.rows(db, *agent, now - _RECENT)),
        reminders=doorbell.reminders,
        state=doorbell.state,
        answer=doorbell.answer,
        retry_at=None if clock_went_back else doorbell.retry_at,
        remind_from=rung_at or 0,
    )


def plan(db: Connection, agent: Address, now: int) -> int | None:
    """Ask the policy when to ring, and commit the answer with whatever made it necessary."""
    state = bell(db, agent, now)
    if state and (queue := queue_state.find(db, agent)):
        state, budget = for_a_queue(db, queue, state, now)
        if state.fresh_at is None and state.retry_at is not None:  # A later job's ring must not pass for a repeat.
            db.execute(update(doorbells).filter_by(leased_at=None, **agent._asdict()).values(ring_id=None))
        return _plan_from(db, agent, state, budget, now)
    return _plan_from(db, agent, state, settings.quotas(db), now) if state else None


def plan_all(db: Connection, agents: Collection[Address], now: int) -> set[Address]:
    """As `plan`, for many that are not queues. Return those whose doorbells are due."""
    load(db, agents)
    with_one = [agent for agent in agents if find(db, agent)]
    _FIRST_UNREAD.load(db, with_one)
    _GOOD_RINGS.load(db, ((*agent, now - _RECENT) for agent in with_one))
    quotas = settings.quotas(db)
    return {agent for agent in with_one if _plan_from(db, agent, bell(db, agent, now), quotas, now) == now}


def for_a_queue(db: Connection, queue: ChannelRow, state: policy.Bell, now: int) -> tuple[policy.Bell, Quotas]:
    """To the policy, a queue that wants a worker is an agent with new mail. It has a budget of its own."""
    budget = Quotas(rings_per_hour=queue.rings_per_hour, rings_per_day=24 * queue.rings_per_hour)
    return state._replace(fresh_at=queue_state.wants_a_run_at(db, queue, now)), budget


def _plan_from(db: Connection, agent: Address, state: policy.Bell | None, quotas: Quotas, now: int) -> int | None:
    if state is None:
        return None
    due = policy.next_ring(state, quotas, now)
    (doorbell,) = _DOORBELLS.rows(db, *agent)
    if (due, state.retry_at) != (doorbell.due_at, doorbell.retry_at) or doorbell.planned_at > now:
        _DOORBELLS.put(db, doorbell._replace(due_at=due, retry_at=state.retry_at, planned_at=now))
    return due
