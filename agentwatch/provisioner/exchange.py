"""The provisioner's half of an exchange: `take` what the machine brings, then `answer` with its box."""

from contextlib import suppress

from sqlalchemy import Connection

from agentwatch.errors import Malformed
from agentwatch.provisioner import boxes, machines, posts, presence, rings, settings
from agentwatch.provisioner.posts import Taken
from agentwatch.provisioner.storage.tables import unread
from agentwatch.wire.exchange import Ask, Reply
from agentwatch.wire.guards import LoopLimits
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.routes import Route


def scope(db: Connection, keys: PublicKeys, ask: Ask, now: int) -> set[str]:
    """The machines whose rows `take` may change; none if it has nothing to do.

    This also turns unknown keys away before they reach the writer.
    """
    box = machines.box_of(db, keys)
    if not ask.posts and presence.news(db, box.machine, ask, now) is None:
        return set()
    names = {box.machine}
    for post in ask.posts:
        with suppress(Malformed):
            names.add(Route.of(post.item).recipient.machine)
    return names


def take(db: Connection, keys: PublicKeys, ask: Ask, now: int) -> Taken:
    box = machines.box_of(db, keys)
    if news := presence.news(db, box.machine, ask, now):
        presence.record(db, box.machine, news, ask, now)
        rings.settle(db, now, unread.c.machine == box.machine, unread.c.agent.in_(news.retired))
    if not boxes.knows(db, box, ask.cursor):
        return Taken()  # These posts would overtake earlier ones that this database has lost.
    return posts.take(db, box, ask.posts, now)


def answer(db: Connection, keys: PublicKeys, ask: Ask, taken: Taken, now: int) -> Reply:
    box = machines.box_of(db, keys)
    # If there are verdicts, the cursor was known a moment ago, even if these very posts or the sweep have
    # since replaced its tag.
    rewound = not taken.verdicts and not boxes.knows(db, box, ask.cursor)
    entries, more = boxes.page(db, box, None if rewound else ask.cursor, now)
    wakes = rings.wakes(db, box.fingerprint, ask.wakes_of, now)
    moved_to = settings.url(db) if ask.address in settings.former_urls(db) else None
    keys_of, loop_limits = machines.keys_of(db, ask.keys_of), LoopLimits.of(settings.quotas(db))
    doorbells = rings.doorbells_of(db, box.machine, now) if ask.wants_doorbells else {}
    return Reply(taken.verdicts, entries, more, rewound, keys_of, wakes, moved_to, loop_limits, doorbells)
