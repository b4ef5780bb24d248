"""Unread mail and the rings that it is owed. All of it is rows, so a restart forgets nothing."""

import secrets
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, insert, or_, select, update

from agentwatch import limits
from agentwatch.doorbell import policy, webhook
from agentwatch.provisioner import doorbells, presence, settings, tables
from agentwatch.provisioner.database import Record
from agentwatch.provisioner.tables import rings, unread
from agentwatch.times import DAY
from agentwatch.wire.exchange import Wake
from agentwatch.wire.names import Address
from agentwatch.wire.routes import Route

_LEASE = 2 * limits.RING_DEADLINE  # After this, the process that claimed a ring is taken to be dead.
_HISTORY = 2 * DAY  # The policy looks back one day.
_MOST_NAMED = limits.RING_BYTES // 60  # More than fit into any ring.


class Ring(NamedTuple):
    id: str
    agent: Address
    url: str
    locked_secret: str
    body: bytes


def add(db: Connection, route: Route, number: int, expires_at: int, now: int) -> None:
    may_ring_at = policy.may_ring_at(now, presence.is_listening(db, route.recipient, now))
    mail = {"id": route.id, "number": number, "sender": str(route.sender), "sender_key": route.sender_key}
    timing = {"may_ring_at": may_ring_at, "expires_at": expires_at, "delivered": False, "rung": False, "named": False}
    db.execute(insert(unread).values(**route.recipient._asdict(), **mail, **timing))
    doorbells.plan(db, route.recipient, now)


def settle(db: Connection, now: int, *which: ColumnElement[bool]) -> list[Record]:
    """Stop ringing for some mail, and return it in the order in which it came."""
    settled = db.execute(delete(unread).where(*which).returning(unread)).all()
    for agent in {Address(mail.machine, mail.agent) for mail in settled}:
        _ring_next_for_the_unnamed(db, agent)
        doorbells.plan(db, agent, now)
    return sorted(settled, key=lambda mail: mail.number)


def wake(db: Connection, sender_key: str, id: str, now: int) -> Wake | None:
    """What will bring its recipient to a mail, if it is still unread."""
    mail = db.execute(select(unread).filter_by(sender_key=sender_key, id=id)).first()
    if mail is None:
        return None
    agent = Address(mail.machine, mail.agent)
    if presence.is_listening(db, agent, now):
        return policy.LISTENING
    bell = doorbells.bell(db, agent)
    return policy.forecast(bell, settings.quotas(db), now, rung=mail.rung) if bell else policy.NO_DOORBELL


def due(db: Connection, now: int) -> list[Address]:
    """The doorbells that may be due and that no live process is ringing."""
    bells = tables.doorbells.c
    query = select(bells.machine, bells.agent).where(
        or_(bells.due_at <= now, bells.planned_at > now + limits.CLOCK_SKEW),  # Or the clock went back.
        or_(bells.leased_at.is_(None), ~bells.leased_at.between(now - _LEASE, now + _LEASE)),
    )
    return [Address(*row) for row in db.execute(query)]


def claim(db: Connection, now: int) -> list[Ring]:
    """Lease each ring that is due."""
    settle(db, now, unread.c.expires_at <= now)
    return [_lease(db, agent, now) for agent in due(db, now) if doorbells.plan(db, agent, now) == now]


def finish(db: Connection, ring: Ring, outcome: webhook.Outcome, now: int) -> None:
    agent = ring.agent
    db.execute(insert(rings).values(id=ring.id, at=now, ok=outcome.ok, answer=outcome.answer, **agent._asdict()))
    doorbell = doorbells.find(db, agent)
    if doorbell is None or doorbell.ring_id != ring.id:
        return  # The operator changed the doorbell meanwhile.
    doorbells.change(db, agent, leased_at=None, answer=outcome.answer, declined=outcome.declined)
    if outcome.ok:
        fresh = update(unread).filter_by(rung=False, **agent._asdict())
        brought_news = db.execute(fresh.where(unread.c.number <= doorbell.ring_through).values(rung=True)).rowcount
        reminders = 0 if brought_news else doorbell.reminders + 1
        _ring_next_for_the_unnamed(db, agent)
        doorbells.change(db, agent, ring_id=None, failures=0, retry_at=None, reminders=reminders)
    else:
        failures = doorbell.failures + 1
        doorbells.change(db, agent, failures=failures, retry_at=now + policy.retry_delay(failures, outcome.retry_after))
    doorbells.plan(db, agent, now)


def sweep(db: Connection, now: int) -> None:
    settle(db, now, unread.c.expires_at <= now)
    db.execute(delete(rings).where(rings.c.at < now - _HISTORY))


def _ring_next_for_the_unnamed(db: Connection, agent: Address) -> None:
    """Once all that rings have named is read, mail that they only counted is new again."""
    named = select(unread).filter_by(rung=True, named=True, **agent._asdict())
    if db.execute(named.limit(1)).first() is None:
        db.execute(update(unread).filter_by(rung=True, **agent._asdict()).values(rung=False))


def _lease(db: Connection, agent: Address, now: int) -> Ring:
    doorbell = doorbells.find(db, agent)
    assert doorbell is not None
    span = select(func.count(), func.min(unread.c.number), func.max(unread.c.number))
    span = span.select_from(unread).filter_by(**agent._asdict())
    count, first, last = db.execute(span).one()

    # A receiver may drop a retry as a repeat. So mail that came after the first try is named in it, but
    # does not count as rung; and once the mail of the first try has been read, the ring is a new one.
    is_retry = doorbell.ring_id is not None and first <= doorbell.ring_through
    id, through = (doorbell.ring_id, doorbell.ring_through) if is_retry else (f"msg_{secrets.token_hex(12)}", last)
    doorbells.change(db, agent, ring_id=id, ring_through=through, leased_at=now)

    new_mail_first = select(unread).filter_by(**agent._asdict()).order_by(unread.c.rung, unread.c.number)
    mail = {webhook.Waiting(row.id, row.sender): row.number for row in db.execute(new_mail_first.limit(_MOST_NAMED))}
    named = sorted(list(mail)[: webhook.fitting(agent, list(mail))], key=mail.__getitem__)
    numbers = [mail[waiting] for waiting in named]
    db.execute(update(unread).where(unread.c.machine == agent.machine, unread.c.number.in_(numbers)).values(named=True))
    return Ring(id, agent, doorbell.url, doorbell.secret, webhook.body(agent, named, count))
