"""Boxes: for each key, a numbered log of entries. An entry stays for the hold (`limits.HOLD`), pulled or not.

Receipts and bounces stay for the long hold, unless the machine pulls them sooner.
"""

import secrets
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, null, or_, select, tuple_, update

from agentwatch import limits
from agentwatch.limits import Quotas
from agentwatch.provisioner.mail import room
from agentwatch.provisioner.storage.prepared import Prepared, given, matching
from agentwatch.provisioner.storage.rows import BoxRow, KeyEnding
from agentwatch.provisioner.storage.tables import boxes, entries, mentions, unread
from agentwatch.wire.http.exchange import Bounce, Cursor, Entry
from agentwatch.wire.items import long_hold_end
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.names import NOTICES
from agentwatch.wire.reasons import Reason

_SWEEP_ROWS = 2000  # Keeps the sweep from holding up the writer.


class _PageRow(NamedTuple):
    number: int
    tag: str
    item_id: str
    bounce: str | None
    keep_until: int
    item: bytes | None
    unread: str | None  # The mail's id, if it is still unread.


_AFTER = matching(entries, "box") & (entries.c.number > bindparam("after"))
_ITS_MAIL = (unread.c.machine == bindparam("machine")) & (unread.c.number == entries.c.number)

_BOX = Prepared(select(boxes).where(matching(boxes, "fingerprint")), BoxRow)
_TAG = Prepared(select(entries.c.tag).where(matching(entries, "box", "number")))
_POSTED = Prepared(
    select(entries.c.digest).where(
        matching(entries, "box", "sender", "item_id"), entries.c.keep_until > bindparam("now")
    )
)
_SIZES = Prepared(select(entries.c.size).where(_AFTER).order_by(entries.c.number).limit(bindparam("most")))
_PAGE = Prepared(
    select(*(entries.c[name] for name in _PageRow._fields[:-1]), unread.c.id.label("unread"))
    .outerjoin_from(entries, unread, _ITS_MAIL)
    .where(_AFTER)
    .order_by(entries.c.number)
    .limit(bindparam("most")),
    _PageRow,
)

