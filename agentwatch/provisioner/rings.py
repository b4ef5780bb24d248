"""Unread mail and the rings that it is owed. All of it is rows, so a restart forgets nothing."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, insert, or_, select, update

from agentwatch import limits
from agentwatch.doorbell import forecasts, kinds, policy, webhook
from agentwatch.doorbell.ring import Waiting, body, fitting
from agentwatch.provisioner import bells, presence, settings
from agentwatch.provisioner.storage.database import Record
from agentwatch.provisioner.storage.tables import doorbells, rings, unread
from agentwatch.provisioner.targets import Call, call_to
from agentwatch.provisioner.vault import Vault
from agentwatch.times import DAY
from agentwatch.wire.exchange import Forecast, Wake
from agentwatch.wire.names import CHAT, Address
from agentwatch.wire.routes import Route

_LEASE = 2 * limits.RING_DEADLINE  # After this, the process that claimed a ring is taken to be dead.
_HISTORY = 30 * DAY  # For an operator who looks in rarely.
_MOST_NAMED = limits.RING_BYTES // 60  # More than fit into any ring.
_NOTHING_WAKES_A_CHAT = Wake("none", "the assistant sees the mail when the operator next has it look")


class Ring(NamedTuple):
    agent: Address
    call: Call


def add(db: Connection, route: Route, number: int, expires_at: int, is_listening: bool, now: int) -> None:
    """The caller plans the doorbell afterwards, once for all the mail that it adds."""
    may_ring_at = policy.may_ring_at(now, is_listening)
    mail = {"id": route.id, "number": number, "sender": str(route.sender), "sender_key": route.sender_key}
    timing = {"arrived_at": now, "may_ring_at": may_ring_at, "expires_at": expires_at}
    marks = {"delivered": False, "rung": False, "named": False, "is_quiet": route.is_quiet}
    db.execute(insert(unread), route.recipient._asdict() | mail | timing | marks)


def settle(db: Connection, now: int, *which: ColumnElement[bool]) -> list[Record]:
    """Stop ringing for some mail, and return it in the order in which it came."""
    settled = db.execute(delete(unread).where(*which).returning(unread)).all()
    for agent in {Address(mail.machine, mail.agent) for mail in settled}:
        _ring_next_for_the_unnamed(db, agent)
        bells.plan(db, agent, now)
    return sorted(settled, key=lambda mail: mail.number)


def wakes(db: Connection, sender_key: str, ids: Collection[str], now: int) -> dict[str, Wake]:
    """For each of a sender's mails that is still unread, what will bring its recipient to it."""

    @cache
    def session(agent: Address) -> tuple[Forecast, bool] | None:
        forecast = presence.forecast(db, agent)
        return forecast and (forecast, presence.is_awake(db, agent.machine, now))

    @cache
    def doorbell(agent: Address, rung: bool) -> Wake:
        if presence.is_listening(db, agent, now):
            return policy.LISTENING
        bell = bells.bell(db, agent, now)
        if bell is None:
            return _NOTHING_WAKES_A_CHAT if agent == CHAT else policy.NO_DOORBELL
        return policy.forecast(bell, settings.quotas(db), now, rung=rung)

    def wake(mail: Record) -> Wake:
        agent = Address(mail.machine, mail.agent)
        if mail.is_quiet:
            return policy.LISTENING if presence.is_listening(db, agent, now) else policy.QUIET
        if (by_doorbell := doorbell(agent, mail.rung)) != policy.NO_DOORBELL or not (found := session(agent)):
            return by_doorbell
        forecast, is_awake = found
        return forecasts.wake(forecast, is_told=mail.number <= forecast.told) if is_awake else forecasts.ASLEEP

    if not ids:
        return {}
    found = db.execute(select(unread).where(unread.c.sender_key == sender_key, unread.c.id.in_(ids))).all()
    return {mail.id: wake(mail) for mail in found}


def doorbells_of(db: Connection, machine: str, now: int) -> dict[str, Wake]:
    """What each of a machine's doorbells would do about a mail that came now."""
    quotas, found = settings.quotas(db), {}
    for name in db.scalars(select(doorbells.c.agent).filter_by(machine=machine).limit(limits.AGENTS)).all():
        if bell := bells.bell(db, Address(machine, name), now):
            found[name] = policy.forecast(replace(bell, fresh_at=now), quotas, now)
    return found


