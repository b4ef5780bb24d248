"""Reading a box: the entries after a cursor, one batch at a time."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import Connection, Integer, bindparam, or_, select

from agentwatch import limits
from agentwatch.provisioner.mail import boxes
from agentwatch.provisioner.storage.by_sets import Lookup
from agentwatch.provisioner.storage.prepared import matching
from agentwatch.provisioner.storage.rows import BoxRow
from agentwatch.provisioner.storage.tables import entries, unread
from agentwatch.wire.http.exchange import Bounce, Cursor, Entry
from agentwatch.wire.reasons import Reason


class PageRequest(NamedTuple):
    box: BoxRow
    cursor: Cursor | None
    most_bytes: int = limits.BATCH_BYTES


class _PageRow(NamedTuple):
    number: int
    tag: str
    item_id: str
    bounce: str | None
    keep_until: int
    item: bytes | None
    unread: str | None  # The mail's id, if it is still unread.


class _Size(NamedTuple):
    size: int


_AFTER = matching(entries, "box") & (entries.c.number > bindparam("after"))
_ITS_MAIL = (unread.c.machine == bindparam("machine")) & (unread.c.number == entries.c.number)
_MOST = bindparam("most", type_=Integer)
_SIZES = Lookup(
    select(entries.c.size).where(_AFTER).order_by(entries.c.number).limit(_MOST), _Size, "box", "after", "most"
)
_PAGE = Lookup(
    select(*(entries.c[name] for name in _PageRow._fields[:-2]), boxes.ITEM, unread.c.id.label("unread"))
    .outerjoin_from(entries, unread, _ITS_MAIL)
    .where(_AFTER)
    .order_by(entries.c.number)
    .limit(_MOST),
    _PageRow,
    *("box", "after", "most", "machine"),
)


def has_news(db: Connection, box: BoxRow, cursor: Cursor | None) -> bool:
    """Whether an exchange would move the cursor."""
    if cursor == boxes.tip(box):
        return False
    return bool(_SIZES.rows(db, box.fingerprint, cursor.number if cursor else 0, 1)) or not boxes.knows(db, box, cursor)


def load(db: Connection, requests: Sequence[PageRequest]) -> None:
    _SIZES.load(db, map(_sizes_key, requests))
    _PAGE.load(db, (key for key, _ in (_page_key(db, request) for request in requests) if key))


def page(db: Connection, request: PageRequest, now: int) -> tuple[tuple[Entry, ...], bool]:
    """One batch of the entries after the cursor, and whether more follow."""
    key, more = _page_key(db, request)
    return tuple(_entry(row, now) for row in (_PAGE.rows(db, *key) if key else ())), more


def ahead(db: Connection, box: BoxRow, after: int, ids: Sequence[str], now: int, most_bytes: int) -> tuple[Entry, ...]:
    """One batch of the unread mail past that entry whose ids start like one of these, the shortest first."""
    is_named = or_(*(unread.c.id.startswith(id) for id in ids))
    joined = select(entries.c.number, entries.c.size).join(unread, unread.c.number == entries.c.number)
    joined = joined.where(entries.c.box == box.fingerprint, unread.c.machine == box.machine, unread.c.number > after)
    named = joined.where(is_named, entries.c.sender != box.fingerprint, entries.c.size > 0)
    found = db.execute(named.order_by(entries.c.size).limit(limits.LOOKUPS)).all()
    fitting = found[: bisect_left(list(accumulate(size for _, size in found)), most_bytes) + 1]
    return numbered(db, box, (number for number, _ in fitting), now)


def numbered(db: Connection, box: BoxRow, numbers: Iterable[int], now: int) -> tuple[Entry, ...]:
    """The entries with these numbers, in order."""
    keys = [(box.fingerprint, number - 1, 1, box.machine) for number in sorted(numbers)]
    _PAGE.load(db, keys)
    return tuple(_entry(_PAGE.rows(db, *key)[0], now) for key in keys)


def _sizes_key(request: PageRequest) -> tuple[str, int, int]:
    return request.box.fingerprint, request.cursor.number if request.cursor else 0, limits.BATCH_ITEMS + 1


def _page_key(db: Connection, request: PageRequest) -> tuple[tuple[str, int, int, str] | None, bool]:
    """The sizes come first, on their own: PostgreSQL's driver would load every item that the query could return."""
    box, after, most = _sizes_key(request)
    totals = list(accumulate(size for (size,) in _SIZES.rows(db, box, after, most)))
    fitting = min(bisect_left(totals, request.most_bytes) + 1, limits.BATCH_ITEMS)
    return (box, after, fitting, request.box.machine) if totals else None, len(totals) > fitting


def _entry(row: _PageRow, now: int) -> Entry:
    cursor = Cursor(row.number, row.tag)
    if row.keep_until <= now:
        return Entry(cursor)  # Expired and not yet swept: it only moves the cursor.
    code, _, round = (row.bounce or "").partition(":")
    bounce = Bounce(row.item_id, Reason(code), int(round) if round else None) if code else None
    return Entry(cursor, row.item, bounce, unread=row.unread is not None)
