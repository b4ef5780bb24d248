"""Whether a team's token still works, in SQL. `wire.teams.tokens.expiry_of` has the same rule in Python."""

from sqlalchemy import Case, ColumnElement, Connection, case, func, select

from agentwatch.provisioner.storage.tables import team_tokens
from agentwatch.wire.http.seats import ENDED, EXPIRED, SUSPENDED

_TOKEN = team_tokens.c
_Time = int | ColumnElement[int]


def is_live(now: _Time) -> ColumnElement[bool]:
    """It has neither expired nor been revoked. It may be suspended."""
    return _TOKEN.ended_at.is_(None) & ~_has_expired(now)


def stoppage(now: _Time) -> Case[str]:
    """The state that a token gives its members' seats, or null if it works. One that a join lacks has ended."""
    return case(
        (_has_expired(now), EXPIRED),
        (_TOKEN.id.is_(None) | _TOKEN.ended_at.is_not(None), ENDED),
        (_TOKEN.is_suspended, SUSPENDED),
    )


def why_stopped(db: Connection, root: str, id: str, now: int) -> str | None:
    return db.execute(select(stoppage(now)).where(_TOKEN.root == root, _TOKEN.id == id)).scalar_one()


def _has_expired(now: _Time) -> ColumnElement[bool]:
    """Only a shared token does so under its members, and not if it was revoked first."""
    return _TOKEN.machine.is_(None) & (_TOKEN.expires_at <= func.coalesce(_TOKEN.ended_at, now))
