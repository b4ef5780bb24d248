"""The rows of `unread` that mail adds and receipts change, read and written by sets."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, select

from agentwatch.provisioner.storage.by_sets import Lookup, Rows
from agentwatch.provisioner.storage.prepared import matching
from agentwatch.provisioner.storage.rows import UnreadRow
from agentwatch.provisioner.storage.tables import unread

_ROWS = Rows(unread, UnreadRow, changing=["delivered"])
_BY_ID = Lookup(
    select(unread).where(matching(unread, "sender_key", "id")), UnreadRow, "sender_key", "id", kept_up_with=unread
)


def load(db: Connection, keys_and_ids: Iterable[tuple[str, str]]) -> None:
    _BY_ID.load(db, keys_and_ids)


def with_ids(db: Connection, sender_key: str, ids: Iterable[str]) -> list[UnreadRow]:
    return _BY_ID.rows_of_all(db, ((sender_key, id) for id in ids))


def add(db: Connection, mail: UnreadRow) -> None:
    _ROWS.put(db, mail)
    _BY_ID.forget(db, mail.sender_key, mail.id)


def mark_delivered(db: Connection, mail: UnreadRow) -> None:
    delivered = mail._replace(delivered=True)
    _replace(db, mail, [delivered])
    _ROWS.put(db, delivered)


def delete(db: Connection, mail: UnreadRow) -> None:
    _replace(db, mail, [])
    _ROWS.delete(db, mail)


def _replace(db: Connection, mail: UnreadRow, by: Sequence[UnreadRow]) -> None:
    key = mail.sender_key, mail.id
    others = [each for each in _BY_ID.rows(db, *key) if (each.machine, each.number) != (mail.machine, mail.number)]
    _BY_ID.remember(db, key, [*others, *by])
