"""The state of each member's seat. It is one SQL expression, so that every query agrees on it at any moment."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import BigInteger, Connection, and_, bindparam, case, func, select, update

from agentwatch.provisioner.storage.by_sets import Lookup
from agentwatch.provisioner.storage.prepared import matching
from agentwatch.provisioner.storage.tables import doorbells, jobs, listeners, machines, members, team_tokens, teams
from agentwatch.provisioner.teams import token_states
from agentwatch.wire.http.seats import EXPIRED, IDLE, LEFT, REMOVED, SEATED, SUSPENDED
from agentwatch.wire.reasons import NO_SEAT, NOT_PERMITTED, TOKEN_ENDED, Reason
from agentwatch.wire.teams.memberships import team_in

_NOW = bindparam("now", type_=BigInteger)  # Each query that uses what follows has to give it.

JOINED = (
    members.join(machines, machines.c.name == members.c.machine)
    .outerjoin(teams, teams.c.root == members.c.root)
    .outerjoin(team_tokens, and_(team_tokens.c.root == members.c.root, team_tokens.c.id == members.c.token))
)
_MAY_IDLE = and_(
    members.c.is_shared,
    machines.c.idle.is_not(None),
    ~select(doorbells.c.agent).where(doorbells.c.machine == members.c.machine).exists(),
    ~select(listeners.c.id).where(listeners.c.machine == members.c.machine, listeners.c.until >= _NOW).exists(),
    ~select(jobs.c.id).where(jobs.c.worker == members.c.machine, jobs.c.state == "taken").exists(),
)
_IDLE_AT = machines.c.last_seen + machines.c.idle
_IS_OVERDUE = and_(_IDLE_AT <= _NOW, _MAY_IDLE)
STATE = func.coalesce(
    case((teams.c.root.is_(None), REMOVED), (members.c.has_left, LEFT)),
    token_states.stoppage(_NOW),
    case((members.c.freed_at.is_not(None) | _IS_OVERDUE, IDLE), else_=SEATED),
)


class Seat(NamedTuple):
    root: str
    box: str
    token: str
    is_shared: bool
    since: int
    profile: str | None
    only_agents: str | None
    can: str | None
    team: str | None
    number: int | None  # Of the team's charter, as is the hash.
    hash: str | None
    state: str

    def shows(self, agent: str) -> bool:
        return self.only_agents is None or agent in self.only_agents.split()


_OWN_COLUMNS = (members.c[name] for name in ("root", "box", "token", "is_shared", "since", "profile", "only_agents"))
_OF_MACHINE = Lookup(
    select(
        *_OWN_COLUMNS, team_tokens.c.can, teams.c.name.label("team"), teams.c.number, teams.c.hash, STATE.label("state")
    )
    .select_from(JOINED)
    .where(matching(members, "machine")),
    Seat,
    *("machine", "now"),
)


def load(db: Connection, names: Iterable[str], now: int) -> None:
    _OF_MACHINE.load(db, ((machine, now) for machine in names))


def of_machine(db: Connection, machine: str, now: int) -> dict[str, Seat]:
    """By the team's root."""
    return {seat.root: seat for seat in _OF_MACHINE.rows(db, machine, now)}


def lack(seat: Seat | None, team: str | None = None, permission: str | None = None) -> Reason | None:
    """Why a seat does not allow something. `team` is the name that a request gives, under which it took its lock."""
    if seat is None or seat.state in (IDLE, LEFT, REMOVED) or team not in (None, seat.team):
        return Reason(NO_SEAT)
    if seat.state != SEATED:
        return Reason(TOKEN_ENDED)
    return None if permission in (None, *(seat.can or "").split()) else Reason(NOT_PERMITTED)


def shared_seat(db: Connection, machine: str, now: int) -> Seat | None:
    """The seat that a machine owes its existence to, if it came by a shared token."""
    return next((s for s in of_machine(db, machine, now).values() if s.is_shared), None) if team_in(machine) else None


def taken(db: Connection, root: str, now: int) -> dict[str, int]:
    """How many seats each token's members have."""
    query = select(members.c.token, func.count()).select_from(JOINED).where(members.c.root == root)
    holding = query.where(members.c.freed_at.is_(None), ~_IS_OVERDUE, STATE.in_((SEATED, SUSPENDED)))
    return {token: count for token, count in db.execute(holding.group_by(members.c.token), {"now": now})}  # noqa: C416


def make_room(db: Connection, root: str, token: str, most: int, now: int) -> bool:
    """Return whether a seat is free, if need be that of the token's member who has been silent longest."""
    unfreed = select(func.count()).select_from(members).filter_by(root=root, freed_at=None)
    if db.execute(unfreed).scalar_one() < most:
        return True
    free_lapsed(db, now, root)
    if db.execute(unfreed).scalar_one() < most:
        return True
    its_own = select(members.c.machine).select_from(JOINED).where(members.c.root == root, members.c.token == token)
    query = its_own.where(members.c.freed_at.is_(None), _MAY_IDLE).order_by(machines.c.last_seen, members.c.since)
    if idlest := db.scalar(query.limit(1), {"now": now}):
        db.execute(update(members).filter_by(root=root, machine=idlest).values(freed_at=now))
    return idlest is not None


def free_lapsed(db: Connection, now: int, root: str | None = None) -> None:
    """Record when each seat was lost that time or a charter has ended. From then on, only a join brings it back."""
    lost_at = case(
        (_IS_OVERDUE, _IDLE_AT),
        (STATE == EXPIRED, team_tokens.c.expires_at),
        else_=func.coalesce(team_tokens.c.ended_at, _NOW),
    )
    query = select(members.c.root, members.c.machine, lost_at).select_from(JOINED).where(members.c.freed_at.is_(None))
    query = query.where(_IS_OVERDUE | STATE.not_in((SEATED, SUSPENDED)), *([members.c.root == root] if root else []))
    for its_root, machine, at in db.execute(query, {"now": now}).all():
        db.execute(update(members).filter_by(root=its_root, machine=machine).values(freed_at=min(at, now)))
