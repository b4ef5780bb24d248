"""Creating, listing and removing topics and queues, and following and reading a topic."""

from functools import partial
from typing import NamedTuple

from agentwatch import errors, limits
from agentwatch.machine.channels import access, filing
from agentwatch.machine.channels.opening import Opener
from agentwatch.machine.items import entries, intake
from agentwatch.machine.machine import Machine
from agentwatch.machine.operations import reports
from agentwatch.machine.store import messages, outbox, stored_channels
from agentwatch.machine.store.messages import Message, Page
from agentwatch.machine.store.stored_channels import Channel
from agentwatch.machine.visit import Visit
from agentwatch.times import LAST_TIME
from agentwatch.wire import routes
from agentwatch.wire.http import channels, seats
from agentwatch.wire.http.channels import ChannelAnswer, ChannelRequest, Kind, Summary
from agentwatch.wire.items import Draft
from agentwatch.wire.names import Address
from agentwatch.wire.reasons import NOT_PERMITTED, Reason
from agentwatch.wire.teams.team import Team
from agentwatch.wire.teams.tokens import POST, SEND


class Listed(NamedTuple):
    channel: Channel
    summary: Summary


def create(
    visit: Visit, address: Address, kind: Kind, lease: int | None = None, attempts: int | None = None
) -> Summary:
    """Safe to repeat. For a queue that exists, the team's owner changes what is given."""
    with visit.open(reads_no_mail=True) as machine:
        team = _pull(visit, machine, address, SEND if kind == "queue" else POST)
        request = ChannelRequest(team.name, team.root, channels.CREATE, kind, address.agent, lease, attempts)
        return _change(
            visit, machine, request, f"{address} exists with other settings, and only its team's owner changes them."
        )


def remove(visit: Visit, address: Address, kind: Kind) -> Summary:
    """Return what it had."""
    with visit.open(reads_no_mail=True) as machine:
        team = _pull(visit, machine, address)
        request = ChannelRequest(team.name, team.root, channels.REMOVE, kind, address.agent)
        return _change(visit, machine, request, f"Only the owner of {team.name} removes a {kind}.")


def every(visit: Visit, machine: Machine, kind: Kind) -> list[Listed]:
    visit.sync(machine)
    visit.require_provisioner()
    user, found = machine.users.get(visit.named_agent or ""), []
    for team in sorted(machine.teams, key=lambda team: team.name):
        if team.own_state(machine.clock()) == seats.SEATED and user in (None, team.user):
            answer = _ask(visit, machine, ChannelRequest(team.name, team.root, channels.LIST, kind))
            found += [Listed(Channel(team.root, Address(team.name, each.name), kind), each) for each in answer.channels]
    return found


def follow(visit: Visit, topic: Address, state: str | None) -> errors.NotSent | None:
    """Follow a topic, or with the state `removed` stop that. Return the error to raise if it could only be queued."""
    with visit.open() as machine:
        visit.sync(machine)
        team = access.team_of(machine, topic.machine, visit.agent)
        channel = Channel(team.root, topic)
        if state == routes.REMOVED and stored_channels.latest_follow(machine.store, channel.id, visit.agent) is None:
            raise errors.UnknownChannel(
                f"{visit.agent} does not follow {topic}.", "agentwatch topic list shows what it follows."
            )
        if state != routes.REMOVED:
            _require_topic(visit, machine, channel)
        with machine.transaction():
            id = post_follow(machine, channel, visit.agent, state)
        visit.sync(machine)
        if reason := reports.take_refusal(visit, id):
            raise access.refusal(reason, topic, "topic")
        is_queued = outbox.has_never_left(machine.store, id)
    return reports.queued(visit, "The provisioner has not been told yet", None) if is_queued else None


def post_follow(machine: Machine, topic: Channel, agent: str, state: str | None) -> str:
    """In the caller's transaction. The later follow wins, so it is dated after the one before."""
    before = stored_channels.latest_follow(machine.store, topic.id, agent)
    draft = Draft(routes.FOLLOW, machine.party(), agent, state=state, team=topic.root, channel=topic.address)
    return intake.post(machine, draft._replace(not_before=before.at + 1 if before else 0)).route.id


def read(visit: Visit, machine: Machine, topic: Address, since: int | None, limit: int) -> Page:
    """The newest posts, oldest first. Those that the agent lacks are stored as copies, so that their ids work."""
    team = _pull(visit, machine, topic)
    opener, link, found = Opener(machine, team), Channel(team.root, topic).id, list[Message]()

    def keep(sealed: bytes) -> None:
        item = opener.open(sealed, routes.POST)
        if item.route.link != link:
            raise errors.Malformed("the post is in another topic")
        filing.keep_post(machine, item, visit.agent, as_a_copy=True)
        found.extend(filter(None, [messages.one(machine.store, item.route.id, visit.agent)]))

    request, fetched = ChannelRequest(team.name, team.root, channels.READ, "topic", topic.agent, since=since), 0
    while True:
        answer = _ask(visit, machine, request._replace(most=min(limit - fetched, limits.BATCH_ITEMS)))
        with machine.transaction():
            visit.findings.set_aside += filter(
                None, (entries.fault_of(machine, partial(keep, each)) for each in answer.posts)
            )
        request, fetched = request._replace(before=answer.before), fetched + len(answer.posts)
        if not (answer.more and answer.posts and fetched < limit):
            return Page(list(dict.fromkeys(reversed(found))), answer.more)


def _require_topic(visit: Visit, machine: Machine, channel: Channel) -> None:
    visit.require_provisioner("Nothing was changed.")
    address = channel.address
    _ask(
        visit,
        machine,
        ChannelRequest(address.machine, channel.root, channels.READ, "topic", address.agent, since=LAST_TIME),
    )


def _pull(visit: Visit, machine: Machine, address: Address, permission: str | None = None) -> Team:
    visit.sync(machine)
    team = access.team_of(machine, address.machine, visit.named_agent, permission)
    visit.require_provisioner()
    return team


def _change(visit: Visit, machine: Machine, request: ChannelRequest, if_not_permitted: str) -> Summary:
    address, answer = Address(request.team, request.name or ""), visit.connection.client(machine).channel(request)
    if answer.reason and answer.reason.code == NOT_PERMITTED:
        raise errors.NotPermitted(if_not_permitted)
    if answer.reason or not answer.channels:
        raise access.refusal(answer.reason or Reason("refused"), address, request.kind)
    with machine.transaction():
        access.note_kind(machine, address, request.kind if request.operation == channels.CREATE else None)
    return answer.channels[0]


def _ask(visit: Visit, machine: Machine, request: ChannelRequest) -> ChannelAnswer:
    answer = visit.connection.client(machine).channel(request)
    if answer.reason:
        raise access.refusal(answer.reason, Address(request.team, request.name or ""), request.kind)
    return answer
