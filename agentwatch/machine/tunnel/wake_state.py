"""A session's state as the doorbell policy sees it. Here a ring is a typed notice, or a run of the wake command."""

from collections.abc import Sequence
from typing import NamedTuple

from agentwatch import limits
from agentwatch.doorbell import forecasts, policy
from agentwatch.limits import Quotas
from agentwatch.machine.machine import Machine
from agentwatch.machine.state.sessions import Session
from agentwatch.machine.store import messages, status
from agentwatch.machine.store.database import Store
from agentwatch.machine.store.messages import ANSWERED_BY, UNREAD, Message
from agentwatch.machine.tunnel import activity
from agentwatch.times import DAY
from agentwatch.wire.http.exchange import Forecast

# As at the provisioner.
_RINGS_FOR = f"agent = ? AND {UNREAD} AND NOT is_quiet AND max(expires_at, coalesce(unread_at + {limits.HOLD}, 0)) > ?"


class Ring(NamedTuple):
    session: Session
    mail: Sequence[Message]
    through: int  # The box's number, when it was decided on.
    at: int

    @property
    def only_reminds(self) -> bool:
        """Of questions that were read."""
        return not any(mail.is_unread for mail in self.mail)


class _Record(NamedTuple):
    state: str = policy.READY
    failures: int = 0
    retry_at: int | None = None
    reminders: int = 0
    told: int = 0
    obstacle: str | None = None  # To typing, as the gateway last saw it: a forecast's code.


def due(machine: Machine, session: Session) -> Ring | None:
    store, now = machine.store, machine.clock()
    if session.wake_is_off or policy.next_ring(_bell(store, session.name, now), Quotas(), now) != now:
        return None
    mail = messages.select(store, f"{_RINGS_FOR} ORDER BY rung, seq LIMIT ?", session.name, now, limits.LISTENER_IDS)
    mail = (_to_remind_of(store, session.name, now) + mail)[: limits.LISTENER_IDS]
    return Ring(session, mail, machine.cursor.number if machine.cursor else 0, now)


def rang(store: Store, ring: Ring) -> None:
    name = ring.session.name
    news = sum(store.change("UPDATE messages SET rung = 1 WHERE seq = ? AND NOT rung", mail.seq) for mail in ring.mail)
    for question in (mail for mail in ring.mail if not mail.is_unread):
        news += store.change("UPDATE messages SET reminded_at = ? WHERE seq = ?", ring.at, question.seq)
    _put(store, name, _Record(reminders=0 if news else _record(store, name).reminders + 1, told=ring.through))


def count_ring(store: Store, name: str, now: int) -> None:
    """Against the wake budget."""
    store.change("INSERT INTO rings VALUES (?, ?)", name, now)
    store.change("DELETE FROM rings WHERE at < ?", now - 2 * DAY)


def failed(store: Store, name: str, state: str, now: int) -> None:
    record = _record(store, name)
    retry_at = now + policy.retry_delay(state, record.failures + 1, None)
    _put(store, name, record._replace(state=state, failures=record.failures + 1, retry_at=retry_at))


def note_trouble(store: Store, mail: Message, trouble: str) -> bool:
    """Return whether its sender has yet to hear of this."""
    change = f"UPDATE messages SET wake = ?1, wake_detail = '' WHERE seq = ?2 AND {UNREAD} AND wake IS NOT ?1"
    return store.change(change, trouble, mail.seq) > 0


def set_obstacle(store: Store, name: str, obstacle: str | None) -> None:
    if (record := _record(store, name)).obstacle != obstacle:
        _put(store, name, record._replace(obstacle=obstacle))


def reset(store: Store, name: str) -> None:
    """The session has a new agent or a new wake command, to which all unread mail is news."""
    store.change("DELETE FROM bells WHERE agent = ?", name)
    store.change(f"UPDATE messages SET rung = 0, wake = NULL WHERE agent = ? AND {UNREAD}", name)


