"""Box quotas: how much each sender fills, and whether there is room for more.

Each entry counts against the share of the machine that caused it, so a receipt counts against the sender of its mail.
A share is half the box. What came over a link that has been removed counts against nobody.
"""

from collections.abc import Iterable, Iterator

from sqlalchemy import Connection, delete, func, or_, select, update

from agentwatch import limits
from agentwatch.limits import Quotas
from agentwatch.provisioner.core import settings
from agentwatch.provisioner.storage.by_sets import Rows
from agentwatch.provisioner.storage.rows import BoxRow, ShareRow, all_rows
from agentwatch.provisioner.storage.tables import boxes, entries, shares
from agentwatch.wire.http.crowding import Crowding
from agentwatch.wire.reasons import Reason

PAYER = func.coalesce(entries.c.payer, entries.c.sender)
CHARGE = entries.c.size + entries.c.attached
NOBODY = "nobody"  # The payer of what went over a removed link.

_MEASURES = ("entries", "bytes")
_FOR_COPIES = 0.75  # Of a share. The rest is kept for mail.

BOXES = Rows(boxes, BoxRow, changing=["last_number", "last_tag", "entries", "bytes", "pulled"])
_SHARES = Rows(shares, ShareRow, changing=_MEASURES)


def load(db: Connection, boxes_and_payers: Iterable[tuple[str, str]]) -> None:
    _SHARES.load(db, boxes_and_payers)


def lack(
    db: Connection, fingerprint: str, payer: str, size: int, quotas: Quotas, *, is_copy: bool = False
) -> Reason | None:
    """The limit that one more entry of that size would pass, in the box or in that payer's share of it."""
    (box,), share = BOXES.rows(db, fingerprint), _share(db, fingerprint, payer)
    for measure, wanted, limit in zip(_MEASURES, (1, size), (quotas.box_entries, quotas.box_bytes), strict=True):
        is_past_its_share = getattr(share, measure) + wanted > limit / 2 * (_FOR_COPIES if is_copy else 1)
        may_be_full = payer != fingerprint and getattr(box, measure) + wanted > limit
        if is_past_its_share or (may_be_full and _counted(db, box, measure, limit) + wanted > limit):
            return Reason(f"{'own_' if payer == fingerprint else ''}box_{measure}", limit)
    return None


def can_keep_longer(db: Connection, fingerprint: str) -> bool:
    """Whether a machine's own posts may stay past their hold. They may while half of its share is free for new ones."""
    share, quotas = _share(db, fingerprint, fingerprint), settings.quotas(db)
    return share.entries <= quotas.box_entries / 4 and share.bytes <= quotas.box_bytes / 4


def count(db: Connection, fingerprint: str, payer: str, number: int, size: int) -> None:
    """Add entries and bytes to what a box holds, and to that payer's share of it."""
    (box,) = BOXES.rows(db, fingerprint)
    BOXES.put(db, box._replace(entries=box.entries + number, bytes=box.bytes + size))
    _add_to_share(db, fingerprint, payer, number, size)


def release(db: Connection, box: str, link: str | None) -> None:
    """Stop counting what came and went over a link. The entries stay, since a machine may have yet to read them."""
    over_it = (entries.c.box == box) & (entries.c.via == link) & (PAYER != NOBODY)
    totals = select(PAYER, func.count(), func.sum(CHARGE)).where(over_it).group_by(PAYER)
    for payer, number, size in db.execute(totals).all():
        _add_to_share(db, box, payer, -number, -size)
        _add_to_share(db, box, NOBODY, number, size)
        forget_if_empty(db, box, payer)
    db.execute(update(entries).where(over_it).values(payer=NOBODY))


def forget(db: Connection, box: str) -> None:
    db.execute(delete(shares).where(shares.c.box == box))


def forget_if_empty(db: Connection, box: str, payer: str) -> None:
    db.execute(delete(shares).filter_by(box=box, sender=payer, entries=0))


def crowded(db: Connection, machine: str | None = None) -> Iterator[tuple[str, Crowding]]:
    """Each machine or team whose box is nearly full, or has a share that is; or only this one."""
    quotas, payers = settings.quotas(db), boxes.alias()
    marks = {measure: limits.NEARLY_FULL * getattr(quotas, f"box_{measure}") for measure in _MEASURES}
    live = select(boxes).where(boxes.c.ended.is_(None), or_(*(boxes.c[m] >= int(marks[m] / 2) for m in _MEASURES)))
    for box in all_rows(BoxRow, db.execute(live.filter_by(machine=machine) if machine else live)):
        for measure, mark in marks.items():
            quota = f"box_{measure}"
            limit = getattr(quotas, quota)
            large = select(payers.c.machine).join(shares, shares.c.sender == payers.c.fingerprint)
            large = large if box.public_keys else select(shares.c.sender)  # In a team's box, each share is a token's.
            large = large.where(shares.c.box == box.fingerprint, shares.c[measure] >= int(mark / 2))
            senders = [None] if _counted(db, box, measure, limit) >= mark else []
            yield from ((box.machine, Crowding(sender, quota, limit)) for sender in (*senders, *db.scalars(large)))


def _share(db: Connection, box: str, payer: str) -> ShareRow:
    return _SHARES.first(db, box, payer) or ShareRow(box, payer, 0, 0)


def _add_to_share(db: Connection, box: str, payer: str, number: int, size: int) -> None:
    share = _share(db, box, payer)
    _SHARES.put(db, ShareRow(box, payer, share.entries + number, share.bytes + size))


def _counted(db: Connection, box: BoxRow, measure: str, limit: int) -> int:
    """How much of the box counts against its limit.

    A first receipt always has room, so a share can pass its half, and that must not cost the others theirs. The
    owner's posts count for a quarter at most, or its replies to a peer in a loop would take the rest. What removed
    links left is free only up to the limit, or linking again and again would fill the disk.
    """
    used = shares.c[measure]
    large = select(shares.c.sender, used).filter_by(box=box.fingerprint)
    rows = db.execute(large.where((used > limit // 2) | shares.c.sender.in_((NOBODY, box.fingerprint))))
    free = 0
    for payer, amount in rows:
        if payer == NOBODY:
            free += min(amount, limit)
        elif payer == box.fingerprint:
            free += max(0, amount - limit // 4)
        else:
            free += amount - limit // 2
    return int(getattr(box, measure) - free)
