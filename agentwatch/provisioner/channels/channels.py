"""Creating, listing and removing a team's topics and queues."""

from sqlalchemy import Connection, delete, func, insert, select

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.provisioner.channels import jobs, queue_state, team_box, topics
from agentwatch.provisioner.core import audit
from agentwatch.provisioner.mail import boxes
from agentwatch.provisioner.storage import tables
from agentwatch.provisioner.storage.rows import BoxRow, ChannelRow, all_rows
from agentwatch.provisioner.storage.tables import channels
from agentwatch.provisioner.teams import seats
from agentwatch.wire.http import channels as wire
from agentwatch.wire.http.channels import ChannelAnswer, ChannelRequest, Kind, Summary
from agentwatch.wire.http.seats import SEATED
from agentwatch.wire.names import Address
from agentwatch.wire.reasons import NOT_PERMITTED, UNKNOWN_CHANNEL, Reason
from agentwatch.wire.teams.tokens import POST, SEND

PERMISSIONS = {"topic": POST, "queue": SEND}  # To write to one, and so to create one.


def answer(db: Connection, asker: BoxRow, request: ChannelRequest, now: int) -> ChannelAnswer:
    """Only `create` and `remove` write. Their transaction's scope has the team."""
    permission = PERMISSIONS[request.kind] if request.operation == wire.CREATE else None
    if lack := seats.lack(seats.of_machine(db, asker.machine, now).get(request.root), request.team, permission):
        return ChannelAnswer(lack)
    if request.operation == wire.LIST:
        return ChannelAnswer(channels=tuple(summaries(db, request.team, request.kind, now)))
    address = Address(request.team, request.name or "")
    channel = queue_state.find(db, address)
    if channel and channel.kind != request.kind:
        return ChannelAnswer(Reason(wire.OTHER_KIND))
    if request.operation == wire.CREATE:
        return _create(db, asker, request, channel, now)
    if channel is None:
        return ChannelAnswer(Reason(UNKNOWN_CHANNEL))
    if request.operation == wire.READ:
        return topics.read(db, channel, request, now)
    if request.operation != wire.REMOVE:
        raise Malformed("there is no such operation")
    if not _is_owner(db, asker, request.team):
        return ChannelAnswer(Reason(NOT_PERMITTED))
    before = summary(db, channel, now)
    remove(db, channel, now)
    audit.record(
        db,
        audit.team(channel.team, now),
        f"{channel.kind}.removed",
        asker.machine,
        f"lost the {channel.kind} {address}",
    )
    return ChannelAnswer(channels=(before,))


def kind_for(db: Connection, machine: str, address: Address, now: int) -> Kind | None:
    """What an address is, if it is a channel of a team in which the machine has a seat."""
    channel = queue_state.find(db, address)
    seat = channel and seats.of_machine(db, machine, now).get(channel.root)
    return channel.kind if channel and seat and seat.state == SEATED else None


def add(db: Connection, address: Address, root: str, kind: Kind) -> ChannelRow | None:
    """A new channel with the default settings. None if the team has as many as it may."""
    if (
        db.execute(select(func.count()).select_from(channels).filter_by(team=address.machine)).scalar_one()
        >= limits.CHANNELS
    ):
        return None
    budget = limits.QUEUE_RUNS, limits.QUEUE_RINGS_PER_HOUR
    channel = ChannelRow(*address, root, kind, limits.LEASE, limits.ATTEMPTS, *budget, expected="", taken_at=None)
    db.execute(insert(channels).values(channel._asdict()))
    return channel


def every(db: Connection, team: str | None = None, kind: Kind | None = None) -> list[ChannelRow]:
    which = {name: value for name, value in (("team", team), ("kind", kind)) if value}
    return all_rows(
        ChannelRow, db.execute(select(channels).filter_by(**which).order_by(channels.c.team, channels.c.name))
    )


def summaries(db: Connection, team: str, kind: Kind, now: int) -> list[Summary]:
    found = every(db, team, kind)
    if kind == "queue" or not found:
        return [summary(db, queue, now) for queue in found]
    followers = topics.follower_counts(db, found[0].root, now)
    return [Summary(topic.name, followers.get(topic.name, 0)) for topic in found]


def summary(db: Connection, channel: ChannelRow, now: int) -> Summary:
    if channel.kind == "topic":
        return Summary(channel.name, followers=len(topics.followers(db, channel.root, channel.name, now)))
    job = tables.jobs.c
    figures = select(job.state, func.count(), func.min(job.added_at)).where(
        job.root == channel.root, job.queue == channel.name
    )
    rows = db.execute(figures.where(job.state.in_(("waiting", "taken", "failed"))).group_by(job.state)).all()
    counts, oldest = {state: count for state, count, _ in rows}, {state: at for state, _, at in rows}
    waiting, taken, failed = (counts.get(state, 0) for state in ("waiting", "taken", "failed"))
    return Summary(channel.name, 0, channel.lease, channel.attempts, waiting, taken, failed, oldest.get("waiting", 0))


def remove(db: Connection, channel: ChannelRow, now: int) -> None:
    """A queue's open jobs are withdrawn, and their senders told."""
    jobs.withdraw(db, now, tables.jobs.c.root == channel.root, tables.jobs.c.queue == channel.name)
    topics.forget(db, channel, now)
    db.execute(delete(channels).filter_by(team=channel.team, name=channel.name))
    for table in (tables.doorbells, tables.rings):
        db.execute(delete(table).filter_by(machine=channel.team, agent=channel.name))


def remove_all(db: Connection, team: str, root: str, now: int) -> None:
    for channel in every(db, team):
        remove(db, channel, now)
    db.execute(delete(tables.follows).filter_by(root=root))
    boxes.erase(db, team_box.id_of(root))


def _create(
    db: Connection, asker: BoxRow, request: ChannelRequest, channel: ChannelRow | None, now: int
) -> ChannelAnswer:
    """Creating one that exists changes only what is given, and only the owner may do that."""
    address, is_new = Address(request.team, request.name or ""), channel is None
    if (channel := channel or add(db, address, request.root, request.kind)) is None:
        return ChannelAnswer(Reason(wire.TOO_MANY, limits.CHANNELS))
    wanted = channel._replace(
        lease=min(request.lease or channel.lease, limits.HOLD), attempts=request.attempts or channel.attempts
    )
    if wanted != channel:
        if not (is_new or _is_owner(db, asker, request.team)):
            return ChannelAnswer(Reason(NOT_PERMITTED))
        queue_state.change(db, channel, lease=wanted.lease, attempts=wanted.attempts)
    if is_new:
        detail = f"got the {channel.kind} {address} from {asker.machine}"
        audit.record(db, audit.team(channel.team, now), f"{channel.kind}.created", asker.machine, detail)
    return ChannelAnswer(channels=(summary(db, wanted, now),))


def _is_owner(db: Connection, asker: BoxRow, team: str) -> bool:
    return bool(db.scalar(select(tables.teams.c.owner).filter_by(name=team)) == asker.machine)
