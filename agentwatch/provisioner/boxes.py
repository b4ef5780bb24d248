"""Boxes: for each key, a numbered log of entries that stay for the whole hold, pulled or not."""

import secrets
from collections import Counter
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, delete, insert, select, tuple_, update

from agentwatch import limits
from agentwatch.limits import Quotas
from agentwatch.provisioner.database import Record
from agentwatch.provisioner.tables import boxes, entries, shares, unread
from agentwatch.wire.exchange import Bounce, Cursor, Entry
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.reasons import Reason

_SWEEP_ROWS = 2000  # Keeps the sweep from holding up the writer.


class Content(NamedTuple):
    sender: str
    item_id: str
    keep_until: int
    item: bytes | None = None
    digest: str | None = None
    link: str | None = None
    bounce: str | None = None


def create(db: Connection, machine: str, keys: PublicKeys) -> None:
    empty = {"last_number": 0, "entries": 0, "bytes": 0}
    db.execute(insert(boxes).values(fingerprint=keys.fingerprint, machine=machine, public_keys=str(keys), **empty))


def find(db: Connection, fingerprint: str) -> Record | None:
    return db.execute(select(boxes).where(boxes.c.fingerprint == fingerprint)).first()


def append(db: Connection, box: str, content: Content) -> int:
    """Add an entry and return its number. The update locks the box's row, so numbers commit in order."""
    tag, size = secrets.token_hex(8), len(content.item or b"")
    numbered = update(boxes).where(boxes.c.fingerprint == box).values(last_number=boxes.c.last_number + 1, last_tag=tag)
    number: int = db.execute(numbered.returning(boxes.c.last_number)).scalar_one()
    db.execute(insert(entries).values(box=box, number=number, tag=tag, size=size, **content._asdict()))
    _count(db, box, content.sender, 1, size)
    return number


def posted(db: Connection, sender: str, item_id: str, now: int) -> Record | None:
    """The entry of a post in its sender's own box."""
    query = select(entries.c.digest).where(
        entries.c.box == sender, entries.c.sender == sender, entries.c.item_id == item_id, entries.c.keep_until > now
    )
    return db.execute(query).first()


def lack_of_room(db: Connection, box: Record, sender: str, size: int, quotas: Quotas) -> Reason | None:
    share = db.execute(select(shares).where(shares.c.box == box.fingerprint, shares.c.sender == sender)).first()
    whose = "own_" if box.fingerprint == sender else ""
    for measure, added, limit in (("entries", 1, quotas.box_entries), ("bytes", size, quotas.box_bytes)):
        if getattr(box, measure) + added > limit or 2 * (getattr(share, measure, 0) + added) > limit:
            return Reason(f"{whose}box_{measure}", limit)
    return None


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
    is_unread = and_(unread.c.machine == box.machine, unread.c.number == entries.c.number)
    query = (
        select(entries, unread.c.id.label("unread"))
        .outerjoin_from(entries, unread, is_unread)
        .where(*_after(box, cursor))
        .order_by(entries.c.number)
        .limit(limits.BATCH_ITEMS + 1)
    )
    found: list[Entry] = []
    size = 0
    with db.execute(query) as rows:
        for row in rows:
            if len(found) == limits.BATCH_ITEMS or size >= limits.BATCH_BYTES:
                return tuple(found), True
            found.append(_entry(row, now))
            size += row.size
    return tuple(found), False


def sweep(db: Connection, now: int) -> bool:
    """Delete some expired entries. Return whether more may be left."""
    query = select(entries.c.box, entries.c.number, entries.c.sender, entries.c.size).where(entries.c.keep_until <= now)
    rows = db.execute(query.limit(_SWEEP_ROWS)).all()
    counts: Counter[tuple[str, str]] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    for row in rows:
        counts[row.box, row.sender] += 1
        sizes[row.box, row.sender] += row.size
        db.execute(delete(entries).where(tuple_(entries.c.box, entries.c.number) == (row.box, row.number)))
    for share, count in counts.items():
        _count(db, *share, -count, -sizes[share])
    return len(rows) == _SWEEP_ROWS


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


def _count(db: Connection, box: str, sender: str, count: int, size: int) -> None:
    whole = update(boxes).where(boxes.c.fingerprint == box)
    db.execute(whole.values(entries=boxes.c.entries + count, bytes=boxes.c.bytes + size))
    share = update(shares).where(shares.c.box == box, shares.c.sender == sender)
    if not db.execute(share.values(entries=shares.c.entries + count, bytes=shares.c.bytes + size)).rowcount:
        db.execute(insert(shares).values(box=box, sender=sender, entries=count, bytes=size))
