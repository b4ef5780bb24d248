"""Topics. A post is stored once, and each follower reads it from the team's box with a cursor of its own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import Connection, Select, and_, delete, func, insert, select, update

from agentwatch import limits
from agentwatch.provisioner.channels import team_box
from agentwatch.provisioner.core import settings
from agentwatch.provisioner.mail import boxes
from agentwatch.provisioner.storage.rows import ChannelRow
from agentwatch.provisioner.storage.tables import entries, follows, members, mentions, topic_posts
from agentwatch.provisioner.teams import seats
from agentwatch.provisioner.webhooks import doorbell_state, ring_queue
from agentwatch.provisioner.webhooks.wake_forecast import WakeForecast
from agentwatch.wire.http.channels import ChannelAnswer, ChannelRequest
from agentwatch.wire.http.exchange import Cursor, Feed, FeedEntry
from agentwatch.wire.http.seats import SEATED
from agentwatch.wire.names import Address
from agentwatch.wire.routes import REMOVED, RINGING, Route


class Follower(NamedTuple):
    agent: Address
    box: str
    since: int
    rings: bool


def add_post(db: Connection, route: Route, number: int, at: int, expires_at: int, *, rings: bool) -> None:
    """Its rings are only marked as owed. So its sender waits for none of them, and locks no follower's rows."""
    place = {"root": route.team, "topic": route.recipient.agent, "number": number}
    db.execute(insert(topic_posts).values(at=at, expires_at=expires_at, owes_rings=rings, **place))


def subject_of(follow: Route) -> str:
    """What a follow's entry mentions, so that the other follows of that agent and topic can be found."""
    return f"{follow.channel} {follow.sender.agent}"


def is_overtaken(db: Connection, follow: Route) -> bool:
    """Whether a later follow or unfollow is here already. The later one wins, as it does on the machine."""
    return any(each.expires_at > follow.expires_at for each in _mentioning(db, follow.sender_key, subject_of(follow)))


def set_follow(db: Connection, route: Route, number: int, at: int, now: int) -> None:
    """Apply a follow whose item has that number in its sender's box. Only the latest item is kept for ever."""
    assert route.channel is not None
    key = {"root": route.team, "topic": route.channel.agent} | route.sender._asdict()
    before = db.execute(delete(follows).filter_by(**key).returning(follows.c.since, follows.c.number)).first()
    if before:
        db.execute(update(entries).filter_by(box=route.sender_key, number=before.number).values(keep_until=now))
    if route.state != REMOVED:
        since = before.since if before else at
        db.execute(insert(follows).values(since=since, rings=route.state == RINGING, number=number, **key))


def followers(db: Connection, root: str, topic: str, now: int) -> list[Follower]:
    """Those that have their seats."""
    joined = seats.JOINED.join(follows, and_(follows.c.root == members.c.root, follows.c.machine == members.c.machine))
    query = select(follows.c.machine, follows.c.agent, members.c.box, follows.c.since, follows.c.rings).select_from(
        joined
    )
    rows = db.execute(
        query.where(follows.c.root == root, follows.c.topic == topic, seats.STATE == SEATED), {"now": now}
    )
    return [Follower(Address(machine, agent), *rest) for machine, agent, *rest in rows]


def follower_counts(db: Connection, root: str, now: int) -> dict[str, int]:
    """How many `followers` each topic has. One with no follow is left out."""
    seated = select(members.c.machine).select_from(seats.JOINED).where(members.c.root == root, seats.STATE == SEATED)
    # As a join, PostgreSQL may work the seats out again for each follow.
    counts = select(follows.c.topic, func.count().filter(follows.c.machine.in_(seated))).where(follows.c.root == root)
    return {topic: count for topic, count in db.execute(counts.group_by(follows.c.topic), {"now": now})}  # noqa: C416


def has_news(db: Connection, machine: str, feeds: Iterable[Feed], now: int) -> bool:
    return any(db.execute(query.limit(1)).first() for _, query in _unpulled(db, machine, feeds, now))


def feed(
    db: Connection, machine: str, feeds: Iterable[Feed], now: int, most_bytes: int
) -> tuple[tuple[FeedEntry, ...], bool]:
    """One batch of the posts that the machine's agents have yet to get, and whether more follow."""
    found: list[FeedEntry] = []
    for root, query in _unpulled(db, machine, feeds, now):
        readers, most = defaultdict(list), limits.BATCH_ITEMS + limits.AGENTS  # So a batch never ends inside a post.
        rows = db.execute(query.order_by(topic_posts.c.number).limit(most)).all()
        for number, agent in rows:
            readers[number].append(agent)
        for number in list(readers)[: -1 if len(rows) == most else None]:
            if most_bytes <= 0 or len(found) >= limits.BATCH_ITEMS:
                return tuple(found), True
            tag, item = db.execute(
                select(entries.c.tag, boxes.ITEM).filter_by(box=team_box.id_of(root), number=number)
            ).one()
            found.append(FeedEntry(root, Cursor(number, tag), item, tuple(readers[number])))
            most_bytes -= len(item)
        if len(rows) == most:
            return tuple(found), True
    return tuple(found), False


