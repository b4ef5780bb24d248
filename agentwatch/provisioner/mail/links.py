"""Which keys have signed which link, and how long its offer and statements stay in their boxes.

They stay while the link stands. It ends when a side removes it or a key ends, and is forgotten a long hold later. Then
only its rows in `sides` are left. They refuse whatever comes over it, and go when both keys have ended.

Between two tunnel machines only a key's end counts. What a removal bars there depends on whose link it was, which only
its statements say. So a new home has to find them.
"""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, Text, bindparam, delete, insert, select, update

from agentwatch import limits
from agentwatch.provisioner.storage.by_sets import Lookup
from agentwatch.provisioner.storage.prepared import Prepared, matching
from agentwatch.provisioner.storage.rows import SideRow
from agentwatch.provisioner.storage.tables import boxes, entries, machines, sides
from agentwatch.times import LAST_TIME
from agentwatch.wire.http.registration import TUNNEL
from agentwatch.wire.routes import Route

_OTHER = sides.alias()
_IS_OTHER_SIDE = (_OTHER.c.link == sides.c.link) & (_OTHER.c.signer == sides.c.peer) & (_OTHER.c.peer == sides.c.signer)
_PAIR = (bindparam("one", type_=Text), bindparam("other", type_=Text))

_SIDES = Lookup(
    select(sides).where(matching(sides, "link"), sides.c.signer.in_(_PAIR), sides.c.peer.in_(_PAIR)),
    SideRow,
    *("link", "one", "other"),
)
_ENDED_BETWEEN = Prepared(
    select(sides).where(
        matching(sides, "signer"), sides.c.ended_at > bindparam("after"), sides.c.ended_at <= bindparam("through")
    ),
    SideRow,
)
_BETWEEN = Lookup(
    select(sides).join(_OTHER, _IS_OTHER_SIDE).where(matching(sides, "signer", "peer")), SideRow, "signer", "peer"
)


def load(db: Connection, routes: Sequence[Route]) -> None:
    _SIDES.load(db, ((route.link, route.sender_key, route.recipient_key) for route in routes if route.link))
    _BETWEEN.load(db, ((route.recipient_key, route.sender_key) for route in routes if route.team))


def sides_of(db: Connection, route: Route) -> Sequence[SideRow]:
    """Those of the item's link that its sender or its recipient has signed."""
    return _SIDES.rows(db, route.link, route.sender_key, route.recipient_key) if route.link else ()


def signed(db: Connection, route: Route) -> dict[str, bool]:
    """For each of the item's two keys that has signed its link, whether it removed it."""
    return {side.signer: bool(side.removed) for side in sides_of(db, route)}


def end_of(db: Connection, route: Route) -> int:
    """Until when the item's link is kept."""
    found = sides_of(db, route)
    return kept_until(found[0].ended_at if found else None)


def kept_until(ended_at: int | None) -> int:
    return LAST_TIME if ended_at is None else ended_at + limits.LONG_HOLD


def sign(db: Connection, route: Route, *, is_removed: bool, now: int) -> None:
    """Record the sender's side, once its offer or statement is in the boxes."""
    before = {side.signer: side for side in sides_of(db, route)}
    ends_now = is_removed and not _is_between_tunnels(db, route)
    ended_at = next((side.ended_at for side in before.values() if side.ended_at), now if ends_now else None)
    side = {"link": route.link, "signer": route.sender_key, "peer": route.recipient_key}
    db.execute(delete(sides).filter_by(**side))
    db.execute(insert(sides).values(removed=is_removed, ended_at=ended_at, **side))
    if other := before.get(route.recipient_key):
        _set_end(db, other, ended_at)


def end_all(db: Connection, key: str, now: int) -> None:
    """End the links of a key that has ended."""
    peer_lives = select(boxes).where(boxes.c.fingerprint == _OTHER.c.signer, boxes.c.ended.is_(None)).exists()
    query = select(sides, select(_OTHER).where(_IS_OTHER_SIDE, peer_lives).exists()).where(sides.c.signer == key)
    for *columns, is_needed in db.execute(query).all():
        side = SideRow(*columns)
        if not is_needed:
            db.execute(delete(sides).where(_is_of_its_link(side)))
        elif side.ended_at is None:
            _set_end(db, side, now)


def forgotten(db: Connection, key: str, after: int, now: int) -> dict[str, int]:
    """When each of a key's forgotten links ended, of those that ended after that time."""
    rows = _ENDED_BETWEEN.rows(db, signer=key, after=after, through=now - limits.LONG_HOLD)
    return {side.link: side.ended_at for side in rows if side.ended_at}


def bars_a_team(db: Connection, route: Route, now: int) -> bool:
    """Whether a letter between two members would get round a removal that a new home cannot find in its box."""
    found = _BETWEEN.rows(db, route.recipient_key, route.sender_key)
    return bool(found) and all(kept_until(side.ended_at) <= now for side in found)


def _is_between_tunnels(db: Connection, route: Route) -> bool:
    roles = select(machines.c.role).where(machines.c.name.in_((route.sender.machine, route.recipient.machine)))
    return db.scalars(roles).all() == [TUNNEL, TUNNEL]


def _set_end(db: Connection, side: SideRow, ended_at: int | None) -> None:
    """For a link that both have signed. Its entries expire together, or its offer would outlast its removal."""
    pair = (side.signer, side.peer)
    db.execute(update(sides).where(_is_of_its_link(side)).values(ended_at=ended_at))
    its_entries = update(entries).filter_by(link=side.link).where(entries.c.box.in_(pair), entries.c.sender.in_(pair))
    db.execute(its_entries.values(keep_until=kept_until(ended_at)))


def _is_of_its_link(side: SideRow) -> ColumnElement[bool]:
    """That side and the other one. A third key may have signed the same id."""
    pair = (side.signer, side.peer)
    return (sides.c.link == side.link) & sides.c.signer.in_(pair) & sides.c.peer.in_(pair)
