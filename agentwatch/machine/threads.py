"""Threads as one agent holds them."""

from collections.abc import Sequence
from typing import NamedTuple

from agentwatch.machine import messages
from agentwatch.machine.messages import Message
from agentwatch.machine.store import Store
from agentwatch.wire.ids import complete
from agentwatch.wire.names import Address


class Thread(NamedTuple):
    id: str
    messages: list[Message]  # Oldest first, and never empty.

    @property
    def shared(self) -> list[Message]:
        """Without refused mail, which reached nobody and brought nobody in."""
        return [message for message in self.messages if message.state != "refused"]

    @property
    def participants(self) -> list[Address]:
        named = (a for m in self.shared for a in (*m.place.participants, m.sender, m.recipient) if a.agent)
        return list(dict.fromkeys(named))


def load(store: Store, agent: str, id: str) -> Thread:
    return Thread(id, messages.select(store, "agent = ? AND thread = ? ORDER BY sent_at, seq", agent, id))


def find(store: Store, agent: str, prefix: str) -> Thread | None:
    """By the thread's id, or by that of any message in it."""
    span = (agent, prefix, prefix + "~")
    rows = store.rows("SELECT DISTINCT thread FROM messages WHERE agent = ? AND thread >= ? AND thread < ?", *span)
    rows = rows or store.rows("SELECT thread FROM messages WHERE +agent = ? AND id >= ? AND id < ?", *span)
    ids = [thread for (thread,) in rows]
    id = complete(prefix, ids) or complete("", ids)
    return load(store, agent, id) if id else None


def latest(store: Store, agents: Sequence[str], limit: int) -> list[Message]:
    """The last message of each of the threads that these agents hold, the newest first."""
    last = f"SELECT max(seq) FROM messages WHERE agent IN ({', '.join('?' * len(agents))}) GROUP BY thread"
    return messages.select(store, f"seq IN ({last}) ORDER BY seq DESC LIMIT ?", *agents, limit)
