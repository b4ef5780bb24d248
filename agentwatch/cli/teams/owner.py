"""The commands of a team's owner: `team create`, `token` and `revoke`."""

import math

from agentwatch import errors, files, limits
from agentwatch.cli.core.console import counted
from agentwatch.cli.core.hints import runnable
from agentwatch.cli.core.run import Run
from agentwatch.cli.links import users
from agentwatch.machine.operations import teaming
from agentwatch.machine.operations.teaming import TokenOrder
from agentwatch.machine.state import events
from agentwatch.machine.state.variables import TEAM_TOKEN
from agentwatch.times import rfc3339


def create(run: Run) -> None:
    with users.for_a_team(run) as (machine, user):
        team = teaming.create(run.visit, machine, run.args.team, user)
    step = runnable(f"For a secret with which machines join: agentwatch team token {team.name} --out FILE")
    run.console.show(
        {"team": team.name, "fingerprint": team.root}, [f"{machine.name} owns the team {team.name}.", step]
    )


def token(run: Run) -> None:
    order, file = _order(run), run.args.token_out
    files.make_private_folder(file.parent)
    files.write_new(file, b"")  # First, so that no token is made that cannot be handed over.
    try:
        with users.for_a_team(run) as (machine, _):
            made, terms = teaming.issue(run.visit, machine, run.args.team, order)
            events.note(run.home, machine.clock(), "token_made", team=made.team, id=terms.id)
    finally:
        file.unlink()
    files.write_new(file, made.secret().encode() + b"\n")
    until = rfc3339(terms.expires_at)
    use = f"Until {until}, any machine that has it in {TEAM_TOKEN.name} joins {made.team}. Keep it in a secret store."
    if terms.machine:
        use = f"It admits {terms.machine}, whose fingerprint is {terms.machine_key}. Before {until}, run there: "
        use += "agentwatch team join --token-file FILE"
    record = {"id": terms.id, "expires_at": until, "file": str(file), "fingerprint": terms.machine_key}
    run.console.show(record, [f"Wrote the token {terms.id} to {file}.", use])


def revoke(run: Run) -> None:
    with run.visit.open(reads_no_mail=True) as machine:
        id, members = teaming.revoke(run.visit, machine, run.args.team, run.args.id)
    line = f"Revoked the token {id}, which had {counted(members, 'member')}."
    run.console.show({"team": run.args.team, "id": id, "members": members}, [line])


def _order(run: Run) -> TokenOrder:
    args = run.args
    if args.for_machine and args.idle is not None:
        raise errors.Usage("A machine that --for admits never idles.", "Leave out --idle.")
    if args.fingerprint and not args.for_machine:
        raise errors.Usage("--fingerprint is that of the machine that --for names.", "Give both, or neither.")
    idle = None if args.idle == math.inf else int(args.idle or limits.MEMBER_IDLE)
    return TokenOrder((args.label or "").strip(), args.can, args.for_machine, args.fingerprint, args.life, idle)
