"""The topics and queues that this machine has met, and which topics its agents follow."""

from typing import NamedTuple

from agentwatch.machine.store.database import Store
from agentwatch.wire.http.channels import Kind
from agentwatch.wire.http.exchange import Cursor, Feed
from agentwatch.wire.ids import channel_id
from agentwatch.wire.names import Address
from agentwatch.wire.routes import REMOVED


class Channel(NamedTuple):
    root: str
    address: Address
    kind: Kind | None = None  # None if the provisioner last knew of no such channel.

    @property
    def id(self) -> str:
        return channel_id(self.root, self.address.agent)


class Follow(NamedTuple):
    channel: str
    agent: str
    state: str | None
    at: int
    item: str


def put(store: Store, channel: Channel) -> None:
    known = get(store, channel.id)
    if known != channel and (known or channel.kind):
        store.insert(
            "channels", "REPLACE", id=channel.id, root=channel.root, address=str(channel.address), kind=channel.kind
        )


def get(store: Store, id: str | None) -> Channel | None:
    rows = store.rows("SELECT root, address, kind FROM channels WHERE id = ?", id)
    return next((Channel(root, Address.of(address), kind) for root, address, kind in rows), None)


def put_follow(store: Store, follow: Follow) -> None:
    store.insert("follows", "REPLACE", **follow._asdict())


def latest_follow(store: Store, channel: str, agent: str) -> Follow | None:
    """It may be one that ends the following."""
    rows = store.rows(
        f"SELECT {', '.join(Follow._fields)} FROM follows WHERE channel = ? AND agent = ?", channel, agent
    )
    return Follow(*rows[0]) if rows else None


def is_following(store: Store, channel: str, agent: str) -> bool:
    follow = latest_follow(store, channel, agent)
    return follow is not None and follow.state != REMOVED


def followed_by(store: Store, agent: str) -> list[Channel]:
    ids = store.rows("SELECT channel FROM follows WHERE agent = ? AND state IS NOT ?", agent, REMOVED)
    return [channel for (id,) in ids if (channel := get(store, id))]


def feeds(store: Store) -> tuple[Feed, ...]:
    """The machine's place in each team where an agent follows a topic."""
    query = (
        "SELECT DISTINCT root FROM follows JOIN channels ON channels.id = channel WHERE state IS NOT ? ORDER BY root"
    )
    places = {root: (store.get(f"feed {root}") or "").split() for (root,) in store.rows(query, REMOVED)}
    return tuple(Feed(root, Cursor(int(place[0]), place[1]) if place else None) for root, place in places.items())


def move_feed(store: Store, root: str, cursor: Cursor) -> None:
    store.put(f"feed {root}", f"{cursor.number} {cursor.tag}")


def restart_feeds(store: Store) -> None:
    store.change("DELETE FROM meta WHERE name LIKE 'feed %'")