def read(db: Connection, topic: ChannelRow, request: ChannelRequest, now: int) -> ChannelAnswer:
    post = topic_posts.c
    which = [post.root == topic.root, post.topic == topic.name, post.expires_at > now, post.at >= (request.since or 0)]
    which += [post.number < request.before] if request.before else []
    newest = select(post.number).where(*which).order_by(post.number.desc())
    items, last, room = [], None, limits.FIRST_BATCH_BYTES
    for last in db.scalars(newest.limit(min(request.most or limits.ROWS, limits.BATCH_ITEMS))).all():
        items.append(item := team_box.item(db, topic.root, last) or b"")
        if (room := room - len(item)) <= 0:
            break
    total = db.execute(select(func.count()).select_from(topic_posts).where(*which)).scalar_one()
    return ChannelAnswer(posts=tuple(items), before=last, more=total - len(items))


def are_due(db: Connection, now: int) -> bool:
    return db.execute(select(topic_posts.c.number).filter_by(owes_rings=True).limit(1)).first() is not None


def run_due(db: Connection, now: int) -> set[str]:
    """Ring for one post, and return the boxes that have grown. The transaction's scope is everything."""
    post = db.execute(select(topic_posts).filter_by(owes_rings=True).order_by(topic_posts.c.number).limit(1)).first()
    if post is None:
        return set()
    db.execute(
        update(topic_posts).filter_by(root=post.root, topic=post.topic, number=post.number).values(owes_rings=False)
    )
    if post.expires_at <= now or (item := team_box.item(db, post.root, post.number)) is None:
        return set()
    route, forecast, touched = Route.of(item), WakeForecast(db, settings.quotas(db), now), set()
    for agent, box, since, rings in followers(db, post.root, post.topic, now):
        if not rings or since > post.at or agent == route.sender or _has_read(db, box, agent.agent, route.id):
            continue
        # Each thing that rings has an entry of its own, whose number tells which ring was for it.
        if number := boxes.append_own(db, box, boxes.Content(route.id, post.expires_at)):
            is_heard = forecast.is_heard(agent, str(route.sender), route.context.thread, None)
            ring_queue.add(
                db, route._replace(recipient=agent, recipient_key=box), number, post.expires_at, is_heard, now
            )
            doorbell_state.plan(db, agent, now)
            touched.add(box)
    return touched


def forget(db: Connection, topic: ChannelRow, now: int) -> None:
    """Its posts. Follows stay, as they do on the followers' machines, and hold for a later topic of that name."""
    key = {"root": topic.root, "topic": topic.name}
    for number in db.scalars(delete(topic_posts).filter_by(**key).returning(topic_posts.c.number)).all():
        team_box.let_go(db, topic.root, number, now)


def sweep(db: Connection, now: int) -> None:
    db.execute(delete(topic_posts).where(topic_posts.c.expires_at <= now))


def _unpulled(db: Connection, machine: str, feeds: Iterable[Feed], now: int) -> Iterator[tuple[str, Select[int, str]]]:
    """For each team, the query for the number of each post after the cursor, with each agent that it is for."""
    seated = seats.of_machine(db, machine, now) if feeds else {}
    for root, cursor in feeds:
        if root in seated and seated[root].state == SEATED and (box := boxes.find(db, team_box.id_of(root))):
            after = cursor.number if cursor and boxes.knows(db, box, cursor) else 0
            post = topic_posts.c
            is_followed = and_(post.root == follows.c.root, post.topic == follows.c.topic, post.at >= follows.c.since)
            query = select(post.number, follows.c.agent).join_from(follows, topic_posts, is_followed)
            yield (
                root,
                query.where(
                    follows.c.machine == machine, follows.c.root == root, post.number > after, post.expires_at > now
                ),
            )


def _has_read(db: Connection, box: str, agent: str, id: str) -> bool:
    """A follower that is waiting may have read the post before its ring is added."""
    return any(mark.sender.agent == agent for mark in _mentioning(db, box, id))


def _mentioning(db: Connection, box: str, id: str) -> list[Route]:
    """The machine's own items in its box that are about something."""
    naming = select(mentions.c.number).filter_by(box=box, id=id)
    items = db.scalars(
        select(boxes.ITEM).where(entries.c.box == box, entries.c.sender == box, entries.c.number.in_(naming))
    )
    return [Route.of(item) for item in items]
