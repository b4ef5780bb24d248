"""Items that could not be verified or applied. They are kept, since a later build or a new link may accept them.

`verifier` names the build and the links that an item was tried with.
"""

import hashlib

from agentwatch import limits
from agentwatch.machine.store.database import Store


def add(store: Store, sealed: bytes, fault: str, verifier: str, now: int) -> bool:
    """Return whether the item is new here."""
    digest, item = hashlib.sha256(sealed).digest(), sealed[: limits.ITEM_BYTES]
    return store.insert("set_aside", "IGNORE", hash=digest, fault=fault, tried_with=verifier, at=now, item=item)


def trim(store: Store) -> bool:
    """Drop the oldest items that are over the limit. Return whether there were any."""
    oldest_kept = "SELECT seq FROM set_aside ORDER BY seq DESC LIMIT 1 OFFSET ?"
    return store.change(f"DELETE FROM set_aside WHERE seq < ({oldest_kept})", limits.SET_ASIDE - 1) > 0


def not_tried_with(store: Store, verifier: str) -> list[int]:
    return [seq for (seq,) in store.rows("SELECT seq FROM set_aside WHERE tried_with != ? ORDER BY seq", verifier)]


def item(store: Store, seq: int) -> bytes:
    return bytes(store.value("SELECT item FROM set_aside WHERE seq = ?", seq))


def note_tried(store: Store, seq: int, verifier: str) -> None:
    store.change("UPDATE set_aside SET tried_with = ? WHERE seq = ?", verifier, seq)


def drop(store: Store, seq: int) -> None:
    store.change("DELETE FROM set_aside WHERE seq = ?", seq)


def count_by_fault(store: Store, since: int) -> dict[str, int]:
    return dict(map(tuple, store.rows("SELECT fault, count(*) FROM set_aside WHERE at > ? GROUP BY fault", since)))
