"""Finding the team of a topic or a queue, and wording the provisioner's refusals."""

from agentwatch import errors
from agentwatch.machine.machine import Machine
from agentwatch.machine.store import stored_channels
from agentwatch.machine.store.stored_channels import Channel
from agentwatch.machine.teams import joining, pairing
from agentwatch.wire.http import channels, seats
from agentwatch.wire.http.channels import Kind
from agentwatch.wire.names import Address
from agentwatch.wire.reasons import NO_SEAT, UNKNOWN_CHANNEL, Reason
from agentwatch.wire.teams.team import Team


def team_of(machine: Machine, name: str, agent: str | None, permission: str | None = None) -> Team:
    """Raise unless the agent may use the team, as far as this machine knows."""
    team = joining.named(machine, name)
    if machine.is_tunnel and machine.users.get(agent or "") != team.user:
        hint = "Run this in one of that user's sessions."
        raise errors.NotPermitted(f"This machine is in {name} for the sessions of {team.user}.", hint)
    if error := pairing.why_it_may_not(team, permission, machine.clock()):
        raise error
    return team


def note_kind(machine: Machine, address: Address, kind: Kind | None) -> None:
    """Store what the provisioner says that an address is."""
    if (team := machine.teams.named(address.machine)) and team.state == seats.SEATED:
        stored_channels.put(machine.store, Channel(team.root, address, kind))


def unknown(address: Address, kind: Kind | None = None) -> errors.UnknownChannel:
    kinds = (kind,) if kind else ("queue", "topic")
    hint = f"To see those that it has: {'; '.join(f'agentwatch {each} list' for each in kinds)}"
    hint += f". To make one: agentwatch {kind} create {address}" if kind else ""
    return errors.UnknownChannel(f"{address.machine} has no {' or '.join(kinds)} named {address.agent}.", hint)


def no_seat(team: str) -> errors.TeamFull:
    return errors.TeamFull(f"This machine has no seat in {team} now.", "Try again; or run: agentwatch doctor")


def refusal(reason: Reason, address: Address, kind: Kind) -> errors.AgentwatchError:
    """The error for a request about a channel, as opposed to a post."""
    if reason.code == UNKNOWN_CHANNEL:
        return unknown(address, kind)
    if reason.code == channels.OTHER_KIND:
        return errors.NameTaken(
            f"{address} is a {'topic' if kind == 'queue' else 'queue'}, and no {kind}.",
            f"Use another name. To see the {kind}s: agentwatch {kind} list",
        )
    if reason.code == channels.TOO_MANY:
        return errors.TooLarge(
            f"{address.machine} has {reason.limit} topics and queues, which is the limit.", "Remove some."
        )
    if reason.code == NO_SEAT:
        return no_seat(address.machine)
    known, words = reason.error(address), reason.words(address)
    return type(known)(f"{words[0].upper()}{words[1:]}.", known.hint)
