"""Machines and their agents as the operator sees them: counts and ages, never a mail."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from agentwatch.provisioner.storage.rows import DoorbellRow, MachineRow, RingRow, all_rows
from agentwatch.provisioner.storage.tables import agents, audit, machines, rings, unread
from agentwatch.provisioner.webhooks import doorbell_config
from agentwatch.provisioner.webhooks.ring_queue import IS_MAIL

_LAST_RINGS = 5


class Summary(NamedTuple):
    machine: MachineRow
    agents: list[str]
    unread: int


class Agent(NamedTuple):
    name: str
    exists: bool  # A doorbell can be set before its agent's first command.
    unread: int
    oldest_at: int | None
    doorbell: DoorbellRow | None


def of_machines(
    db: Connection, now: int, limit: int, containing: str = "", *, only_named: bool = False
) -> tuple[list[Summary], int]:
    """The first machines by name, and how many more there are. Those that shared tokens made come last."""
    which = machines.c.name.contains(containing, autoescape=True)
    if only_named:
        which &= machines.c.team.is_(None)
    first = select(machines).where(which).order_by(machines.c.team.is_not(None), machines.c.name).limit(limit)
    listed = select(first.subquery().c.name)
    names_on = defaultdict(list)
    for agent in db.execute(select(agents).where(agents.c.machine.in_(listed)).order_by(agents.c.name)):
        names_on[agent.machine].append(agent.name)
    counts = select(unread.c.machine, func.count()).where(
        unread.c.machine.in_(listed), IS_MAIL, unread.c.expires_at > now
    )
    waiting = {name: count for name, count in db.execute(counts.group_by(unread.c.machine))}  # noqa: C416
    rows = all_rows(MachineRow, db.execute(first))
    found = [Summary(machine, names_on[machine.name], waiting.get(machine.name, 0)) for machine in rows]
    return found, db.execute(select(func.count()).select_from(machines).where(which)).scalar_one() - len(found)


def of_agents(db: Connection, machine: str, now: int) -> list[Agent]:
    known = set(db.scalars(select(agents.c.name).filter_by(machine=machine)))
    bells = {doorbell.agent: doorbell for doorbell in doorbell_config.every(db, machine)}
    counts = select(unread.c.agent, func.count(), func.min(unread.c.arrived_at))
    counts = counts.where(unread.c.machine == machine, IS_MAIL, unread.c.expires_at > now).group_by(unread.c.agent)
    waiting = {name: (count, oldest_at) for name, count, oldest_at in db.execute(counts)}
    names = sorted({*known, *bells, *waiting})
    return [Agent(name, name in known, *waiting.get(name, (0, None)), bells.get(name)) for name in names]


def has_logged_members(db: Connection) -> bool:
    """Whether the audit log has entries of shared tokens' machines, which it lists only on request."""
    return db.execute(select(audit.c.seq).where(audit.c.actor.startswith("team:")).limit(1)).first() is not None


def last_rings(db: Connection, machine: str, agent: str) -> list[RingRow]:
    query = select(rings).filter_by(machine=machine, agent=agent).order_by(rings.c.seq.desc())
    return all_rows(RingRow, db.execute(query.limit(_LAST_RINGS)))
