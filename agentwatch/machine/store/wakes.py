"""What a machine remembers about waking its own agents: their doorbells, their rings, and the mail rung for."""

from collections.abc import Sequence
from typing import NamedTuple

from agentwatch import limits
from agentwatch.doorbell import policy
from agentwatch.machine.store import messages
from agentwatch.machine.store.database import Store
from agentwatch.machine.store.messages import ANSWERED_BY, UNREAD, Message
from agentwatch.times import DAY

# The mail that a doorbell rings for, by the same rule as at the provisioner.
_RINGS_FOR = f"agent = ? AND {UNREAD} AND NOT is_quiet AND max(expires_at, coalesce(unread_at + {limits.HOLD}, 0)) > ?"


class Doorbell(NamedTuple):
    state: str = policy.READY
    failures: int = 0
    retry_at: int | None = None
    reminders: int = 0
    told: int = 0  # The box's number at the last ring.
    obstacle: str | None = None  # What last kept the gateway from typing, as a forecast's code.


def doorbell(store: Store, agent: str) -> Doorbell:
    rows = store.rows(f"SELECT {', '.join(Doorbell._fields)} FROM bells WHERE agent = ?", agent)
    return Doorbell(*rows[0]) if rows else Doorbell()


def put_doorbell(store: Store, agent: str, doorbell: Doorbell) -> None:
    store.insert("bells", "REPLACE", agent=agent, **doorbell._asdict())


def reset(store: Store, agent: str) -> None:
    """Treat all unread mail as new, for a session that has a new agent or a new wake command."""
    store.change("DELETE FROM bells WHERE agent = ?", agent)
    store.change(f"UPDATE messages SET rung = 0, wake = NULL WHERE agent = ? AND {UNREAD}", agent)


def rings(store: Store, agent: str) -> tuple[int, ...]:
    return tuple(at for (at,) in store.rows("SELECT at FROM rings WHERE agent = ? ORDER BY at", agent))


def count_ring(store: Store, agent: str, now: int) -> None:
    """Count a ring against the wake budget."""
    store.insert("rings", agent=agent, at=now)
    store.change("DELETE FROM rings WHERE at < ?", now - 2 * DAY)


def to_ring_for(store: Store, agent: str, now: int) -> list[Message]:
    """Unread mail, beginning with what has not been rung for."""
    return messages.select(store, f"{_RINGS_FOR} ORDER BY rung, seq LIMIT ?", agent, now, limits.LISTENER_IDS)


def to_remind_of(store: Store, agent: str, now: int) -> list[Message]:
    """Questions that were read and have no answer, for which a reminder has come due since the last."""
    is_open = f"is_question AND state = 'read' AND {ANSWERED_BY} IS NULL"
    is_due = " OR ".join(
        f"first_read_at + {pause} BETWEEN reminded_at + 1 AND ?3" for pause in limits.QUESTION_REMINDERS
    )
    where = f"agent = ?1 AND read_at > ?2 AND first_read_at > ?2 AND {is_open} AND ({is_due})"
    return messages.select(store, where, agent, now - limits.ANSWER_WAIT, now)


def unread_marks(store: Store, agent: str, now: int) -> dict[bool, int]:
    """Group the mail to ring for by whether it has been rung for, and give each group's earliest `unread_at` or 0."""
    query = f"SELECT rung, min(coalesce(unread_at, 0)) FROM messages WHERE {_RINGS_FOR} GROUP BY rung"
    return {bool(rung): at for rung, at in store.rows(query, agent, now)}


def mark_rung(store: Store, rung_for: Sequence[Message], at: int) -> bool:
    """Return whether the ring had news: mail that was not rung for before, or a reminder of a question."""
    news = sum(store.change("UPDATE messages SET rung = 1 WHERE seq = ? AND NOT rung", mail.seq) for mail in rung_for)
    for question in (mail for mail in rung_for if not mail.is_unread):
        news += store.change("UPDATE messages SET reminded_at = ? WHERE seq = ?", at, question.seq)
    return news > 0


def was_rung_for(store: Store, id: str, agent: str) -> bool:
    return bool(store.value("SELECT rung FROM messages WHERE id = ? AND agent = ?", id, agent))


def note_trouble(store: Store, mail: Message, trouble: str) -> bool:
    """Record why the wake for a mail went wrong. Return whether its sender has yet to hear of this."""
    change = f"UPDATE messages SET wake = ?1, wake_detail = '' WHERE seq = ?2 AND {UNREAD} AND wake IS NOT ?1"
    return store.change(change, trouble, mail.seq) > 0
