"""Read marks of posts and results. These earn no receipts: a mark goes only into the machine's own box."""

from collections import defaultdict

from agentwatch import limits
from agentwatch.machine.store import stored_channels
from agentwatch.machine.store.database import Store
from agentwatch.machine.store.messages import Message
from agentwatch.wire.items import Draft, Party
from agentwatch.wire.routes import READ
from agentwatch.wire.sending import receipt_drafts


def owe(store: Store, message: Message, now: int) -> None:
    if channel := stored_channels.get(store, message.link):
        store.insert("marks", "REPLACE", id=message.id, agent=message.agent, root=channel.root, is_owed=True, at=now)


def note(store: Store, id: str, agent: str, root: str, at: int) -> None:
    store.insert("marks", "IGNORE", id=id, agent=agent, root=root, is_owed=False, at=at)


def drop(store: Store, id: str, agent: str) -> None:
    store.change("DELETE FROM marks WHERE id = ? AND agent = ?", id, agent)


def has(store: Store, id: str, agent: str) -> bool:
    return store.value("SELECT 1 FROM marks WHERE id = ? AND agent = ?", id, agent) is not None


def are_owed(store: Store) -> bool:
    return store.value("SELECT 1 FROM marks WHERE is_owed LIMIT 1") is not None


def drafts(store: Store, me: Party) -> list[Draft]:
    """Turn all that are owed into items. The caller posts them in the same transaction."""
    owed: dict[tuple[str, str], list[str]] = defaultdict(list)
    for id, agent, root in store.rows("SELECT id, agent, root FROM marks WHERE is_owed"):
        owed[agent, root].append(id)
    if owed:
        store.change("UPDATE marks SET is_owed = 0 WHERE is_owed")
    return [
        draft._replace(agent=agent, team=root)
        for (agent, root), ids in owed.items()
        for draft in receipt_drafts(me, None, READ, ids)
    ]


def forget_old(store: Store, now: int) -> None:
    store.change("DELETE FROM marks WHERE at < ? AND NOT is_owed", now - limits.HOLD)
