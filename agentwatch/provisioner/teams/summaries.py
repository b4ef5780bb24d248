"""Teams as the operator sees them: their live tokens, and how many members each has."""

from typing import NamedTuple

from sqlalchemy import Connection

from agentwatch.provisioner.storage.rows import TeamRow, TeamTokenRow
from agentwatch.provisioner.teams import seats, teams


class TokenSummary(NamedTuple):
    token: TeamTokenRow
    members: int

    @property
    def expires_at(self) -> int | None:
        """None for a token that is for one machine, once that has joined."""
        return None if self.token.machine and self.members else self.token.expires_at


class TeamSummary(NamedTuple):
    team: TeamRow
    tokens: list[TokenSummary]


def every(db: Connection, now: int) -> list[TeamSummary]:
    return [of(db, team, now) for team in teams.every(db)]


def of(db: Connection, team: TeamRow, now: int) -> TeamSummary:
    taken = seats.taken(db, team.root, now) if team.root else {}
    tokens = (TokenSummary(token, taken.get(token.id, 0)) for token in teams.tokens_of(db, team) if not token.ended_at)
    return TeamSummary(team, [each for each in tokens if each.expires_at is None or now < each.expires_at])
