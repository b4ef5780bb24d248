"""Boxes: for each key, a numbered log of entries that stay for the whole hold, pulled or not.

Receipts and bounces stay for the long hold, unless the machine pulls them sooner.
"""

import secrets
from bisect import bisect_left
from collections import Counter
from contextlib import closing
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, null, select, tuple_, update

from agentwatch import limits
from agentwatch.limits import Quotas
from agentwatch.provisioner import settings
from agentwatch.provisioner.storage.database import Record
from agentwatch.provisioner.storage.prepared import Prepared, given, matching
from agentwatch.provisioner.storage.tables import boxes, entries, shares, unread
from agentwatch.wire.exchange import Bounce, Cursor, Entry
from agentwatch.wire.items import long_hold_end
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.names import NOTICES
from agentwatch.wire.reasons import Reason

_SWEEP_ROWS = 2000  # Keeps the sweep from holding up the writer.

_AFTER = matching(entries, "box") & (entries.c.number > bindparam("after"))
_ITS_MAIL = (unread.c.machine == bindparam("machine")) & (unread.c.number == entries.c.number)

_BOX = Prepared(select(boxes).where(matching(boxes, "fingerprint")))
_SHARE = Prepared(select(shares).where(matching(shares, "box", "sender")))
_TAG = Prepared(select(entries.c.tag).where(matching(entries, "box", "number")))
_POSTED = Prepared(
    select(entries.c.digest).where(
        matching(entries, "box", "sender", "item_id"), entries.c.keep_until > bindparam("now")
    )
)
_SIZES = Prepared(select(entries.c.size).where(_AFTER).order_by(entries.c.number).limit(bindparam("most")))
_PAGE = Prepared(
    select(entries, unread.c.id.label("unread"))
    .outerjoin_from(entries, unread, _ITS_MAIL)
    .where(_AFTER)
    .order_by(entries.c.number)
    .limit(bindparam("most"))
)

_NEW_ENTRY = Prepared(insert(entries))
_NEW_SHARE = Prepared(insert(shares))
_GROWN = {"entries": boxes.c.entries + bindparam("number"), "bytes": boxes.c.bytes + bindparam("size")}
_ADD_TO_BOX = Prepared(update(boxes).where(matching(boxes, "fingerprint")).values(_GROWN))
_APPEND_TO_BOX = Prepared(
    update(boxes).where(matching(boxes, "fingerprint")).values(**_GROWN, **given("last_number", "last_tag"))
)
_ADD_TO_SHARE = Prepared(
    update(shares)
    .where(matching(shares, "box", "sender"))
    .values(entries=shares.c.entries + bindparam("number"), bytes=shares.c.bytes + bindparam("size"))
)
_PULLED = Prepared(update(boxes).where(matching(boxes, "fingerprint")).values(given("pulled")))
_END_LONG_HOLDS = Prepared(
    update(entries)
    .where(_AFTER, entries.c.number <= bindparam("through"), entries.c.keep_if_pulled.is_not(None))
    .values(keep_until=entries.c.keep_if_pulled, keep_if_pulled=null())
)


class Content(NamedTuple):
    item_id: str
    keep_until: int
    item: bytes | None = None
    digest: str | None = None
    link: str | None = None
    bounce: str | None = None
    attached: int = 0
    keep_if_pulled: int | None = None

    def with_long_hold(self) -> "Content":
        return self._replace(keep_until=long_hold_end(self.keep_until), keep_if_pulled=self.keep_until)


class Slot:
    """One sender's way into one box, for one transaction, whose scope has the box's machine.

    So no other writer gives out numbers meanwhile, and they commit in order. The totals are written by `close`.
    """

    def __init__(self, db: Connection, box: Record, sender: str) -> None:
        self._db, self.box, self._sender = db, box, sender
        self._share = _SHARE.first(db, box=box.fingerprint, sender=sender)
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
        _NEW_ENTRY.change(self._db, **place, **content._asdict())
        self.added.update(entries=1, bytes=size + content.attached)
        return self._last.number

    def close(self) -> None:
        if self.added:
            box, added = self.box.fingerprint, {"number": self.added["entries"], "size": self.added["bytes"]}
            last = {"last_number": self._last.number, "last_tag": self._last.tag}
            _APPEND_TO_BOX.change(self._db, fingerprint=box, **last, **added)
            _add_to_share(self._db, box, self._sender, **added)


def create(db: Connection, machine: str, keys: PublicKeys) -> None:
    empty = {"last_number": 0, "entries": 0, "bytes": 0, "pulled": 0}
    db.execute(insert(boxes).values(fingerprint=keys.fingerprint, machine=machine, public_keys=str(keys), **empty))


