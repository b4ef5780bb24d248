"""A local agent's state as the doorbell policy sees it. Here a ring is a notice, or a run of the wake command."""

from collections.abc import Sequence
from typing import NamedTuple

from agentwatch import limits
from agentwatch.doorbell import forecasts, policy
from agentwatch.limits import Quotas
from agentwatch.machine.machine import Machine
from agentwatch.machine.state.sessions import Session
from agentwatch.machine.store import status, wakes
from agentwatch.machine.store.database import Store
from agentwatch.machine.store.messages import Message
from agentwatch.machine.store.wakes import Doorbell
from agentwatch.machine.tunnel import activity
from agentwatch.wire.http.exchange import Forecast


class Ring(NamedTuple):
    agent: str
    mail: Sequence[Message]
    through: int  # The box's number, when it was decided on.
    at: int

    @property
    def only_reminds(self) -> bool:
        """Whether the ring is only about questions that were read and not answered."""
        return not any(mail.is_unread for mail in self.mail)


def due(machine: Machine, agent: str) -> Ring | None:
    """The ring that the agent should get now, if any."""
    store, now = machine.store, machine.clock()
    if policy.next_ring(_bell(store, agent, now), Quotas(), now) != now:
        return None
    mail = wakes.to_remind_of(store, agent, now) + wakes.to_ring_for(store, agent, now)
    return Ring(agent, mail[: limits.LISTENER_IDS], machine.cursor.number if machine.cursor else 0, now)


def due_in(machine: Machine, session: Session) -> Ring | None:
    return None if session.wake_is_off else due(machine, session.name)


def rang(store: Store, ring: Ring) -> None:
    name = ring.agent
    has_news = wakes.mark_rung(store, ring.mail, ring.at)
    wakes.put_doorbell(
        store, name, Doorbell(reminders=0 if has_news else wakes.doorbell(store, name).reminders + 1, told=ring.through)
    )


def failed(store: Store, name: str, state: str, now: int) -> None:
    record = wakes.doorbell(store, name)
    retry_at = now + policy.retry_delay(state, record.failures + 1, None)
    wakes.put_doorbell(store, name, record._replace(state=state, failures=record.failures + 1, retry_at=retry_at))


def set_obstacle(store: Store, name: str, obstacle: str | None) -> None:
    if (record := wakes.doorbell(store, name)).obstacle != obstacle:
        wakes.put_doorbell(store, name, record._replace(obstacle=obstacle))


def forecast(machine: Machine, session: Session) -> Forecast:
    """How the session would be woken for a mail that came now."""
    record, now = wakes.doorbell(machine.store, session.name), machine.clock()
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
        is_told = wakes.was_rung_for(machine.store, mail.id, session.name)
        wake = forecasts.wake(forecast(machine, session), is_told=is_told) if has_gateway else forecasts.ASLEEP
        status.set_wake(machine.store, mail.id, wake)


def _bell(store: Store, name: str, now: int) -> policy.Bell:
    record = wakes.doorbell(store, name)
    marks = wakes.unread_marks(store, name, now)
    return policy.Bell(
        fresh_at=now if False in marks or wakes.to_remind_of(store, name, now) else None,
        rung_unread=True in marks,
        rings=wakes.rings(store, name),
        reminders=record.reminders,
        state=record.state,
        retry_at=record.retry_at,
        remind_from=policy.may_ring_again_at(marks.get(True, 0)),
    )
