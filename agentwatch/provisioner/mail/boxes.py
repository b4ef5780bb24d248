"""Boxes: for each key, a numbered log of entries. An entry stays for the hold (`limits.HOLD`), pulled or not.

Receipts and bounces stay for the long hold, unless the machine pulls them sooner.

Most items go into two boxes. Their entries are twins, of which only one stores the item. If that one is deleted
first, it hands the item over.
"""

import secrets
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, null, select, update

from agentwatch.provisioner.mail import room
from agentwatch.provisioner.storage.by_sets import Lookup, NewRows
from agentwatch.provisioner.storage.prepared import Prepared, matching
from agentwatch.provisioner.storage.rows import BoxRow, KeyEnding
from agentwatch.provisioner.storage.tables import boxes, entries, mentions
from agentwatch.wire.http.exchange import Cursor
from agentwatch.wire.items import long_hold_end
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.names import NOTICES

_SWEEP_ROWS = 2000  # Keeps the sweep from holding up the writer.
_DROPPED_AT_ONCE = 20


class _Place(NamedTuple):
    box: str
    number: int
    tag: str


class _Posted(NamedTuple):
    digest: str | None
    keep_until: int


class _Tag(NamedTuple):
    tag: str


_TWIN = entries.alias("twin")
_IS_ITS_TWIN = (_TWIN.c.box == entries.c.twin_box) & (_TWIN.c.number == entries.c.twin_number)
ITEM = func.coalesce(entries.c.item, select(_TWIN.c.item).where(_IS_ITS_TWIN).scalar_subquery()).label("item")


_TAG = Lookup(select(entries.c.tag).where(matching(entries, "box", "number")), _Tag, "box", "number")
_POSTED = Lookup(
    select(entries.c.digest, entries.c.keep_until).where(matching(entries, "box", "sender", "item_id")),
    _Posted,
    *("box", "sender", "item_id"),
    kept_up_with=entries,
)

