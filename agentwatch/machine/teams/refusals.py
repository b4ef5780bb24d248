"""Why a machine cannot use a team, as an error with its next step."""

from agentwatch import errors
from agentwatch.times import rfc3339
from agentwatch.wire.http import seats
from agentwatch.wire.teams.team import Team


def of(team: Team, now: int) -> errors.AgentwatchError | None:
    """None if the machine has its seat."""
    name, token, state = team.name, f"The token {team.joining.token.id} of the team {team.name}", team.own_state(now)
    if state == seats.SEATED and team.charter:
        return None
    if state == seats.EXPIRED:
        when = f" at {rfc3339(team.terms.expires_at)}" if team.terms else ""
        return errors.TokenEnded(f"{token} expired{when}.")
    if state == seats.ENDED:
        return errors.TokenEnded(f"{token} was revoked.")
    if state == seats.SUSPENDED:
        return errors.TokenEnded(f"{token} is suspended.", "Ask the operator, or ask the team's owner for a new one.")
    if state == seats.LEFT:
        return errors.UnknownTeam(
            f"This machine has left {name}.", "To join again: agentwatch team join --token-file FILE"
        )
    if state in (seats.REMOVED, seats.NAME_TAKEN):
        return errors.UnknownTeam(f"The operator has removed the team {name}.", "Ask the operator.")
    if state == seats.OTHER_KEY:
        return errors.BadToken(f"{token} is for another key of this machine.", errors.TokenEnded.hint)
    if state in (seats.FULL, seats.IDLE):
        return errors.TeamFull(f"All seats of {name} are taken.", errors.TeamFull.hint.replace("NAME", name))
    if state == seats.TOO_MANY_JOINS:
        hint = "Try again in a minute. The operator can raise it: agentwatch provisioner limits joins_per_minute=N"
        return errors.RateLimited(f"{name} is past its limit of joins in one minute.", hint)
    return errors.BadToken(
        f"The provisioner has no charter of {name} that is new enough for the token {team.joining.token.id}.",
        "After a restore, a command on the team's owner repairs that. The operator may have to allow the team again.",
    )


def require_seat(team: Team, now: int) -> None:
    if error := of(team, now):
        raise error
