"""The operator's commands for teams."""

from agentwatch.cli.core.console import counted, row
from agentwatch.cli.core.invocation import Invocation
from agentwatch.cli.provisioner import access
from agentwatch.cli.provisioner.access import operator
from agentwatch.provisioner.teams import summaries, teams
from agentwatch.provisioner.teams.summaries import TokenSummary
from agentwatch.times import rfc3339
from agentwatch.wire.encoding import Json


def allow(call: Invocation) -> None:
    with access.writing(call) as db:
        team = teams.allow(db, call.args.team, call.args.owner, call.args.seats, operator(call))
    step = "" if team.root else f" On {team.owner}, run: agentwatch team create {team.name}"
    line = f"Allowed {team.name}, with {counted(team.seats, 'seat')}.{step}"
    call.console.show({"team": team.name, "owner": team.owner, "seats": team.seats}, [line])


def listing(call: Invocation) -> None:
    with access.reading(call) as db:
        found = summaries.every(db, call.clock())
    records, lines = list[Json](), []
    for team, tokens in found:
        members = sum(token.members for token in tokens)
        records.append(
            {"team": team.name, "owner": team.owner, "fingerprint": team.root, "seats": team.seats}
            | {"members": members, "tokens": list(map(_token_record, tokens))}
        )
        taken = f"{members:,} of {team.seats:,} seats" if team.root else "not created yet"
        lines += [row(team.name, f"owner {team.owner}", taken), *map(_token_line, tokens)]
    none = "No teams. Run: agentwatch provisioner team allow NAME --owner MACHINE"
    call.console.show({"teams": records}, lines or [none])


def suspend(call: Invocation) -> None:
    name, is_suspended = call.args.team, not call.args.undo
    with access.writing(call) as db:
        token = teams.set_suspended(db, name, call.args.id, is_suspended, operator(call))
    line = f"The token {token.id} is no longer suspended."
    if is_suspended:
        line = f"Suspended the token {token.id}. To end it, its owner runs: agentwatch team revoke {name} {token.id}"
    call.console.show({"team": name, "id": token.id, "suspended": is_suspended}, [line])


def remove(call: Invocation) -> None:
    with access.writing(call) as db:
        members = teams.remove(db, call.args.team, operator(call))
    line = f"Removed {call.args.team}, which had {counted(members, 'member')}."
    call.console.show({"team": call.args.team, "members": members}, [line])


def _token_record(summary: TokenSummary) -> Json:
    token, ends_at = summary.token, summary.expires_at
    facts = {"id": token.id, "label": token.label, "can": token.can.split(), "for": token.machine}
    return facts | {
        "expires_at": ends_at and rfc3339(ends_at),
        "members": summary.members,
        "suspended": token.is_suspended,
    }


def _token_line(summary: TokenSummary) -> str:
    token = summary.token
    return "  " + row(
        token.id,
        f"for {token.machine}" if token.machine else "shared",
        counted(summary.members, "member"),
        summary.expires_at and f"expires {rfc3339(summary.expires_at)}",
        token.is_suspended and "suspended",
        token.label,
    )
