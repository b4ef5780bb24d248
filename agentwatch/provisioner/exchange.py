"""The provisioner's half of an exchange: `take` what the machine brings, then `answer` with its box."""

from typing import NamedTuple

from sqlalchemy import Connection

from agentwatch.provisioner import boxes, machines, presence, rings
from agentwatch.provisioner.posts import Desk
from agentwatch.provisioner.tables import unread
from agentwatch.wire.exchange import Ask, Reply, Verdict
from agentwatch.wire.keys import PublicKeys


class Taken(NamedTuple):
    verdicts: tuple[Verdict, ...] = ()
    touched: frozenset[str] = frozenset()  # Boxes with new entries.


def needs_writing(db: Connection, keys: PublicKeys, ask: Ask, now: int) -> bool:
    """Also turns unknown keys away before they reach the writer."""
    box = machines.box_of(db, keys)
    return bool(ask.posts) or presence.news(db, box.machine, ask, now) is not None


def take(db: Connection, keys: PublicKeys, ask: Ask, now: int) -> Taken:
    box = machines.box_of(db, keys)
    if news := presence.news(db, box.machine, ask, now):
        presence.record(db, box.machine, news, ask.version, now)
        rings.settle(db, now, unread.c.machine == box.machine, unread.c.agent.in_(news.retired))
    if not boxes.knows(db, box, ask.cursor):
        return Taken()  # These posts would overtake earlier ones that this database has lost.
    desk = Desk(db, box, now)
    verdicts = tuple(desk.take(post) for post in ask.posts)
    return Taken(verdicts, frozenset(desk.touched))


def answer(db: Connection, keys: PublicKeys, ask: Ask, taken: Taken, now: int) -> Reply:
    box = machines.box_of(db, keys)
    # If there are verdicts, the cursor was known a moment ago, even if these very posts or the sweep have
    # since replaced its tag.
    rewound = not taken.verdicts and not boxes.knows(db, box, ask.cursor)
    entries, more = boxes.page(db, box, None if rewound else ask.cursor, now)
    wakes = {id: wake for id in ask.wakes_of if (wake := rings.wake(db, box.fingerprint, id, now))}
    return Reply(taken.verdicts, entries, more, rewound, machines.keys_of(db, ask.keys_of), wakes)
