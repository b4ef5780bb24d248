"""The provisioner's half of an exchange: `take` what the machine brings, then `answer` with its box."""

from contextlib import suppress

from sqlalchemy import Connection

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.provisioner.core import settings
from agentwatch.provisioner.machines import machines, presence
from agentwatch.provisioner.mail import boxes, posts, room
from agentwatch.provisioner.mail.posts import Taken
from agentwatch.provisioner.storage.rows import BoxRow
from agentwatch.provisioner.storage.tables import unread
from agentwatch.provisioner.webhooks import ring_queue
from agentwatch.provisioner.webhooks.wake_forecast import WakeForecast
from agentwatch.wire.guards import LoopLimits
from agentwatch.wire.http.exchange import LATER, Ask, Checkup, Reply, Verdict
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.reasons import DISK_FULL, Reason
from agentwatch.wire.routes import Route

_FEW_ENTRIES = 8


def is_read_only(db: Connection, keys: PublicKeys, ask: Ask, now: int) -> bool:
    """Whether `take` would have nothing to do."""
    return not ask.posts and presence.news(db, machines.box_of(db, keys).machine, ask, now) is None


def scope(machine: str, ask: Ask) -> set[str]:
    """The machines whose rows `take` may change.

    A post is taken only from the sender that it names. So that one is in, even if a restore has outdated `machine`.
    """
    names = {machine}
    for post in ask.posts:
        with suppress(Malformed):
            route = Route.of(post.item)
            names |= {route.sender.machine, route.recipient.machine}
    return names


def take(db: Connection, keys: PublicKeys, ask: Ask, now: int) -> Taken:
    box = machines.box_of(db, keys)
    if news := presence.news(db, box.machine, ask, now):
        presence.record(db, box.machine, news, ask, now)
        if news.retired:
            ring_queue.settle(db, now, unread.c.machine == box.machine, unread.c.agent.in_(news.retired))
    if not _are_cursors_known(db, box, ask):
        return Taken()  # These posts would overtake earlier ones that this database has lost.
    if ask.cursor and (news or ask.cursor.number >= box.pulled + limits.PULL_LAG):
        boxes.note_pulled(db, box, ask.cursor.number)
    return posts.take(db, box, ask.posts, now)._replace(crowded_out=(*news.dropped, *news.left_out) if news else ())


def postpone(db: Connection, keys: PublicKeys, ask: Ask) -> Taken:
    """Replaces `take` while the disk is full: every post has to wait, but the machine can still pull."""
    is_known = _are_cursors_known(db, machines.box_of(db, keys), ask)
    return Taken((Verdict(LATER, Reason(DISK_FULL)),) * len(ask.posts) if is_known else ())


def is_answer_brief(db: Connection, keys: PublicKeys, ask: Ask) -> bool:
    """Whether `answer` can run in the transaction of `take`: it reads little, and nothing outside that one's scope."""
    behind = machines.box_of(db, keys).last_number - (ask.cursor.number if ask.cursor else 0)
    return 0 <= behind <= _FEW_ENTRIES and not ask.wakes_of


def answer(db: Connection, keys: PublicKeys, ask: Ask, taken: Taken, now: int) -> Reply:
    box = machines.box_of(db, keys)
    # If there are verdicts, the cursor was known a moment ago, even if these very posts or the sweep have
    # since replaced its tag.
    rewound = not taken.verdicts and not _are_cursors_known(db, box, ask)
    entries, more = boxes.page(db, box, None if rewound else ask.cursor, now, ask.page_bytes)
    forecast = WakeForecast(db, quotas := settings.quotas(db), now)
    reply = Reply(
        taken.verdicts,
        entries,
        more,
        rewound,
        keys=machines.keys_of(db, ask.keys_of),
        wakes=forecast.of_ids(box.fingerprint, ask.wakes_of),
        moved_to=settings.url(db) if ask.address in settings.former_urls(db) else None,
        loop_limits=LoopLimits.of(quotas),
        checkup=_checkup(db, box, forecast) if ask.wants_checkup else Checkup(),
        crowded_out=taken.crowded_out,
    )
    if not more:
        return reply
    ahead = boxes.ahead(db, box, entries[-1].cursor.number, ask.wanted, now, ask.page_bytes) if ask.wanted else ()
    return reply._replace(tip=boxes.tip(box), ahead=ahead)


def _are_cursors_known(db: Connection, box: BoxRow, ask: Ask) -> bool:
    return boxes.knows(db, box, ask.cursor) and boxes.knows(db, box, ask.tip)


def _checkup(db: Connection, box: BoxRow, forecast: WakeForecast) -> Checkup:
    crowding = tuple(each for _, each in room.crowded(db, box.machine))
    return Checkup(forecast.of_doorbells(box.machine), machines.ended_peers(db, box.fingerprint), crowding)
