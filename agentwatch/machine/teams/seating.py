"""Keeping the machine's seats: taking in what an exchange says of them, and putting right what is wrong.

A seat that idled away, a provisioner that was restored and a new description all end in the same request.
"""

from collections.abc import Mapping, Sequence

from agentwatch import errors, limits
from agentwatch.machine.machine import Machine
from agentwatch.machine.net.client import Client
from agentwatch.machine.store import messages, status
from agentwatch.machine.teams import profiles, refusals, unused_tokens
from agentwatch.wire.http import seats
from agentwatch.wire.http.seats import Known, SeatRequest, Standing
from agentwatch.wire.items import Party
from agentwatch.wire.keys import SecretKeys
from agentwatch.wire.names import Address
from agentwatch.wire.reasons import TOKEN_ENDED, Reason
from agentwatch.wire.teams.memberships import Membership
from agentwatch.wire.teams.team import Joining, Team


def known(machine: Machine) -> tuple[Known, ...]:
    return tuple(_known(team)._replace(profile=profiles.digest(machine, team)) for team in machine.teams)


def take(machine: Machine, standings: Sequence[Standing]) -> list[str]:
    """Apply an exchange's standings, in the caller's transaction. Return the faults of those that cannot be true."""
    faults, given = [], {standing.root for standing in standings}
    for team in machine.teams:
        if team.root not in given and team.state == seats.SEATED:
            machine.teams.put(team._replace(state=seats.UNKNOWN))
    for standing in standings:
        try:
            _take(machine, standing)
        except (errors.Malformed, errors.BadToken) as fault:
            faults.append(fault.message)
    return faults


def keep_up(machine: Machine, client: Client, standings: Mapping[str, Standing]) -> bool:
    """Ask for whatever the last exchange showed to be missing. Return whether posts may go now that could not."""
    has_mended = False
    for team in machine.teams:
        standing = standings.get(team.root, Standing(team.root, seats.UNKNOWN))
        if _is_due(machine, team, standing):
            after = renew(machine, client, team, standing)
            was_wrong = team.state != seats.SEATED or standing.version < team.version
            has_mended |= was_wrong and after.state == seats.SEATED
    return has_mended


def join_again(machine: Machine, client: Client) -> bool:
    """For a key that the provisioner does not know. Return False if no shared token made the machine."""
    if (team := machine.teams.origin(machine.name)) is None:
        return False
    if not team.left_at:
        team = renew(machine, client, team, Standing(team.root, seats.UNKNOWN))
    if error := refusals.of(team, machine.clock()):
        if isinstance(error, errors.TokenEnded):
            with machine.transaction():
                for mail in messages.queued(machine.store):
                    status.fail(machine.store, mail.id, Reason(TOKEN_ENDED), machine.clock())
        raise error
    return True


def renew(machine: Machine, client: Client, team: Team, last: Standing) -> Team:
    """Ask for the seat, and store the outcome. `last` is what the provisioner is known to have."""
    is_profile_due = not last.since or profiles.is_due(machine, team, last.profile)
    request = request_of(team, machine.name, machine.keys)._replace(
        profile=profiles.of(machine, team) if is_profile_due and not team.left_at else None, leaves=bool(team.left_at)
    )
    team = ask(client, team, request)
    with machine.transaction():
        machine.teams.put(team)
    return team


def request_of(team: Team, name: str, keys: SecretKeys) -> SeatRequest:
    membership = Membership.sign(team.joining.token, Party(Address(name), keys.public), team.joining.since)
    return SeatRequest(_known(team), membership.signed, team.joining.sealed(keys))


def ask(client: Client, team: Team, request: SeatRequest) -> Team:
    """Make the request, and return the team as it then stands. A provisioner with a lower charter gets ours."""
    standing = client.seat(request)
    if team.charter and standing.version < team.version and standing.state not in (seats.REMOVED, seats.NAME_TAKEN):
        standing = client.seat(request._replace(charter=team.charter.signed))
    return believing(team, standing)


def believing(team: Team, standing: Standing) -> Team:
    try:
        return team.having_heard(standing)
    except errors.Malformed as fault:
        raise errors.Unreachable(
            f"What the provisioner says of {team.name} cannot be believed: {fault.message}.", "Tell the operator."
        ) from fault


def make_room(machine: Machine) -> None:
    """Before a further team is stored. If need be, forget the first of those that are over."""
    if len(machine.teams) >= limits.TEAMS:
        over = [team for team in machine.teams if team.own_state(machine.clock()) in seats.OVER]
        if not over:
            raise errors.TooLarge(f"A machine is in {limits.TEAMS} teams at most.", "Leave one of them first.")
        machine.teams.drop(over[-1])


def _known(team: Team) -> Known:
    return Known(team.root, team.version, team.joining.since)


def _take(machine: Machine, standing: Standing) -> None:
    team = machine.teams.get(standing.root)
    if standing.kept_token:  # This home has lost it, or another run has joined with a new one.
        joining = Joining.unseal(standing.kept_token, machine.keys)
        if team is None and len(machine.teams) < limits.TEAMS:
            team = Team(joining)
        elif team and joining.since > team.joining.since:
            team = team._replace(joining=joining, left_at=None)
    if team is None or team.root != standing.root:
        return
    team = team.having_heard(standing)
    if team.left_at or team.state == seats.LEFT:
        team = _having_left(machine, team)
    machine.teams.put(unused_tokens.settle(machine, team, standing.census) if standing.census else team)
    profiles.learn(machine, standing.profile)


def _having_left(machine: Machine, team: Team) -> Team:
    """Another run of a member may have left. An owner cannot have, unless the team is removed, so it joins again."""
    if not team.is_owned_by(machine.keys.public) or team.state == seats.REMOVED:
        return team._replace(left_at=team.left_at or machine.clock())
    later = team.joining._replace(since=team.joining.since + 1)  # Not now, when its token is too old to join with.
    return team._replace(joining=later, left_at=None, state=seats.UNKNOWN)


def _is_due(machine: Machine, team: Team, standing: Standing) -> bool:
    if standing.state == seats.REMOVED or team.state == seats.NAME_TAKEN:
        return False
    if standing.since and standing.version < team.version:
        return True
    if team.left_at:
        return bool(standing.since) and standing.state != seats.LEFT
    if team.own_state(machine.clock()) in (*seats.OVER, seats.SUSPENDED):
        return False
    return team.state != seats.SEATED or profiles.is_due(machine, team, standing.profile)
