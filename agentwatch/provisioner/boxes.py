"""Boxes: for each key, a numbered log of entries that stay for the whole hold, pulled or not."""

import secrets
from bisect import bisect_left
from collections import Counter
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, delete, insert, select, tuple_, update

from agentwatch import limits
from agentwatch.limits import Quotas
from agentwatch.provisioner.storage.database import Record
from agentwatch.provisioner.storage.tables import boxes, entries, shares, unread
from agentwatch.wire.exchange import Bounce, Cursor, Entry
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.reasons import Reason

_SWEEP_ROWS = 2000  # Keeps the sweep from holding up the writer.


class Content(NamedTuple):
    item_id: str
    keep_until: int
    item: bytes | None = None
    digest: str | None = None
    link: str | None = None
    bounce: str | None = None
    attached: int = 0


class Slot:
    """One sender's way into one box, for one transaction, whose scope has the box's machine.

    So no other writer gives out numbers meanwhile, and they commit in order. The totals are written by `close`.
    """

    def __init__(self, db: Connection, box: Record, sender: str) -> None:
        self._db, self.box, self._sender = db, box, sender
        self._share = db.execute(select(shares).filter_by(box=box.fingerprint, sender=sender)).first()
        self._last = Cursor(box.last_number, box.last_tag)
        self.added = Counter[str]()  # Entries and bytes.

    def lack_of_room(self, size: int, quotas: Quotas) -> Reason | None:
        whose = "own_" if self.box.fingerprint == self._sender else ""
        for measure, wanted, limit in (("entries", 1, quotas.box_entries), ("bytes", size, quotas.box_bytes)):
            more = self.added[measure] + wanted
            if getattr(self.box, measure) + more > limit or 2 * (getattr(self._share, measure, 0) + more) > limit:
                return Reason(f"{whose}box_{measure}", limit)
        return None

    def append(self, content: Content) -> int:
        """Add an entry and return its number."""
        self._last, size = Cursor(self._last.number + 1, secrets.token_hex(8)), len(content.item or b"")
        place = {"box": self.box.fingerprint, "sender": self._sender, "size": size} | self._last._asdict()
        self._db.execute(insert(entries), place | content._asdict())
        self.added.update(entries=1, bytes=size + content.attached)
        return self._last.number

    def close(self) -> None:
        if self.added:
            box, last = self.box.fingerprint, {"last_number": self._last.number, "last_tag": self._last.tag}
            self._db.execute(update(boxes).filter_by(fingerprint=box).values(**last))
            count(self._db, box, self._sender, self.added["entries"], self.added["bytes"])


def create(db: Connection, machine: str, keys: PublicKeys) -> None:
    empty = {"last_number": 0, "entries": 0, "bytes": 0}
    db.execute(insert(boxes).values(fingerprint=keys.fingerprint, machine=machine, public_keys=str(keys), **empty))


def find(db: Connection, fingerprint: str) -> Record | None:
    return db.execute(select(boxes).where(boxes.c.fingerprint == fingerprint)).first()


def posted(db: Connection, sender: str, item_id: str, now: int) -> Record | None:
    """The entry of a post in its sender's own box."""
    query = select(entries.c.digest).where(
        entries.c.box == sender, entries.c.sender == sender, entries.c.item_id == item_id, entries.c.keep_until > now
    )
    return db.execute(query).first()


def knows(db: Connection, box: Record, cursor: Cursor | None) -> bool:
    """The newest tag outlives its entry, so a machine that was idle for a week need not read again."""
    if cursor is None or cursor == (box.last_number, box.last_tag):
        return True
    tag = db.scalar(select(entries.c.tag).where(entries.c.box == box.fingerprint, entries.c.number == cursor.number))
    return bool(tag == cursor.tag)


def has_news(db: Connection, box: Record, cursor: Cursor | None) -> bool:
    """Whether an exchange would move the cursor."""
    later = db.scalar(select(entries.c.number).where(*_after(box, cursor)).limit(1))
    return later is not None or not knows(db, box, cursor)


def page(db: Connection, box: Record, cursor: Cursor | None, now: int) -> tuple[tuple[Entry, ...], bool]:
    """One batch of the entries after the cursor, and whether more follow."""
    # The sizes come first, on their own: PostgreSQL's driver would load every item that the query could return.
    sizes = select(entries.c.size).where(*_after(box, cursor)).order_by(entries.c.number)
    totals = list(accumulate(db.scalars(sizes.limit(limits.BATCH_ITEMS + 1))))
    if not totals:
        return (), False
    fitting = min(bisect_left(totals, limits.BATCH_BYTES) + 1, limits.BATCH_ITEMS)
    is_unread = and_(unread.c.machine == box.machine, unread.c.number == entries.c.number)
    query = (
        select(entries, unread.c.id.label("unread"))
        .outerjoin_from(entries, unread, is_unread)
        .where(*_after(box, cursor))
        .order_by(entries.c.number)
        .limit(fitting)
    )
    return tuple(_entry(row, now) for row in db.execute(query)), len(totals) > fitting


def sweep(db: Connection, now: int) -> bool:
    """Delete some expired entries. Return whether more may be left."""
    charged = (entries.c.size + entries.c.attached).label("size")
    query = select(entries.c.box, entries.c.number, entries.c.sender, charged).where(entries.c.keep_until <= now)
    rows = db.execute(query.limit(_SWEEP_ROWS)).all()
    counts: Counter[tuple[str, str]] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    for row in rows:
        counts[row.box, row.sender] += 1
        sizes[row.box, row.sender] += row.size
        db.execute(delete(entries).where(tuple_(entries.c.box, entries.c.number) == (row.box, row.number)))
    for share, number in counts.items():
        count(db, *share, -number, -sizes[share])
    return len(rows) == _SWEEP_ROWS


def count(db: Connection, box: str, sender: str, number: int, size: int) -> None:
    """Add to what a box holds, and to that sender's share of it."""
    whole = update(boxes).where(boxes.c.fingerprint == box)
    db.execute(whole.values(entries=boxes.c.entries + number, bytes=boxes.c.bytes + size))
    share = update(shares).where(shares.c.box == box, shares.c.sender == sender)
    if not db.execute(share.values(entries=shares.c.entries + number, bytes=shares.c.bytes + size)).rowcount:
        db.execute(insert(shares).values(box=box, sender=sender, entries=number, bytes=size))


def end(db: Connection, fingerprint: str, why: str) -> None:
    db.execute(delete(entries).where(entries.c.box == fingerprint))
    db.execute(delete(shares).where(shares.c.box == fingerprint))
    db.execute(update(boxes).where(boxes.c.fingerprint == fingerprint).values(ended=why, entries=0, bytes=0))


def _after(box: Record, cursor: Cursor | None) -> tuple[ColumnElement[bool], ...]:
    return entries.c.box == box.fingerprint, entries.c.number > (cursor.number if cursor else 0)


def _entry(row: Record, now: int) -> Entry:
    cursor = Cursor(row.number, row.tag)
    if row.keep_until <= now:
        return Entry(cursor)  # Expired and not yet swept: it only moves the cursor.
    if row.bounce:
        return Entry(cursor, bounce=Bounce(row.item_id, Reason(row.bounce)))
    return Entry(cursor, row.item, unread=row.unread is not None)
