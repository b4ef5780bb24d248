"""The provisioner's half of an exchange: `take` what the machine brings, then `answer` with its box."""

from contextlib import suppress

from sqlalchemy import Connection

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.provisioner import boxes, machines, posts, presence, rings, settings
from agentwatch.provisioner.outlook import Outlook
from agentwatch.provisioner.posts import Taken
from agentwatch.provisioner.storage.tables import unread
from agentwatch.wire.exchange import Ask, Reply
from agentwatch.wire.guards import LoopLimits
from agentwatch.wire.keys import PublicKeys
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
            rings.settle(db, now, unread.c.machine == box.machine, unread.c.agent.in_(news.retired))
    if not boxes.knows(db, box, ask.cursor):
        return Taken()  # These posts would overtake earlier ones that this database has lost.
    if ask.cursor and (news or ask.cursor.number >= box.pulled + limits.PULL_LAG):
        boxes.note_pulled(db, box, ask.cursor.number)
    return posts.take(db, box, ask.posts, now)


def is_answer_brief(db: Connection, keys: PublicKeys, ask: Ask) -> bool:
    """Whether `answer` can run in the transaction of `take`: it reads little, and nothing outside that one's scope."""
    behind = machines.box_of(db, keys).last_number - (ask.cursor.number if ask.cursor else 0)
    return 0 <= behind <= _FEW_ENTRIES and not ask.wakes_of


def answer(db: Connection, keys: PublicKeys, ask: Ask, taken: Taken, now: int) -> Reply:
    box = machines.box_of(db, keys)
    # If there are verdicts, the cursor was known a moment ago, even if these very posts or the sweep have
    # since replaced its tag.
    rewound = not taken.verdicts and not boxes.knows(db, box, ask.cursor)
    entries, more = boxes.page(db, box, None if rewound else ask.cursor, now)
    outlook = Outlook(db, quotas := settings.quotas(db), now)
    wakes = outlook.of_ids(box.fingerprint, ask.wakes_of)
    doorbells = outlook.of_doorbells(box.machine) if ask.wants_doorbells else {}
    moved_to = settings.url(db) if ask.address in settings.former_urls(db) else None
    keys_of, loop_limits = machines.keys_of(db, ask.keys_of), LoopLimits.of(quotas)
    return Reply(taken.verdicts, entries, more, rewound, keys_of, wakes, moved_to, loop_limits, doorbells)
