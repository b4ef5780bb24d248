"""The teams' part of `withdrawals`: revoked and suspended tokens, and removed teams. It names no member."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, insert, select, update

from agentwatch.provisioner.core import audit
from agentwatch.provisioner.core.audit import Actor
from agentwatch.provisioner.storage.rows import TeamRow, TeamTokenRow
from agentwatch.provisioner.storage.tables import removed_teams, team_tokens
from agentwatch.provisioner.teams import charters, teams
from agentwatch.wire.encoding import NOTHING, Json, to_base64
from agentwatch.wire.fields import Fields
from agentwatch.wire.ids import FINGERPRINT, ID
from agentwatch.wire.teams.charters import Charter

_MOST = 10**6


class TokenState(NamedTuple):
    """The columns of `team_tokens` that the highest charter does not settle."""

    ended_at: int | None = None  # A fork of the charter may lack the ending.
    suspension_set_at: int | None = None
    is_suspended: bool = False

    @classmethod
    def of(cls, token: TeamTokenRow) -> "TokenState":
        return cls(token.ended_at, token.suspension_set_at, token.is_suspended)

    def merged(self, other: "TokenState") -> "TokenState":
        latest = max(self, other, key=lambda state: (state.suspension_set_at or 0, state.is_suspended))
        return latest._replace(ended_at=self.ended_at or other.ended_at)


class TeamState(NamedTuple):
    charter: Charter
    tokens: Mapping[str, TokenState]  # By id. Only those that were ever ended or suspended.

    def token(self, id: str) -> TokenState:
        return self.tokens.get(id, TokenState())

    def merged(self, other: "TeamState") -> "TeamState":
        charter = max(self.charter, other.charter, key=lambda charter: charter.version)
        ids = {*self.tokens, *other.tokens} & charter.tokens.keys()  # A token that the charter has dropped is void.
        return TeamState(charter, {id: self.token(id).merged(other.token(id)) for id in ids})


class TeamWithdrawals(NamedTuple):
    by_root: Mapping[str, TeamState] = NOTHING  # A team stays here even while the database lacks it.
    removed: frozenset[str] = frozenset()  # Roots.
    allowed: frozenset[tuple[str, str]] = frozenset()  # Each present team's name and owner.

    def then(self, later: "TeamWithdrawals") -> "TeamWithdrawals":
        removed, by_root = self.removed | later.removed, dict(self.by_root)
        for root, state in later.by_root.items():
            by_root[root] = by_root.get(root, state).merged(state)
        return TeamWithdrawals({root: by_root[root] for root in by_root.keys() - removed}, removed, later.allowed)

    def agrees_with(self, present: "TeamWithdrawals") -> bool:
        """Whether this record has nothing to learn from the database, and nothing to take away in it."""
        has_each_team = all(self.by_root.get(root) == state for root, state in present.by_root.items())
        return has_each_team and (self.removed, self.allowed) == (present.removed, present.allowed)

    def to_json(self) -> Json:
        return {
            "teams": [
                {
                    "charter": to_base64(state.charter.signed),
                    "tokens": [{"id": id} | token._asdict() for id, token in sorted(state.tokens.items())],
                }
                for _, state in sorted(self.by_root.items())
            ],
            "removed_teams": sorted(self.removed),
            "allowed_teams": [{"name": name, "owner": owner} for name, owner in sorted(self.allowed)],
        }

    @classmethod
    def from_json(cls, fields: Fields) -> "TeamWithdrawals":
        return cls(
            {state.charter.root.fingerprint: state for state in map(_team_from_json, fields.children("teams"))},
            frozenset(fields.texts("removed_teams", FINGERPRINT, _MOST)),
            frozenset((each.text("name"), each.text("owner")) for each in fields.children("allowed_teams")),
        )


def in_database(db: Connection) -> TeamWithdrawals:
    by_root, every = {}, teams.every(db)
    for team in every:
        if team.root and team.charter:
            states = {token.id: TokenState.of(token) for token in teams.tokens_of(db, team)}
            changed = {id: state for id, state in states.items() if state != TokenState()}
            by_root[team.root] = TeamState(Charter.parse(team.charter), changed)
    removed = frozenset(db.scalars(select(removed_teams.c.root)))
    return TeamWithdrawals(by_root, removed, frozenset((team.name, team.owner) for team in every))


def enforce(db: Connection, withdrawn: TeamWithdrawals, by: Actor) -> None:
    for team in teams.every(db):
        if team.root in withdrawn.removed:
            teams.remove(db, team.name, by)
        elif team.root and team.root in withdrawn.by_root:
            _enforce_on(db, team, withdrawn.by_root[team.root], by)
    for root in withdrawn.removed - set(db.scalars(select(removed_teams.c.root))):
        db.execute(insert(removed_teams).values(root=root))


def void_allowances(db: Connection, recorded: TeamWithdrawals, by: Actor) -> None:
    """Remove each restored team that waits to be created and was no longer allowed. It has no root to know it by."""
    for team in teams.every(db):
        if team.root is None and (team.name, team.owner) not in recorded.allowed:
            teams.remove(db, team.name, by)


def _enforce_on(db: Connection, team: TeamRow, recorded: TeamState, by: Actor) -> None:
    charters.adopt(db, team, recorded.charter, audit.machine(team.owner, by.now)._replace(via="a recorded charter"))
    for token in teams.tokens_of(db, team):
        present = TokenState.of(token)
        wanted = recorded.token(token.id).merged(present)
        if wanted != present:
            db.execute(update(team_tokens).filter_by(root=team.root, id=token.id).values(wanted._asdict()))
        verbs = ["ended"] if wanted.ended_at and not present.ended_at else []
        if wanted.is_suspended != present.is_suspended:
            verbs.append("suspended" if wanted.is_suspended else "resumed")
        for verb in verbs:
            audit.record(db, by, f"token.{verb}", team.owner, f"{verb} the token {token.id} of the team {team.name}")


def _team_from_json(fields: Fields) -> TeamState:
    tokens = {
        each.text("id", ID): TokenState(
            each.optional_number("ended_at"), each.optional_number("suspension_set_at"), each.flag("is_suspended")
        )
        for each in fields.children("tokens")
    }
    return TeamState(Charter.verify(fields.blob("charter")), tokens)