def find(db: Connection, fingerprint: str) -> Record | None:
    return _BOX.first(db, fingerprint=fingerprint)


def posted(db: Connection, sender: str, item_id: str, now: int) -> Record | None:
    """The entry of a post in its sender's own box."""
    return _POSTED.first(db, box=sender, sender=sender, item_id=item_id, now=now)


def append_own(db: Connection, fingerprint: str, content: Content) -> int | None:
    """Add an entry of the provisioner's own, which always has room. Return its number, or None if the box has ended."""
    box = find(db, fingerprint)
    if box is None or box.ended:
        return None
    with closing(Slot(db, box, NOTICES)) as slot:
        return slot.append(content)


def can_keep_longer(db: Connection, fingerprint: str) -> bool:
    """Whether a machine's own posts may stay past their hold. They may while half of its share is free for new ones."""
    share, quotas = _SHARE.first(db, box=fingerprint, sender=fingerprint), settings.quotas(db)
    quarter_box = quotas.box_entries / 4, quotas.box_bytes / 4  # A share is half a box.
    return share is None or (share.entries <= quarter_box[0] and share.bytes <= quarter_box[1])


def keep_longer(db: Connection, box: str, mail: str, receipt: int | None, until: int) -> None:
    """Keep one of the machine's own mails, and the entry with that number, at least until then."""
    in_the_box = update(entries).filter_by(box=box)
    for kept in (in_the_box.filter_by(sender=box, item_id=mail), in_the_box.filter_by(number=receipt)):
        db.execute(kept.where(entries.c.keep_until < until).values(keep_until=until))
        db.execute(kept.where(entries.c.keep_if_pulled < until).values(keep_if_pulled=until))


def note_pulled(db: Connection, box: Record, number: int) -> None:
    """The machine has the entries up to this one, so none of them needs the long hold."""
    if number > box.pulled:
        _END_LONG_HOLDS.change(db, box=box.fingerprint, after=box.pulled, through=number)
        _PULLED.change(db, fingerprint=box.fingerprint, pulled=number)


def knows(db: Connection, box: Record, cursor: Cursor | None) -> bool:
    """The newest tag outlives its entry, so a machine that was idle for a week need not read again."""
    if cursor is None or cursor == (box.last_number, box.last_tag):
        return True
    return any(tag == cursor.tag for tag in _TAG.column(db, box=box.fingerprint, number=cursor.number))


def has_news(db: Connection, box: Record, cursor: Cursor | None) -> bool:
    """Whether an exchange would move the cursor."""
    return bool(_SIZES.column(db, **_after(box, cursor), most=1)) or not knows(db, box, cursor)


def page(db: Connection, box: Record, cursor: Cursor | None, now: int) -> tuple[tuple[Entry, ...], bool]:
    """One batch of the entries after the cursor, and whether more follow."""
    # The sizes come first, on their own: PostgreSQL's driver would load every item that the query could return.
    totals = list(accumulate(_SIZES.column(db, **_after(box, cursor), most=limits.BATCH_ITEMS + 1)))
    if not totals:
        return (), False
    fitting = min(bisect_left(totals, limits.BATCH_BYTES) + 1, limits.BATCH_ITEMS)
    rows = _PAGE.rows(db, **_after(box, cursor), machine=box.machine, most=fitting)
    return tuple(_entry(row, now) for row in rows), len(totals) > fitting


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
    _ADD_TO_BOX.change(db, fingerprint=box, number=number, size=size)
    _add_to_share(db, box, sender, number, size)


def end(db: Connection, fingerprint: str, why: str) -> None:
    db.execute(delete(entries).where(entries.c.box == fingerprint))
    db.execute(delete(shares).where(shares.c.box == fingerprint))
    db.execute(update(boxes).where(boxes.c.fingerprint == fingerprint).values(ended=why, entries=0, bytes=0))


def _add_to_share(db: Connection, box: str, sender: str, number: int, size: int) -> None:
    if not _ADD_TO_SHARE.change(db, box=box, sender=sender, number=number, size=size):
        _NEW_SHARE.change(db, box=box, sender=sender, entries=number, bytes=size)


def _after(box: Record, cursor: Cursor | None) -> dict[str, object]:
    return {"box": box.fingerprint, "after": cursor.number if cursor else 0}


def _entry(row: Record, now: int) -> Entry:
    cursor = Cursor(row.number, row.tag)
    if row.keep_until <= now:
        return Entry(cursor)  # Expired and not yet swept: it only moves the cursor.
    bounce = Bounce(row.item_id, Reason(row.bounce)) if row.bounce else None
    return Entry(cursor, row.item, bounce, unread=row.unread is not None)
