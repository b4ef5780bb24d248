"""What this machine shows a team of its agents."""

from agentwatch.machine.machine import Machine
from agentwatch.wire.agent_lists import Descriptions
from agentwatch.wire.encoding import base32, to_json
from agentwatch.wire.http.seats import Profile
from agentwatch.wire.ids import ID_LENGTH
from agentwatch.wire.names import Address
from agentwatch.wire.teams import descriptions
from agentwatch.wire.teams.team import Team


def digest(machine: Machine, team: Team) -> str | None:
    """It changes with the profile and with the team's mail key. None for an empty profile."""
    sessions, described = _sessions(machine, team), _described(machine, team)
    if team.charter is None or (sessions is None and not described):
        return None
    content = to_json(
        {"key": str(team.charter.mail_keys), "sessions": sessions, "described": sorted(described.items())}
    )
    return base32(machine.keys.derive("profile", content), ID_LENGTH)


def is_due(machine: Machine, team: Team, at_provisioner: Profile) -> bool:
    knows_its_agents = not (machine.is_tunnel and machine.is_diskless)
    return knows_its_agents and team.may_be_sealed_to and digest(machine, team) != at_provisioner.digest


def of(machine: Machine, team: Team) -> Profile:
    if team.charter is None or not team.may_be_sealed_to:
        return Profile(only_agents=_sessions(machine, team))
    sealed = tuple(
        descriptions.sealed(Address(machine.name, agent), each, machine.keys, team.charter)
        for agent, each in _described(machine, team).items()
    )
    return Profile(digest(machine, team), sealed, _sessions(machine, team))


def learn(machine: Machine, stored: Profile) -> None:
    """Take in what other runs of this machine have said of its agents."""
    for item in stored.descriptions:
        if found := descriptions.opened(item, machine.keys.public, [machine.keys]):
            machine.agents.learn(*found)


def _sessions(machine: Machine, team: Team) -> tuple[str, ...] | None:
    return (
        tuple(sorted(name for name, user in machine.users.items() if user == team.user)) if machine.is_tunnel else None
    )


def _described(machine: Machine, team: Team) -> Descriptions:
    return {name: each for name, each in machine.agents.described.items() if machine.users.get(name) == team.user}
