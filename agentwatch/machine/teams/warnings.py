"""What a command says about the machine's teams, besides its result."""

from collections.abc import Iterator
from contextlib import suppress

from agentwatch import errors, limits
from agentwatch.machine.machine import Machine
from agentwatch.machine.teams import refusals
from agentwatch.times import DAY, rfc3339
from agentwatch.wire.http import seats
from agentwatch.wire.teams.team import Team


def due(machine: Machine) -> list[str]:
    """A machine that has no seat in the team that made it hears so each time. All else is said once a day."""
    now, origin = machine.clock(), machine.teams.origin(machine.name)
    lost = {team.root: refusals.of(team, now) for team in machine.teams if not team.left_at}
    words = {
        root: f"{error.message} No member can reach this machine. {error.hint}" for root, error in lost.items() if error
    }
    always = [words.pop(origin.root)] if origin and origin.root in words else []
    daily = [*words.values(), *(" ".join(each) for team in machine.teams for each in of_expiry(machine, team))]
    if not daily or machine.store.get("teams_told") == (today := f"{now // DAY} {daily}"):
        return always
    with suppress(errors.DiskFull), machine.transaction():
        machine.store.put("teams_told", today)
    return always + daily


def of_expiry(machine: Machine, team: Team) -> Iterator[tuple[str, str]]:
    """For the team's owner: each warning, and its next step."""
    now = machine.clock()
    if team.charter and team.is_owned_by(machine.keys.public) and team.state == seats.SEATED:
        for id, terms in team.charter.tokens.items():
            if terms.is_shared and not team.has_ended(terms, now) and terms.expires_at < now + limits.TOKEN_WARNING:
                yield (
                    f"The token {id} of {team.name} expires at {rfc3339(terms.expires_at)}, which ends its members.",
                    f"For a new one: agentwatch team token {team.name} --out FILE",
                )
