"""Teams as the operator sees them: their live tokens, and their members."""

from typing import NamedTuple

from sqlalchemy import Connection, case, func, or_, select

from agentwatch.provisioner.machines import machines
from agentwatch.provisioner.storage import tables
from agentwatch.provisioner.storage.rows import TeamRow, TeamTokenRow, all_rows
from agentwatch.provisioner.storage.tables import members
from agentwatch.provisioner.teams import seats, teams
from agentwatch.wire.http.seats import SEATED
from agentwatch.wire.teams.charters import Charter
from agentwatch.wire.teams.tokens import expiry_of

_MACHINE = tables.machines.c
_MEMBERS = select(
    members.c.machine,
    tables.teams.c.name.label("team"),
    members.c.token,
    seats.STATE.label("state"),
    _MACHINE.last_seen,
    _MACHINE.version,
).select_from(seats.JOINED)


class TokenSummary(NamedTuple):
    token: TeamTokenRow
    members: int

    @property
    def expires_at(self) -> int | None:
        return expiry_of(self.token, is_used=self.members > 0)


class TeamSummary(NamedTuple):
    team: TeamRow
    tokens: list[TokenSummary]

    @property
    def taken(self) -> int:
        """How many of its seats are."""
        return sum(token.members for token in self.tokens)


class Member(NamedTuple):
    machine: str
    team: str | None  # None once the team is removed.
    token: str
    state: str  # Of its seat.
    last_seen: int | None
    version: str | None


def every(db: Connection, now: int) -> list[TeamSummary]:
    return [of(db, team, now) for team in teams.every(db)]


def of(db: Connection, team: TeamRow, now: int) -> TeamSummary:
    taken = seats.taken(db, team.root, now) if team.root else {}
    tokens = (TokenSummary(token, taken.get(token.id, 0)) for token in teams.tokens_of(db, team) if not token.ended_at)
    return TeamSummary(team, [each for each in tokens if each.expires_at is None or now < each.expires_at])


def has_owner(db: Connection, team: TeamRow) -> bool:
    """Whether the owner can still change the team, or create it. A new key under the owner's name cannot change it."""
    owner = machines.require(db, team.owner)
    return owner.box == Charter.parse(team.charter).owner_key if team.charter else owner.state != "revoked"


def owned_by(db: Connection, machine: str) -> list[str]:
    return [team.name for team in teams.every(db) if team.owner == machine and has_owner(db, team)]


def members_of(db: Connection, team: TeamRow, now: int, limit: int, containing: str = "") -> tuple[list[Member], int]:
    """The first members with that text in their name or their token's id, and how many more there are.

    Those with a seat come first, and among them the named machines and then the ones seen last.
    """
    found = (column.contains(containing, autoescape=True) for column in (members.c.machine, members.c.token))
    which = (members.c.root == team.root) & or_(*found)
    order = case((seats.STATE == SEATED, 0), else_=1), members.c.is_shared, func.coalesce(_MACHINE.last_seen, 0).desc()
    first = _MEMBERS.where(which).order_by(*order, members.c.machine).limit(limit)
    rows = all_rows(Member, db.execute(first, {"now": now}))
    return rows, db.execute(select(func.count()).select_from(members).where(which)).scalar_one() - len(rows)


def memberships_of(db: Connection, machine: str, now: int) -> list[Member]:
    return all_rows(Member, db.execute(_MEMBERS.where(members.c.machine == machine).order_by("team"), {"now": now}))