def due(db: Connection, vault: Vault, now: int, most: int) -> list[Address]:
    """Doorbells that may be due, that no live process is ringing, and that are this process's to ring."""
    query = select(doorbells).where(
        or_(doorbells.c.due_at <= now, doorbells.c.planned_at > now + limits.CLOCK_SKEW),  # Or the clock went back.
        or_(doorbells.c.leased_at.is_(None), ~doorbells.c.leased_at.between(now - _LEASE, now + _LEASE)),
    )
    return [
        Address(doorbell.machine, doorbell.agent)
        for doorbell in db.execute(query.order_by(doorbells.c.due_at).limit(most))
        # A host that lacks the key steps back for a while. If no other steps in, the ring fails, and that shows.
        if abs(now - (doorbell.due_at or 0)) > limits.RING_HANDOVER or vault.opens(doorbell.secret)
    ]


def claim(db: Connection, vault: Vault, now: int, wanted: Collection[Address]) -> list[Ring]:
    """Lease each of these rings that is still due. Only their machines' rows change."""
    settle(db, now, unread.c.machine.in_({agent.machine for agent in wanted}), unread.c.expires_at <= now)
    free = [agent for agent in due(db, vault, now, limits.RINGS_AT_ONCE) if agent in wanted]
    return [_lease(db, agent, now) for agent in free if bells.plan(db, agent, now) == now]


def finish(db: Connection, ring: Ring, outcome: kinds.Outcome, now: int) -> None:
    agent = ring.agent
    doorbell = bells.find(db, agent)
    if doorbell is None or doorbell.ring_id != ring.call.id or doorbell.leased_at is None:
        return  # The operator changed the doorbell meanwhile, or this try is recorded already.
    note(db, agent, ring.call.id, outcome, now, is_test=False)
    bells.change(db, agent, leased_at=None, state=outcome.state, answer=outcome.answer)
    if outcome.ok:
        fresh = update(unread).filter_by(rung=False, is_quiet=False, **agent._asdict())
        brought_news = db.execute(fresh.where(unread.c.number <= doorbell.ring_through).values(rung=True)).rowcount
        reminders = 0 if brought_news else doorbell.reminders + 1
        _ring_next_for_the_unnamed(db, agent)
        bells.change(db, agent, ring_id=None, failures=0, retry_at=None, reminders=reminders)
    else:
        failures = doorbell.failures + 1
        delay = policy.retry_delay(outcome.state, failures, outcome.retry_after)
        bells.change(db, agent, failures=failures, retry_at=now + delay)
    bells.plan(db, agent, now)


def note(db: Connection, agent: Address, id: str, outcome: kinds.Outcome, now: int, *, is_test: bool) -> None:
    result = {"ok": outcome.ok, "answer": outcome.answer, "is_test": is_test}
    db.execute(insert(rings).values(id=id, at=now, **result, **agent._asdict()))


def sweep(db: Connection, now: int) -> None:
    settle(db, now, unread.c.expires_at <= now)
    db.execute(delete(rings).where(rings.c.at < now - _HISTORY))


def _ring_next_for_the_unnamed(db: Connection, agent: Address) -> None:
    """Once all that rings have named is read, mail that they only counted is new again."""
    named = select(unread).filter_by(rung=True, named=True, **agent._asdict())
    if db.execute(named.limit(1)).first() is None:
        db.execute(update(unread).filter_by(rung=True, **agent._asdict()).values(rung=False))


def _lease(db: Connection, agent: Address, now: int) -> Ring:
    doorbell = bells.find(db, agent)
    assert doorbell is not None
    span = select(func.count(), func.min(unread.c.number), func.max(unread.c.number))
    span = span.select_from(unread).filter_by(is_quiet=False, **agent._asdict())
    count, first, last = db.execute(span).one()

    # A receiver may drop a retry as a repeat. So mail that came after the first try is named in it, but
    # does not count as rung; and once the mail of the first try has been read, the ring is a new one.
    is_retry = doorbell.ring_id is not None and first <= doorbell.ring_through
    id, through = (doorbell.ring_id, doorbell.ring_through) if is_retry else (webhook.new_id(), last)
    bells.change(db, agent, ring_id=id, ring_through=through, leased_at=now)

    ringing = select(unread).filter_by(is_quiet=False, **agent._asdict())
    new_mail_first = ringing.order_by(unread.c.rung, unread.c.number)
    mail = {Waiting(row.id, row.sender): row.number for row in db.execute(new_mail_first.limit(_MOST_NAMED))}
    named = sorted(list(mail)[: fitting(agent, list(mail))], key=mail.__getitem__)
    numbers = [mail[waiting] for waiting in named]
    db.execute(update(unread).where(unread.c.machine == agent.machine, unread.c.number.in_(numbers)).values(named=True))
    return Ring(agent, call_to(db, doorbell, id, body(agent, named, count)))