def forecast(machine: Machine, session: Session) -> Forecast:
    """For a mail that comes now."""
    record, now = _record(machine.store, session.name), machine.clock()
    at = policy.next_ring(_bell(machine.store, session.name, now)._replace(fresh_at=now), Quotas(), now) or now
    doing = activity.read(machine.home, session)
    if session.wake_is_off:
        code, number = forecasts.OFF, 0
    elif session.hibernation and record.failures:
        code = forecasts.WAKE_FAILED if record.state == policy.FAILING else forecasts.WAKE_DECLINED
        number = record.retry_at or now
    elif session.hibernation and record.obstacle:
        code, number = record.obstacle, 0
    elif session.hibernation:
        code, number = (forecasts.MERGED, at) if at > now else (forecasts.HIBERNATING, session.hibernation.eta)
    elif session.has_exited:
        code, number = forecasts.EXITED, 0
    elif doing is None or not doing.is_idle:
        code, number = forecasts.BUSY if doing else forecasts.UNHOOKED, 0
    elif record.obstacle in (forecasts.ATTENDED, forecasts.DRAFT, forecasts.UNHOOKED):
        code, number = record.obstacle, 0
    elif at > now:
        code, number = forecasts.MERGED, at
    else:
        code, number = forecasts.IDLE, 0
    return Forecast(code, number, record.told)


def forecast_all(machine: Machine) -> dict[str, Forecast]:
    return {session.name: forecast(machine, session) for session in machine.sessions}


def forecast_local(machine: Machine, mail: Message, *, has_gateway: bool) -> None:
    """Record the wake of mail between two sessions, which the provisioner knows nothing of."""
    if mail.is_quiet:
        status.set_wake(machine.store, mail.id, policy.QUIET)
    elif session := machine.sessions.get(mail.recipient.agent):
        is_told = machine.store.value("SELECT rung FROM messages WHERE id = ? AND agent = ?", mail.id, session.name)
        wake = forecasts.wake(forecast(machine, session), is_told=bool(is_told)) if has_gateway else forecasts.ASLEEP
        status.set_wake(machine.store, mail.id, wake)


def _bell(store: Store, name: str, now: int) -> policy.Bell:
    record = _record(store, name)
    query = f"SELECT rung, min(coalesce(unread_at, 0)) FROM messages WHERE {_RINGS_FOR} GROUP BY rung"
    marks = dict(map(tuple, store.rows(query, name, now)))
    return policy.Bell(
        fresh_at=now if 0 in marks or _to_remind_of(store, name, now) else None,
        rung_unread=1 in marks,
        rings=tuple(at for (at,) in store.rows("SELECT at FROM rings WHERE agent = ? ORDER BY at", name)),
        reminders=record.reminders,
        state=record.state,
        retry_at=record.retry_at,
        remind_from=policy.may_ring_again_at(marks.get(1, 0)),
    )


def _to_remind_of(store: Store, name: str, now: int) -> list[Message]:
    """Questions that were read and have no answer, for which a reminder has come due since the last."""
    is_open = f"is_question AND state = 'read' AND {ANSWERED_BY} IS NULL"
    is_due = " OR ".join(
        f"first_read_at + {pause} BETWEEN reminded_at + 1 AND ?3" for pause in limits.QUESTION_REMINDERS
    )
    return messages.select(
        store,
        f"agent = ?1 AND read_at > ?2 AND first_read_at > ?2 AND {is_open} AND ({is_due})",
        name,
        now - limits.ANSWER_WAIT,
        now,
    )


def _record(store: Store, name: str) -> _Record:
    rows = store.rows(f"SELECT {', '.join(_Record._fields)} FROM bells WHERE agent = ?", name)
    return _Record(*rows[0]) if rows else _Record()


def _put(store: Store, name: str, record: _Record) -> None:
    store.change(
        f"REPLACE INTO bells (agent, {', '.join(_Record._fields)}) VALUES (?, ?, ?, ?, ?, ?, ?)", name, *record
    )
