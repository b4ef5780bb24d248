"""A channel's row, and what it says about a queue's need for workers. A queue's doorbell rings by that."""

from typing import Any

from sqlalchemy import Connection, Select, func, select, update

from agentwatch import limits
from agentwatch.provisioner.machines import presence
from agentwatch.provisioner.storage.prepared import Prepared, matching
from agentwatch.provisioner.storage.rows import ChannelRow
from agentwatch.provisioner.storage.tables import channels, jobs, team_tokens
from agentwatch.provisioner.teams import token_states
from agentwatch.wire.names import Address

_CHANNEL = Prepared(select(channels).where(matching(channels, "team", "name")), ChannelRow)


def find(db: Connection, address: Address) -> ChannelRow | None:
    return _CHANNEL.first(db, team=address.machine, name=address.agent)


def change(db: Connection, channel: ChannelRow, **values: object) -> None:
    db.execute(update(channels).filter_by(team=channel.team, name=channel.name).values(values))


def address_of(channel: ChannelRow) -> Address:
    return Address(channel.team, channel.name)


def free_jobs(queue: ChannelRow, now: int) -> Select[Any]:
    """The jobs that a take could get. Those of a token that has ended or is suspended are not among them."""
    token = team_tokens.c
    is_live = token_states.is_live(now) & ~token.is_suspended
    usable = select(token.id).where(token.root == queue.root, token.id == jobs.c.token, is_live).exists()
    return (
        select(jobs)
        .filter_by(root=queue.root, queue=queue.name, state="waiting")
        .where(usable, jobs.c.expires_at > now)
    )


def count_free(db: Connection, queue: ChannelRow, now: int, most: int | None = None) -> int:
    free = free_jobs(queue, now).with_only_columns(jobs.c.id).limit(most).subquery()
    return int(db.execute(select(func.count()).select_from(free)).scalar_one())


def wants_a_run_at(db: Connection, queue: ChannelRow, now: int) -> int | None:
    """When to start a worker, or to look again. None if only a change to the queue can call for one.

    It wants a run for each free job, up to its number of runs at once.
    """
    expected, polling = _expected(queue, now), len(presence.listening(db, address_of(queue), now))
    taken = select(func.count()).select_from(jobs).filter_by(root=queue.root, queue=queue.name, state="taken")
    wanted = count_free(db, queue, now, most=max(0, queue.runs - db.execute(taken).scalar_one()))
    if wanted > len(expected) + polling:
        return now
    return min([*expected, *[now + limits.RUN_TURN] * polling]) if wanted else None


def expect_a_worker(db: Connection, address: Address, until: int, now: int) -> None:
    """Count a run that has no lease yet: one that a ring has started, or one that is between two jobs."""
    if queue := find(db, address):
        change(db, queue, expected=" ".join(map(str, sorted([*_expected(queue, now), until])[-queue.runs :])))


def note_take(db: Connection, queue: ChannelRow, now: int) -> None:
    """A take, even one that finds nothing, is the arrival of one of the expected workers."""
    change(db, queue, expected=" ".join(map(str, _expected(queue, now)[1:])), taken_at=now)


def _expected(queue: ChannelRow, now: int) -> list[int]:
    return [
        until for until in map(int, queue.expected.split()) if now < until <= now + limits.RUN_START + limits.CLOCK_SKEW
    ]
