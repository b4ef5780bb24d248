"""The commands of any member: `team join`, `list`, `show` and `leave`."""

from agentwatch import errors
from agentwatch.cli.core import inputs
from agentwatch.cli.core.console import counted, row
from agentwatch.cli.core.run import Run
from agentwatch.cli.links import users
from agentwatch.machine.operations import teaming
from agentwatch.machine.state.variables import TEAM_TOKEN
from agentwatch.machine.teams import joining, refusals
from agentwatch.times import SECOND, exactly, rfc3339
from agentwatch.wire.encoding import Json
from agentwatch.wire.http import seats
from agentwatch.wire.http.seats import Census
from agentwatch.wire.teams.charters import Terms
from agentwatch.wire.teams.tokens import Token, expiry_of


def join(run: Run) -> None:
    token = _token(run)
    is_new = run.visit.move_in(token)
    with users.for_a_team(run) as (machine, user):
        if is_new:
            run.visit.sync(machine)
        else:
            teaming.join(run.visit, machine, token, user)
    run.console.show(
        {"team": token.team, "machine": machine.name}, [f"This machine is {machine.name}, in {token.team}."]
    )


def listing(run: Run) -> None:
    run.visit.findings.wants_checkup = True
    with run.visit.open(reads_no_mail=True) as machine:
        run.visit.sync(machine)
        teams, now = [team for team in machine.teams if not team.left_at], machine.clock()
    records, lines = list[Json](), []
    for team in sorted(teams, key=lambda team: team.name):
        census, state = teaming.census(run.visit, team), team.own_state(now)
        owner, members = team.charter and team.charter.owner, census and sum(census.members.values())
        records.append(
            {"team": team.name, "owner": owner, "members": members, "state": state, "fingerprint": team.root}
        )
        trouble = refusals.of(team, now)
        lines.append(row(team.name, owner and f"owner {owner}", members and counted(members, "member"), trouble))
    run.console.show({"teams": records, "synced": run.visit.synced}, lines or ["No teams."])


def show(run: Run) -> None:
    run.visit.findings.wants_checkup = True
    with run.visit.open(reads_no_mail=True) as machine:
        run.visit.sync(machine)
        team, now = joining.named(machine, run.args.team), machine.clock()
    if team.charter is None or team.own_state(now) in seats.OVER:
        refusals.require_seat(team, now)
    assert team.charter is not None
    census = teaming.census(run.visit, team)
    shown = [_token_row(terms, census, now) for terms in team.charter.tokens.values() if not team.has_ended(terms, now)]
    taken = census and f"{sum(census.members.values()):,} of {census.seats:,} seats"
    record = {
        "team": team.name,
        "owner": team.charter.owner,
        "fingerprint": team.root,
        "seats": census and census.seats,
    }
    lines = [row(team.name, f"owner {team.charter.owner}", taken), *(line for _, line in shown)]
    run.console.show(record | {"tokens": [each for each, _ in shown], "synced": run.visit.synced}, lines)


def leave(run: Run) -> None:
    with run.visit.open(reads_no_mail=True) as machine:
        teaming.leave(run.visit, machine, run.args.team)
    run.visit.tell_outage("The provisioner learns of this from the next command that pulls or sends.")
    run.console.show({"team": run.args.team, "synced": run.visit.synced}, [f"Left {run.args.team}."])


def _token(run: Run) -> Token:
    if (file := run.args.token_file) is None:
        if token := joining.token_in(run.environ):
            return token
        raise errors.Usage(f"Give --token-file, or set {TEAM_TOKEN.name}.", f"Usage: {run.command.usage}")
    if file == "-" and run.home.is_tunnel:
        raise errors.Usage("On a tunnel machine, stdin has the user's password.", "Put the token into a file.")
    return Token.parse(inputs.read_secret(file, "--token-file"), "Stdin" if file == "-" else file)


def _token_row(terms: Terms, census: Census | None, now: int) -> tuple[Json, str]:
    members = census.members.get(terms.id, 0) if census else None
    is_suspended = census is not None and terms.id in census.stopped
    expiry = expiry_of(terms, is_used=members != 0)
    expires_at = rfc3339(expiry) if expiry else None
    record: Json = {"id": terms.id, "label": terms.label, "can": terms.can, "for": terms.machine}
    record |= {"expires_at": expires_at, "idle_seconds": terms.idle and terms.idle // SECOND}
    return record | {"members": members, "suspended": is_suspended}, row(
        terms.id,
        f"for {terms.machine}" if terms.machine else f"idle {exactly(terms.idle) if terms.idle else 'never'}",
        members is not None and counted(members, "member"),
        f"can {','.join(terms.can)}",
        expires_at and f"{'expires' if now < terms.expires_at else 'expired'} {expires_at}",
        is_suspended and "stopped at the provisioner",
        terms.label,
    )
