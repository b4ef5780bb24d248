"""Requests for grants and links in the store: those that this machine made, and those that it got."""

from agentwatch import limits
from agentwatch.machine.store.database import Store
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.link_requests import LinkRequest


def keep(store: Store, request: LinkRequest) -> None:
    """Store the request, unless it is known."""
    store.insert("requests", "IGNORE", **request._asdict() | {"keys": str(request.keys)})


def set_answer(store: Store, request: LinkRequest) -> None:
    store.change("UPDATE requests SET answer = ?, offer = ? WHERE id = ?", request.answer, request.offer, request.id)


def get(store: Store, id: str | None) -> LinkRequest | None:
    return next(iter(_select(store, "id = ?", id)), None)


def made(store: Store) -> list[LinkRequest]:
    return _select(store, "is_ours")


def unanswered(store: Store) -> list[LinkRequest]:
    """The requests that came in and have no answer."""
    return _select(store, "NOT is_ours AND answer IS NULL")


def forget(store: Store, id: str) -> None:
    store.change("DELETE FROM requests WHERE id = ?", id)


def forget_all(store: Store) -> None:
    store.change("DELETE FROM requests")


def forget_old(store: Store, now: int) -> None:
    store.change("DELETE FROM requests WHERE expires_at < ?", now - limits.HOLD)


def _select(store: Store, where: str, *values: object) -> list[LinkRequest]:
    rows = store.rows(f"SELECT * FROM requests WHERE {where} ORDER BY rowid", *values)
    return [
        LinkRequest(id, bool(is_ours), machine, PublicKeys.parse(keys), user, grant, expires_at, answer, offer)
        for id, is_ours, machine, keys, user, grant, expires_at, answer, offer, *_ in rows
    ]
