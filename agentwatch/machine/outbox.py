"""The outbox, and the posts that have left it but may have to go again."""

from collections.abc import Container
from typing import NamedTuple

from agentwatch import limits
from agentwatch.machine.store import Store
from agentwatch.wire.exchange import Post
from agentwatch.wire.links import Links
from agentwatch.wire.names import Address
from agentwatch.wire.routes import CALL, LINK_ITEMS, RESULT, Route


class Queued(NamedTuple):
    id: str
    type: str
    recipient: Address
    link: str | None
    expires_at: int
    size: int


def add(store: Store, route: Route, sealed: bytes, *, pending: bool, after: str | None = None) -> None:
    values = (route.id, route.type, str(route.recipient), route.link, after, pending, not pending, route.expires_at)
    store.change("INSERT OR IGNORE INTO posts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *values, sealed)


def came_back(store: Store, route: Route, sealed: bytes) -> None:
    """The post is in the machine's own box, so from now on the cursor vouches for it."""
    if route.type in (CALL, RESULT):  # They are no use later.
        drop(store, route.id)
        return
    add(store, route, sealed, pending=False)
    store.change("UPDATE posts SET pending = 0, was_held = 1, after = NULL WHERE id = ? AND pending", route.id)
    store.change("UPDATE posts SET after = NULL WHERE after = ?", route.id)


def move_to_front(store: Store, id: str) -> None:
    store.change("UPDATE posts SET seq = (SELECT min(seq) - 1 FROM posts) WHERE id = ?", id)


def note_signed(store: Store, link: str | None, number: int) -> None:
    store.put(f"signed {link}", str(number))


def signed(store: Store, link: str | None) -> int:
    """The highest number among the machine's own statements for the link that this store has seen."""
    return int(store.get(f"signed {link}") or 0)


def pending(store: Store) -> list[Queued]:
    """In the order in which they go: copies last, so that they never hold back mail or receipts."""
    rows = store.rows(
        "SELECT id, type, recipient, link, expires_at, length(item) FROM posts"
        " WHERE pending ORDER BY type = 'copy', seq"
    )
    return [Queued(id, type, Address.of(to), *rest) for id, type, to, *rest in rows]


def ready(store: Store) -> list[Queued]:
    """Without mail that waits for an upload, its copies, and later mail between the same two agents."""
    waiting = {id for (id,) in store.rows("SELECT mail FROM uploads WHERE NOT is_done")}
    if not waiting:
        return pending(store)
    found, behind = [], set[tuple[str, Address]]()
    for queued in pending(store):
        sender = store.value("SELECT agent FROM messages WHERE id = ? AND folder = 'out'", queued.id)
        if queued.id in waiting or (sender, queued.recipient) in behind:
            waiting.add(queued.id)
            behind.add((sender, queued.recipient))
        elif store.value("SELECT after FROM posts WHERE id = ?", queued.id) not in waiting:
            found.append(queued)
    return found


def batch(store: Store, tried: Container[str], stalled: Container[str | None]) -> dict[Queued, Post]:
    """The next posts that fit into one exchange, leaving out those tried and those on stalled links."""
    posts: dict[Queued, Post] = {}
    size = 0
    for queued in ready(store):
        if len(posts) == limits.BATCH_ITEMS or size >= limits.BATCH_BYTES:
            break
        if queued.id not in tried and queued.link not in stalled:
            ((item, after, was_held),) = store.rows("SELECT item, after, was_held FROM posts WHERE id = ?", queued.id)
            posts[queued] = Post(item, after, bool(was_held))
            size += queued.size
    return posts


def drop(store: Store, id: str) -> None:
    """Give up the post, and the copies that still wait for it."""
    store.change("DELETE FROM posts WHERE id = ? OR after = ?", id, id)


def drop_calls(store: Store, but: Container[str]) -> None:
    """A call is never queued: only the command that made it sends it."""
    for (id,) in store.rows("SELECT id FROM posts WHERE pending AND type = ?", CALL):
        if id not in but:
            drop(store, id)


def requeue_all(store: Store) -> None:
    store.change("UPDATE posts SET pending = 1 WHERE NOT pending")


def drop_all(store: Store) -> None:
    store.change("DELETE FROM posts")


def drop_expired(store: Store, links: Links, stalled: Container[str | None], now: int) -> None:
    """The items of a link that both sides signed never expire, unless it is removed and they cannot be posted."""
    for id, type, link_id in store.rows("SELECT id, type, link FROM posts WHERE expires_at <= ?", now):
        link = links.get(link_id)
        if not (type in LINK_ITEMS and link and link.joined) or (link.removed_at and link_id in stalled):
            drop(store, id)
