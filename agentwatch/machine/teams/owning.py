"""What only a team's owner does: create it, and change its charter."""

from collections.abc import Callable

from agentwatch import errors, limits
from agentwatch.machine.machine import Machine
from agentwatch.machine.net.client import Client
from agentwatch.machine.teams import profiles, refusals, seating
from agentwatch.wire.http import seats
from agentwatch.wire.ids import complete
from agentwatch.wire.keys import SecretKeys
from agentwatch.wire.teams import amending
from agentwatch.wire.teams.charters import Charter, Terms
from agentwatch.wire.teams.team import Joining, Team
from agentwatch.wire.teams.tokens import Token, new_seed

_TRIES = 5  # An edit is made again each time that another run of the owner is quicker.


def create(machine: Machine, client: Client, name: str, user: str | None) -> Team:
    """Create a team that the operator has allowed, and join it. Pull first: an earlier try may have done so."""
    now, before = machine.clock(), machine.teams.named(name)
    if before and before.is_owned_by(machine.keys.public) and before.state == seats.SEATED:
        return before
    seating.make_room(machine)
    seed = new_seed()
    terms = Terms(SecretKeys.from_seed(seed).public, now + limits.TOKEN_USE, "owner")
    terms = terms._replace(machine=machine.name, machine_key=machine.fingerprint)
    charter = amending.first(name, machine.party(), terms)
    team = Team(Joining(_token(machine, charter, seed, terms), now, user), charter)
    request = seating.request_of(team, machine.name, machine.keys)
    standing = client.seat(request._replace(charter=charter.signed, profile=profiles.of(machine, team)))
    if standing.state == seats.NAME_TAKEN:
        raise errors.NameTaken(f"The team {name} exists, and this machine's key does not own it.", "Ask the operator.")
    if standing.state != seats.SEATED:
        hint = f"Ask the operator to run: agentwatch provisioner team allow {name} --owner {machine.name}"
        raise errors.NotReserved(f"The operator has not allowed {machine.name} a team named {name}.", hint)
    with machine.transaction():
        machine.teams.put(team := seating.believing(team, standing))
    return team


def require_owned(machine: Machine, team: Team) -> None:
    refusals.require_seat(team, machine.clock())
    if team.charter and not team.is_owned_by(machine.keys.public):
        raise errors.NotPermitted(f"Only {team.charter.owner} can change {team.name}.", "Run the command there.")


def add_token(machine: Machine, client: Client, team: Team, seed: bytes, terms: Terms) -> Token:
    charter = _amend(machine, client, team, lambda charter: None if terms.id in charter.tokens else terms)
    return _token(machine, charter, seed, terms)


def end_token(machine: Machine, team: Team, prefix: str) -> str:
    """Remember an ending, and return the token's id. `keep_up` puts it into the charter, now or in a later command."""
    id = complete(prefix, team.charter.tokens if team.charter else ())
    if id is None:
        raise errors.UnknownToken(
            f"{team.name} has no token {prefix}.", f"agentwatch team show {team.name} lists them."
        )
    if id == team.joining.token.id:
        hint = f"To end the team, the operator runs: agentwatch provisioner team remove {team.name}"
        raise errors.NotPermitted("That is the owner's own token.", hint)
    with machine.transaction():
        machine.teams.put(team._replace(endings={id: machine.clock()} | dict(team.endings)))
    return id


def keep_up(machine: Machine, client: Client) -> None:
    """Put into each of its charters the endings that it lacks, which makes a new mail key."""
    for team in machine.teams:
        may_amend = team.is_owned_by(machine.keys.public) and team.state == seats.SEATED
        if may_amend and not team.is_charter_withheld and team.missing_endings(machine.clock()):
            _amend(machine, client, team, lambda charter: None)


def _amend(machine: Machine, client: Client, team: Team, addition: Callable[[Charter], Terms | None]) -> Charter:
    """Return a charter that the provisioner has, with nothing more to add or to end."""
    for _ in range(_TRIES):
        refusals.require_seat(team, now := machine.clock())
        assert team.charter is not None
        if team.is_charter_withheld:
            break
        add, end = addition(team.charter), team.missing_endings(now)
        if not (add or end):
            return team.charter
        new = amending.amend(team.charter, machine.keys, now, add=add, end=end)
        request = seating.request_of(team, machine.name, machine.keys)
        standing = client.seat(request._replace(charter=new.signed, is_edit=True))
        team = seating.believing(team.with_charter(new.signed) if standing.version == new.version else team, standing)
        with machine.transaction():
            machine.teams.put(team)
    raise errors.Unreachable(
        f"The provisioner does not take a new charter of {team.name}, or withholds its latest.",
        "Try again, and if it stays so, tell the operator.",
    )


def _token(machine: Machine, charter: Charter, seed: bytes, terms: Terms) -> Token:
    provisioner = machine.settings.provisioner, machine.provisioner_id
    return Token(*provisioner, charter.team, charter.root, charter.number, seed, terms.machine)