_PLACES = entries.c.box, entries.c.number, entries.c.twin_box, entries.c.twin_number
_GOING = entries.alias("going")
_HAND_OVER = Prepared(
    update(entries)
    .where(_GOING.c.box == bindparam("going_box"), _GOING.c.number == bindparam("going_number"))
    .where(entries.c.box == _GOING.c.twin_box, entries.c.number == _GOING.c.twin_number, _GOING.c.item.is_not(None))
    .where(entries.c.twin_box == _GOING.c.box, entries.c.twin_number == _GOING.c.number)
    .values(item=_GOING.c.item, twin_box=null(), twin_number=null())
)
_DROP_ENTRY = Prepared(delete(entries).where(matching(entries, "box", "number")))
_DROP_MENTIONS = Prepared(delete(mentions).where(matching(mentions, "box", "number")))
_END_LONG_HOLDS = Prepared(
    update(entries)
    .where(matching(entries, "box"), entries.c.number > bindparam("after"), entries.c.number <= bindparam("through"))
    .where(entries.c.keep_if_pulled.is_not(None))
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


class Addition(NamedTuple):
    box: str
    sender: str
    content: Content


_NEW_ENTRIES = NewRows(entries, ("box", "number", "tag", "sender", "size", "twin_box", "twin_number", *Content._fields))
_NEW_MENTIONS = NewRows(mentions, ("box", "number", "id"))


def create(db: Connection, machine: str, keys: PublicKeys) -> None:
    empty = {"last_number": 0, "entries": 0, "bytes": 0, "pulled": 0}
    db.execute(insert(boxes).values(fingerprint=keys.fingerprint, machine=machine, public_keys=str(keys), **empty))


def load(db: Connection, fingerprints: Iterable[str]) -> None:
    room.BOXES.load(db, zip(fingerprints))


def find(db: Connection, fingerprint: str) -> BoxRow | None:
    return room.BOXES.first(db, fingerprint)


def tip(box: BoxRow) -> Cursor:
    """The cursor of the newest entry that the box has had."""
    return Cursor(box.last_number, box.last_tag or "")


def load_posted(db: Connection, senders_and_ids: Iterable[tuple[str, str]]) -> None:
    _POSTED.load(db, ((sender, sender, id) for sender, id in senders_and_ids))


def posted_digests(db: Connection, sender: str, item_id: str, now: int) -> list[str | None]:
    """The digest of each entry with that id in its sender's own box. Empty if the sender has not posted it."""
    return [digest for digest, keep_until in _POSTED.rows(db, sender, sender, item_id) if keep_until > now]


def append(db: Connection, first: Addition, twin: Addition | None = None, mentioned: Iterable[str] = ()) -> int:
    """Add an entry, and its twin in another box. Return the first one's number.

    `mentioned` has the ids of the mail that the item is about. The transaction's scope has the boxes' machines, so no
    other gives out numbers meanwhile, and they commit in order.
    """
    place = _next_place(db, first.box)
    twins_place = _next_place(db, twin.box) if twin else None
    _add(db, first, place, twins_place, first.content.item, mentioned)
    if twin and twins_place:
        _add(db, twin, twins_place, place, None, mentioned)
    return place.number


def append_own(db: Connection, fingerprint: str, content: Content) -> int | None:
    """Add an entry of the provisioner's own, which always has room. Return its number, or None if the box has ended."""
    box = find(db, fingerprint)
    if box is None or box.ended:
        return None
    return append(db, Addition(fingerprint, NOTICES, content))


def keep_longer(db: Connection, box: str, mail: str, receipt: int | None, until: int) -> None:
    """Keep one of the machine's own mails, and the entry with that number, at least until then."""
    in_the_box = update(entries).filter_by(box=box)
    for kept in (in_the_box.filter_by(sender=box, item_id=mail), in_the_box.filter_by(number=receipt)):
        db.execute(kept.where(entries.c.keep_until < until).values(keep_until=until))
        db.execute(kept.where(entries.c.keep_if_pulled < until).values(keep_if_pulled=until))


def note_pulled(db: Connection, pulls: Iterable[tuple[str, int]]) -> None:
    """Record that each box's machine has the entries up to that number, which ends their long hold."""
    spans: list[dict[str, object]] = []
    for fingerprint, number in pulls:
        (box,) = room.BOXES.rows(db, fingerprint)
        if number > box.pulled:
            spans.append({"box": fingerprint, "after": box.pulled, "through": number})
            room.BOXES.put(db, box._replace(pulled=number))
    _END_LONG_HOLDS.change_each(db, spans)


def load_tags(db: Connection, cursors: Iterable[tuple[BoxRow, Cursor | None]]) -> None:
    """For `knows`."""
    _TAG.load(db, ((box.fingerprint, cursor.number) for box, cursor in cursors if cursor and cursor != tip(box)))


def knows(db: Connection, box: BoxRow, cursor: Cursor | None) -> bool:
    """Whether the cursor belongs to this box. The newest tag outlives its entry, so an idle machine's stays valid."""
    if cursor is None or cursor == (box.last_number, box.last_tag):
        return True
    return any(tag == cursor.tag for (tag,) in _TAG.rows(db, box.fingerprint, cursor.number))


def sweep(db: Connection, now: int) -> bool:
    """Delete some expired entries. Return whether more may be left."""
    charged = room.PAYER.label("payer"), room.CHARGE.label("size")
    rows = db.execute(select(*_PLACES, *charged).where(entries.c.keep_until <= now).limit(_SWEEP_ROWS)).all()
    _drop(db, rows)
    counts: Counter[tuple[str, str]] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    for row in rows:
        counts[row.box, row.payer] += 1
        sizes[row.box, row.payer] += row.size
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
    shared = select(*_PLACES).where(entries.c.box == fingerprint, entries.c.twin_box.is_not(None))
    _drop(db, db.execute(shared.where(entries.c.item.is_not(None))).all())
    for table in (entries, mentions):
        db.execute(delete(table).filter_by(box=fingerprint))
    room.forget(db, fingerprint)


def _drop(db: Connection, rows: Sequence[Any]) -> None:
    """Delete entries, a few at a time, so that the items that are handed over take the room of those that went."""
    going = {(row.box, row.number) for row in rows}
    for start in range(0, len(rows), _DROPPED_AT_ONCE):
        some = rows[start : start + _DROPPED_AT_ONCE]
        outlived = (row for row in some if row.twin_box and (row.twin_box, row.twin_number) not in going)
        _HAND_OVER.change_each(db, [{"going_box": row.box, "going_number": row.number} for row in outlived])
        for statement in (_DROP_ENTRY, _DROP_MENTIONS):
            statement.change_each(db, [{"box": row.box, "number": row.number} for row in some])


def _next_place(db: Connection, fingerprint: str) -> _Place:
    (box,) = room.BOXES.rows(db, fingerprint)
    place = _Place(fingerprint, box.last_number + 1, secrets.token_hex(8))
    room.BOXES.put(db, box._replace(last_number=place.number, last_tag=place.tag))
    return place


def _add(
    db: Connection, new: Addition, place: _Place, twin: _Place | None, stored: bytes | None, mentioned: Iterable[str]
) -> None:
    content, size = new.content, len(new.content.item or b"")
    twins_place = (twin.box, twin.number) if twin else (None, None)
    _NEW_ENTRIES.add(db, (*place, new.sender, size, *twins_place, *content._replace(item=stored)))
    _POSTED.forget(db, new.box, new.sender, content.item_id)
    for id in set(mentioned):
        _NEW_MENTIONS.add(db, (new.box, place.number, id))
    room.count(db, new.box, content.payer or new.sender, 1, size + content.attached)
