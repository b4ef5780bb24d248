"""The checks of a machine's teams."""

from collections.abc import Iterator

from agentwatch.cli.core.console import counted
from agentwatch.cli.doctor.findings import OK, PROBLEM, WARNING, Finding
from agentwatch.machine.machine import Machine
from agentwatch.machine.sync.findings import Findings
from agentwatch.machine.teams import refusals, warnings
from agentwatch.wire.teams.team import Team


def check(machine: Machine, findings: Findings) -> Iterator[Finding]:
    teams = [team for team in machine.teams if not team.left_at]
    for team in teams:
        if error := refusals.of(team, machine.clock()):
            yield Finding(PROBLEM, error.message, f"{error.hint} To be rid of it: agentwatch team leave {team.name}")
        else:
            yield from _of_a_seat(machine, team, findings)
    yield Finding(OK, f"{counted(len(teams), 'team')}.")


def _of_a_seat(machine: Machine, team: Team, findings: Findings) -> Iterator[Finding]:
    assert team.charter is not None
    name, owner = team.name, team.charter.owner
    if team.is_charter_withheld:
        detail = f"A member has charter {team.heard} of {name}, and the provisioner gives {team.version.number}."
        yield Finding(PROBLEM, detail, f"Run a command on {owner}. If this stays, the provisioner is withholding it.")
    census = findings.standings[team.root].census if team.root in findings.standings else None
    for id in team.endings:
        if id in team.charter.tokens and not team.charter.tokens[id].ended_at:
            detail = f"The token {id} of {name} was revoked, and the latest charter lacks that."
            yield Finding(PROBLEM, detail, f"On {owner}, run: agentwatch team revoke {name} {id}")
    if not team.is_owned_by(machine.keys.public):
        return
    for detail, fix in warnings.of_expiry(machine, team):
        yield Finding(WARNING, detail, fix)
    for id in census.stopped if census else ():
        if id in team.charter.tokens and not team.charter.tokens[id].ended_at:
            detail = f"The provisioner turns the token {id} of {name} away, and the charter still has it."
            yield Finding(WARNING, detail, f"If it has leaked: agentwatch team revoke {name} {id}")
    if census and sum(census.members.values()) >= census.seats:
        fix = f"The operator adds some with: agentwatch provisioner team allow {name} --owner {owner} --seats N"
        yield Finding(WARNING, f"All {counted(census.seats, 'seat')} of {name} are taken.", fix)
