"""A channel's row, and what it says about a queue's need for workers. A queue's doorbell rings by that."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, func, select, update

from agentwatch import errors, limits
from agentwatch.provisioner.machines import presence
from agentwatch.provisioner.storage.by_sets import Lookup
from agentwatch.provisioner.storage.prepared import matching
from agentwatch.provisioner.storage.rows import ChannelRow, all_rows
from agentwatch.provisioner.storage.tables import channels, jobs, team_tokens
from agentwatch.provisioner.teams import token_states
from agentwatch.wire.names import Address

_CHANNEL = Lookup(select(channels).where(matching(channels, "team", "name")), ChannelRow, "team", "name")


class Untaken(NamedTuple):
    queue: ChannelRow
    jobs: int
    since: int  # From when it has had a free job and no taker.


def find(db: Connection, address: Address) -> ChannelRow | None:
    return _CHANNEL.first(db, *address)


def require_queue(db: Connection, address: Address) -> ChannelRow:
    channel = find(db, address)
    if channel is None:
        hint = f"A member creates it with: agentwatch queue create {address}"
        raise errors.UnknownChannel(f"The team {address.machine} has no queue named {address.agent}.", hint)
    if channel.kind != "queue":
        hint = "Its posts ring the doorbells of the agents that follow it with --ring."
        raise errors.UnknownChannel(f"{address} is a topic, and not a queue.", hint)
    return channel


def change(db: Connection, channel: ChannelRow, **values: object) -> None:
    db.execute(update(channels).filter_by(team=channel.team, name=channel.name).values(values))


def address_of(channel: ChannelRow) -> Address:
    return Address(channel.team, channel.name)


def free_jobs(queue: ChannelRow, now: int) -> Select[Any]:
    """The jobs that a take could get. Those of a token that has ended or is suspended are not among them."""
    return select(jobs).filter_by(root=queue.root, queue=queue.name).where(_is_free(now))


def is_free(db: Connection, queue: ChannelRow, id: str, now: int) -> bool:
    return db.execute(free_jobs(queue, now).filter_by(id=id)).first() is not None


def count_free(db: Connection, queue: ChannelRow, now: int, most: int | None = None) -> int:
    free = free_jobs(queue, now).with_only_columns(jobs.c.id).limit(most).subquery()
    return int(db.execute(select(func.count()).select_from(free)).scalar_one())


def next_in_line(db: Connection, queue: ChannelRow, now: int) -> list[str]:
    """The ids of the jobs that the runs on their way will take, with one more run."""
    free = free_jobs(queue, now).with_only_columns(jobs.c.id).order_by(jobs.c.number)
    return list(db.scalars(free.limit(len(_expected(queue, now)) + 1)))


def wants_a_run_at(db: Connection, queue: ChannelRow, now: int) -> int | None:
    """When to start a worker, or to look again. None if only a change to the queue can call for one.

    It wants a run for each free job, up to its number of runs at once.
    """
    expected, polling = _expected(queue, now), len(presence.listening(db, address_of(queue), now))
    taken = select(func.count()).select_from(jobs).filter_by(root=queue.root, queue=queue.name, state="taken")
    coming, room = len(expected) + polling, max(0, queue.runs - db.execute(taken).scalar_one())
    wanted = count_free(db, queue, now, most=min(room, coming + 1))
    if wanted > coming:
        return now
    return min([*expected, *[now + limits.RUN_TURN] * polling]) if wanted else None


def note_ring(db: Connection, queue: ChannelRow, now: int) -> None:
    """Count a ring's run from the start of the call, since its worker may take a job before the call is answered."""
    change(db, queue, expected=_stored([*_expected(queue, now), now + limits.RUN_START]))


def forget_ring(db: Connection, address: Address, rung_at: int, now: int) -> None:
    """Stop counting the run of a call that failed."""
    if (queue := find(db, address)) and rung_at + limits.RUN_START in (expected := _expected(queue, now)):
        expected.remove(rung_at + limits.RUN_START)
        change(db, queue, expected=_stored(expected))


def expect_a_worker(db: Connection, address: Address, until: int, now: int) -> None:
    """Count a run that is between two jobs."""
    if queue := find(db, address):
        change(db, queue, expected=_stored(sorted([*_expected(queue, now), until])[-queue.runs :]), taken_at=now)


def note_take(db: Connection, queue: ChannelRow, now: int) -> None:
    """A take, even one that finds nothing, is the arrival of one of the expected workers."""
    change(db, queue, expected=_stored(_expected(queue, now)[1:]), taken_at=now)


def note_lease_end(db: Connection, queue: ChannelRow, at: int) -> None:
    """A lease is a taker to its end. So the next worker has its time to come, however long the last one worked."""
    later = channels.c.taken_at.is_(None) | (channels.c.taken_at < at)
    db.execute(update(channels).filter_by(team=queue.team, name=queue.name).where(later).values(taken_at=at))


def untaken(db: Connection, now: int) -> Iterator[Untaken]:
    """The queues that have had free jobs and no taker for too long. A take, a lease and an open poll are takers."""
    of_each = jobs.c.root, jobs.c.queue
    figures = select(*of_each, func.count(), func.min(jobs.c.added_at)).where(_is_free(now)).group_by(*of_each)
    free = {(root, name): (count, oldest) for root, name, count, oldest in db.execute(figures)}
    ends = select(*of_each, func.max(jobs.c.due_at)).where(jobs.c.state == "taken").group_by(*of_each)
    leased_until = {(root, name): until for root, name, until in db.execute(ends)}
    for queue in all_rows(ChannelRow, db.execute(select(channels).filter_by(kind="queue"))):
        count, oldest = free.get((queue.root, queue.name), (0, now))
        since = max(oldest, queue.taken_at or 0, leased_until.get((queue.root, queue.name), 0))
        if count and now - since >= limits.UNTAKEN and not presence.listening(db, address_of(queue), now):
            yield Untaken(queue, count, since)


def _is_free(now: int) -> ColumnElement[bool]:
    token = team_tokens.c
    is_live = token_states.is_live(now) & ~token.is_suspended
    usable = select(token.id).where(token.root == jobs.c.root, token.id == jobs.c.token, is_live).exists()
    return (jobs.c.state == "waiting") & usable & (jobs.c.expires_at > now)


def _stored(expected: list[int]) -> str:
    return " ".join(map(str, sorted(expected)))


def _expected(queue: ChannelRow, now: int) -> list[int]:
    return [
        until for until in map(int, queue.expected.split()) if now < until <= now + limits.RUN_START + limits.CLOCK_SKEW
    ]
