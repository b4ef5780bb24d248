"""The owner ends a token that was made for a machine and has expired unused. Until then it opens the mail key.

Only the provisioner's census says whether one was used. The owner remembers each use that it has heard of, so that
neither a restore nor a later lie ends a member.
"""

from agentwatch import limits
from agentwatch.machine.machine import Machine
from agentwatch.wire.http.seats import SEATED, Census
from agentwatch.wire.teams.charters import Terms
from agentwatch.wire.teams.team import Team


def need_a_census(machine: Machine) -> bool:
    return any(_not_known_as_used(machine, team) for team in machine.teams)


def settle(machine: Machine, team: Team, census: Census) -> Team:
    """Call in a transaction. Return the team with the endings that `owning.keep_up` then puts into the charter."""
    endings = dict(team.endings)
    for terms in _not_known_as_used(machine, team):
        if census.members.get(terms.id):
            machine.store.put(_mark_of(terms), "yes")
        elif terms.expires_at + limits.CLOCK_SKEW <= machine.clock():  # A join may be on its way.
            endings[terms.id] = terms.expires_at
    return team._replace(endings=endings)


def _not_known_as_used(machine: Machine, team: Team) -> list[Terms]:
    if not (team.charter and team.is_owned_by(machine.keys.public) and team.state == SEATED):
        return []
    skipped = {team.joining.token.id, *team.endings}
    others = (terms for id, terms in team.charter.tokens.items() if id not in skipped)
    return [terms for terms in others if not (terms.is_shared or machine.store.get(_mark_of(terms)))]


def _mark_of(terms: Terms) -> str:
    return f"used token {terms.id}"