_NEW_ENTRY = Prepared(insert(entries))
_NEW_MENTION = Prepared(insert(mentions))
_DROP_MENTIONS = Prepared(delete(mentions).where(matching(mentions, "box", "number")))
_GROWN = {"entries": boxes.c.entries + bindparam("number"), "bytes": boxes.c.bytes + bindparam("size")}
_APPEND_TO_BOX = Prepared(
    update(boxes).where(matching(boxes, "fingerprint")).values(**_GROWN, **given("last_number", "last_tag"))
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
    payer: str | None = None  # By default the sender.
    via: str | None = None
    thread: str | None = None

    def with_long_hold(self) -> "Content":
        return self._replace(keep_until=long_hold_end(self.keep_until), keep_if_pulled=self.keep_until)


class BoxWriter:
    """Appends one sender's entries to one box, within a transaction whose scope has the box's machine.

    That way no other writer gives out numbers meanwhile, and they commit in order. The totals are written by `close`.
    """

    def __init__(self, db: Connection, box: BoxRow, sender: str) -> None:
        self._db, self.box, self._sender = db, box, sender
        self._share = room.share_of(db, box.fingerprint, sender)
        self._last = tip(box)
        self.added: dict[str, Counter[str]] = defaultdict(Counter)  # By payer: entries and bytes.

    def lack_of_room(self, size: int, quotas: Quotas, *, is_copy: bool = False) -> Reason | None:
        more = Counter(entries=1, bytes=size) + self.added.get(self._sender, Counter())
        full = room.lack(self._db, self.box, self._sender, self._share, more, quotas, is_copy=is_copy)
        return full._replace(code=f"own_{full.code}") if full and self.box.fingerprint == self._sender else full

    def append(self, content: Content, mentioned: Iterable[str] = ()) -> int:
        """Add an entry and return its number. `mentioned` has the ids of the mail that it is about."""
        self._last, size = Cursor(self._last.number + 1, secrets.token_hex(8)), len(content.item or b"")
        place = {"box": self.box.fingerprint, "sender": self._sender, "size": size} | self._last._asdict()
        _NEW_ENTRY.change(self._db, **place, **content._asdict())
        for id in set(mentioned):
            _NEW_MENTION.change(self._db, box=self.box.fingerprint, number=self._last.number, id=id)
        self.added[content.payer or self._sender].update(entries=1, bytes=size + content.attached)
        return self._last.number

    def close(self) -> None:
        box, last = self.box.fingerprint, {"last_number": self._last.number, "last_tag": self._last.tag}
        for payer, tally in self.added.items():
            added = {"number": tally["entries"], "size": tally["bytes"]}
            _APPEND_TO_BOX.change(self._db, fingerprint=box, **last, **added)
            room.add_to_share(self._db, box, payer, **added)


def create(db: Connection, machine: str, keys: PublicKeys) -> None:
    empty = {"last_number": 0, "entries": 0, "bytes": 0, "pulled": 0}
    db.execute(insert(boxes).values(fingerprint=keys.fingerprint, machine=machine, public_keys=str(keys), **empty))


def find(db: Connection, fingerprint: str) -> BoxRow | None:
    return _BOX.first(db, fingerprint=fingerprint)


def tip(box: BoxRow) -> Cursor:
    """The cursor of the newest entry that the box has had."""
    return Cursor(box.last_number, box.last_tag or "")


def posted_digests(db: Connection, sender: str, item_id: str, now: int) -> list[str | None]:
    """The digest of each entry with that id in its sender's own box. Empty if the sender has not posted it."""
    return _POSTED.column(db, box=sender, sender=sender, item_id=item_id, now=now)


def append_own(db: Connection, fingerprint: str, content: Content) -> int | None:
    """Add an entry of the provisioner's own, which always has room. Return its number, or None if the box has ended."""
    box = find(db, fingerprint)
    if box is None or box.ended:
        return None
    with closing(BoxWriter(db, box, NOTICES)) as writer:
        return writer.append(content)


def keep_longer(db: Connection, box: str, mail: str, receipt: int | None, until: int) -> None:
    """Keep one of the machine's own mails, and the entry with that number, at least until then."""
    in_the_box = update(entries).filter_by(box=box)
    for kept in (in_the_box.filter_by(sender=box, item_id=mail), in_the_box.filter_by(number=receipt)):
        db.execute(kept.where(entries.c.keep_until < until).values(keep_until=until))
        db.execute(kept.where(entries.c.keep_if_pulled < until).values(keep_if_pulled=until))


def note_pulled(db: Connection, box: BoxRow, number: int) -> None:
    """Record that the machine has the entries up to this number, which ends their long hold."""
    if number > box.pulled:
        _END_LONG_HOLDS.change(db, box=box.fingerprint, after=box.pulled, through=number)
        _PULLED.change(db, fingerprint=box.fingerprint, pulled=number)


def knows(db: Connection, box: BoxRow, cursor: Cursor | None) -> bool:
    """Whether the cursor belongs to this box. The newest tag outlives its entry, so an idle machine's stays valid."""
    if cursor is None or cursor == (box.last_number, box.last_tag):
        return True
    return any(tag == cursor.tag for tag in _TAG.column(db, box=box.fingerprint, number=cursor.number))


def has_news(db: Connection, box: BoxRow, cursor: Cursor | None) -> bool:
    """Whether an exchange would move the cursor."""
    return bool(_SIZES.column(db, **_after(box, cursor), most=1)) or not knows(db, box, cursor)


def page(
    db: Connection, box: BoxRow, cursor: Cursor | None, now: int, most_bytes: int = limits.BATCH_BYTES
) -> tuple[tuple[Entry, ...], bool]:
    """One batch of the entries after the cursor, and whether more follow."""
    # The sizes come first, on their own: PostgreSQL's driver would load every item that the query could return.
    totals = list(accumulate(_SIZES.column(db, **_after(box, cursor), most=limits.BATCH_ITEMS + 1)))
    if not totals:
        return (), False
    fitting = min(bisect_left(totals, most_bytes) + 1, limits.BATCH_ITEMS)
    rows = _PAGE.rows(db, **_after(box, cursor), machine=box.machine, most=fitting)
    return tuple(_entry(row, now) for row in rows), len(totals) > fitting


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
    place = {"box": box.fingerprint, "machine": box.machine}
    return tuple(_entry(_PAGE.rows(db, **place, after=number - 1, most=1)[0], now) for number in sorted(numbers))


def sweep(db: Connection, now: int) -> bool:
    """Delete some expired entries. Return whether more may be left."""
    charged = room.PAYER.label("payer"), room.CHARGE.label("size")
    query = select(entries.c.box, entries.c.number, *charged).where(entries.c.keep_until <= now)
    rows = db.execute(query.limit(_SWEEP_ROWS)).all()
    counts: Counter[tuple[str, str]] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    for row in rows:
        counts[row.box, row.payer] += 1
        sizes[row.box, row.payer] += row.size
        db.execute(delete(entries).where(tuple_(entries.c.box, entries.c.number) == (row.box, row.number)))
        _DROP_MENTIONS.change(db, box=row.box, number=row.number)
    for share, number in counts.items():
        room.count(db, *share, -number, -sizes[share])
        room.forget_if_empty(db, *share)
    return len(rows) == _SWEEP_ROWS


def end(db: Connection, fingerprint: str, why: KeyEnding) -> None:
    _empty(db, fingerprint)
    db.execute(update(boxes).where(boxes.c.fingerprint == fingerprint).values(ended=why, entries=0, bytes=0))


def erase(db: Connection, fingerprint: str) -> None:
    """Unlike `end`, this lets the key come back."""
    _empty(db, fingerprint)
    db.execute(delete(boxes).filter_by(fingerprint=fingerprint))


def _empty(db: Connection, fingerprint: str) -> None:
    for table in (entries, mentions):
        db.execute(delete(table).filter_by(box=fingerprint))
    room.forget(db, fingerprint)


def _after(box: BoxRow, cursor: Cursor | None) -> dict[str, object]:
    return {"box": box.fingerprint, "after": cursor.number if cursor else 0}


def _entry(row: _PageRow, now: int) -> Entry:
    cursor = Cursor(row.number, row.tag)
    if row.keep_until <= now:
        return Entry(cursor)  # Expired and not yet swept: it only moves the cursor.
    code, _, round = (row.bounce or "").partition(":")
    bounce = Bounce(row.item_id, Reason(code), int(round) if round else None) if code else None
    return Entry(cursor, row.item, bounce, unread=row.unread is not None)
