"""Drafting a job or a post. It is sealed once, to the team's mail key."""

from typing import NamedTuple

from agentwatch import errors
from agentwatch.machine.channels import access
from agentwatch.machine.machine import Machine
from agentwatch.machine.store import stored_channels
from agentwatch.machine.store.stored_channels import Channel
from agentwatch.wire import routes
from agentwatch.wire.encoding import base32
from agentwatch.wire.ids import ID_LENGTH
from agentwatch.wire.items import Draft, Party
from agentwatch.wire.names import Address
from agentwatch.wire.routes import Work
from agentwatch.wire.teams.team import Team
from agentwatch.wire.teams.tokens import POST, SEND


class Target(NamedTuple):
    """A channel that this machine may write to. Like a link, it has an `id` and a `party`."""

    channel: Channel
    team: Team

    @property
    def id(self) -> str:
        return self.channel.id

    @property
    def is_queue(self) -> bool:
        return self.channel.kind == "queue"

    def party(self, agent: str = "") -> Party:
        assert self.team.charter is not None
        return Party(self.channel.address, self.team.charter.mail_keys)


def target(machine: Machine, to: Address, agent: str) -> Target | None:
    """None if the address is not in a team's name."""
    if (team := machine.teams.named(to.machine)) is None:
        return None
    access.team_of(machine, to.machine, agent)
    channel = stored_channels.get(machine.store, Channel(team.root, to).id)
    if channel is None or channel.kind is None:
        raise access.unknown(to)
    access.team_of(machine, to.machine, agent, SEND if channel.kind == "queue" else POST)
    require_sealable(team)
    return Target(channel, team)


def require_sealable(team: Team) -> None:
    if not team.may_be_sealed_to:
        raise errors.Unreachable(
            f"Not sent: a revoked token may have the mail key that this machine has for {team.name}.",
            "To see what mends that, run: agentwatch doctor",
        )


def for_the_channel(machine: Machine, to: Target, mail: Draft, work: Work) -> Draft:
    """Turn the draft of a mail into that of a job or a post."""
    return mail._replace(
        type=routes.JOB if to.is_queue else routes.POST,
        team=to.team.root,
        channel=to.channel.address,
        context=mail.context._replace(is_question=False),
        work=work,
        body={**mail.body, "member": to.team.credentials(machine.party())},
    )


def team_digest(to: Target, content: bytes) -> str:
    """A digest that every member computes alike, and that the provisioner cannot test a guess against."""
    assert to.team.charter is not None
    secret = to.team.charter.open_secret(to.team.joining.token.keys)
    return base32(secret.derive("job key", to.id.encode() + content), ID_LENGTH)
