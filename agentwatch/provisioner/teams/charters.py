"""Keeping each team's highest charter. Any member may bring one, which repairs a team after a restore."""

from collections.abc import Callable, Container

from sqlalchemy import Connection, delete, insert, update

from agentwatch.provisioner.channels import jobs
from agentwatch.provisioner.core import audit
from agentwatch.provisioner.core.audit import Actor
from agentwatch.provisioner.storage.rows import TeamRow
from agentwatch.provisioner.storage.tables import team_tokens
from agentwatch.provisioner.storage.tables import teams as table
from agentwatch.provisioner.teams import teams
from agentwatch.wire.http.seats import Version
from agentwatch.wire.teams.charters import Charter


def version_of(team: TeamRow) -> Version:
    return Version(team.number or 0, team.hash or "")


def adopt(db: Connection, team: TeamRow, charter: Charter, by: Actor) -> None:
    """Take a verified charter of that team's root, if it is higher. A lower one only adds its endings."""
    known, root = {token.id: token for token in teams.tokens_of(db, team)}, charter.root.fingerprint

    def record(action: str, detail: str) -> None:
        audit.record(db, by, action, team.owner, f"{detail} the team {team.name}")

    for id, terms in charter.tokens.items():
        if terms.ended_at and id in known and not known[id].ended_at:
            db.execute(update(team_tokens).filter_by(root=root, id=id).values(ended_at=terms.ended_at))
            record("token.ended", f"ended the token {id} of")
    if charter.version > version_of(team):
        _replace(db, team, charter, known, record)
    jobs.after_endings(db, root, by.now)


def _replace(
    db: Connection, team: TeamRow, charter: Charter, known: Container[str], record: Callable[[str, str], None]
) -> None:
    root = charter.root.fingerprint
    db.execute(
        update(table).filter_by(name=team.name).values(root=root, charter=charter.signed, **charter.version._asdict())
    )
    if team.root is None:
        record("team.created", "created")
    db.execute(delete(team_tokens).filter_by(root=root).where(team_tokens.c.id.not_in(charter.tokens)))
    for id, terms in charter.tokens.items():
        if id not in known:
            facts = {name: getattr(terms, name) for name in ("label", "machine", "expires_at", "ended_at")}
            db.execute(
                insert(team_tokens).values(root=root, id=id, can=" ".join(terms.can), is_suspended=False, **facts)
            )
            record("token.made", f"made the token {id}, for {terms.machine or 'any machine'}, of")
