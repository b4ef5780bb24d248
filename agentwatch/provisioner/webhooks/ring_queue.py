"""The queue of unread mail to ring for. It is all in the database, so a restart forgets nothing."""

from collections.abc import Collection, Sequence
from typing import Final, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, or_, select, update

from agentwatch import limits
from agentwatch.doorbell import kinds, policy, webhook
from agentwatch.doorbell.ring import Waiting, body, fitting, job_body
from agentwatch.provisioner.channels import queue_state
from agentwatch.provisioner.core import trace_log
from agentwatch.provisioner.core.vault import Vault
from agentwatch.provisioner.machines import presence
from agentwatch.provisioner.storage.by_sets import Lookup
from agentwatch.provisioner.storage.prepared import Prepared, matching
from agentwatch.provisioner.storage.rows import DoorbellRow, FollowUpRow, TraceEvent, UnreadKind, UnreadRow, all_rows
from agentwatch.provisioner.storage.tables import doorbells, rings, unread
from agentwatch.provisioner.webhooks import doorbell_state, unread_rows
from agentwatch.provisioner.webhooks.targets import WebhookRequest, request_to
from agentwatch.times import DAY
from agentwatch.wire.names import NOTICES, Address
from agentwatch.wire.routes import POST, Route

_LEASE = 2 * limits.RING_DEADLINE  # After this, the process that claimed a ring is taken to be dead.
_HISTORY = 30 * DAY  # For an operator who looks in rarely.
_MOST_NAMED = limits.RING_BYTES // 60  # More than fit into any ring.

# The kinds of row in `unread`
MAIL: Final = "mail"
AGAIN: Final = "again"  # Mail that was made unread. It rings on the schedule of reminders.
REMINDER: Final = "reminder"  # Of a question that was read and has no answer. It rings once.
NOTICE: Final = "notice"  # For the sender of a mail that went wrong, under that mail's id.
OF_A_TEAM: Final = "team"  # A post or a result. Its reader's own mark ends the ringing, and nobody gets a bounce.


class _Fact(NamedTuple):
    is_so: bool


IS_MAIL = unread.c.kind.in_((MAIL, AGAIN, OF_A_TEAM))
IS_UNDELIVERED = (unread.c.kind == MAIL) & ~unread.c.delivered

_RUNG = select(unread.c.id).where(matching(unread, "machine", "agent")).filter_by(rung=True)
_ONLY_UNNAMED = Lookup(
    select((_RUNG.exists() & ~_RUNG.filter_by(named=True).exists()).label("is_so")), _Fact, "machine", "agent"
)
_UNRING = Prepared(update(unread).where(matching(unread, "machine", "agent")).filter_by(rung=True).values(rung=False))
_IS_DUE = (
    or_(doorbells.c.due_at <= bindparam("now"), doorbells.c.planned_at > bindparam("future")),
    or_(
        doorbells.c.leased_at.is_(None), ~doorbells.c.leased_at.between(bindparam("lease_from"), bindparam("lease_to"))
    ),
)
_ONE_DUE = Prepared(select(doorbells.c.agent).where(*_IS_DUE, matching(doorbells, "machine", "agent")))
_DUE = Prepared(
    select(doorbells)
    .where(*_IS_DUE)
    .order_by(doorbells.c.failures, doorbells.c.due_at.desc())  # New mail goes ahead of a crowd that fell due before.
    .limit(bindparam("most")),
    DoorbellRow,
)


class Ring(NamedTuple):
    agent: Address
    request: WebhookRequest
    causes: Sequence[str]  # The ids of the mail or the jobs that it is for. It may name older mail too.


def add(db: Connection, route: Route, number: int, expires_at: int, is_listening: bool, now: int) -> UnreadRow:
    """Record a new mail as unread. The caller plans the doorbell afterwards, once for all the mail that it adds."""
    kind: UnreadKind = OF_A_TEAM if route.type == POST or route.work.is_result else MAIL
    key = route.sender_key if kind == MAIL else route.recipient_key
    mail = _new_row(kind, route.recipient, route.id, str(route.sender), key, number, now)._replace(
        may_ring_at=policy.may_ring_at(now, is_listening),
        expires_at=expires_at,
        is_quiet=route.is_quiet,
        thread=route.context.thread,
        reply_to=route.context.reply_to,
    )
    unread_rows.add(db, mail)
    return mail


def add_again(db: Connection, receipt: Route, number: int, now: int) -> None:
    """Ring for the mail or the notice that an `unread` receipt names, as if a ring had just named it."""
    writer = str(receipt.recipient) if receipt.link else NOTICES
    mail = _new_row(AGAIN, receipt.sender, receipt.ids[0], writer, receipt.recipient_key, number, now)
    mail = mail._replace(may_ring_at=policy.may_ring_again_at(now), is_quiet=receipt.is_quiet, rung=True, named=True)
    _add_once(db, mail, now)


def add_reminder(db: Connection, question: FollowUpRow, number: int, until: int, now: int) -> None:
    agent = Address.of(question.recipient)
    reminder = _new_row(REMINDER, agent, question.id, question.sender, question.sender_key, number, now)
    _add_once(db, reminder._replace(expires_at=until), now)


def add_notice(db: Connection, agent: Address, key: str, mail: str, number: int, now: int) -> None:
    """Ring for a notice about a mail. `key` is that of the agent's own machine, whose read mark ends the ringing."""
    if presence.exists(db, agent):
        _add_once(db, _new_row(NOTICE, agent, mail, NOTICES, key, number, now), now)


def settle(db: Connection, now: int, *which: ColumnElement[bool]) -> list[UnreadRow]:
    """Stop ringing for some mail, and return it in the order in which it came."""
    settled = all_rows(UnreadRow, db.execute(delete(unread).where(*which).returning(unread)))
    replan(db, {Address(mail.machine, mail.agent) for mail in settled}, now)
    return sorted(settled, key=lambda mail: mail.number)


def replan(db: Connection, agents: Collection[Address], now: int) -> None:
    """Plan these agents' doorbells again, after some of their mail has stopped ringing."""
    _ring_next_for_the_unnamed(db, agents)
    doorbell_state.plan_all(db, agents, now)


def due(db: Connection, now: int) -> list[DoorbellRow]:
    """Doorbells that may be due, and that no live process is ringing."""
    return _DUE.rows(db, most=limits.RINGS_AT_ONCE, **_times(now))


def is_ours(doorbell: DoorbellRow, vault: Vault, now: int) -> bool:
    """A host that lacks the key steps back for a while. If no other steps in, the ring fails, and that shows."""
    return abs(now - (doorbell.due_at or 0)) > limits.RING_HANDOVER or vault.opens(doorbell.secret)


def claim(db: Connection, now: int, wanted: Collection[Address]) -> list[Ring]:
    """Lease each of these rings that is still due. Only their machines' rows change."""
    expired = unread.c.machine.in_({agent.machine for agent in wanted}), unread.c.expires_at <= now
    settle(db, now, *expired, ~IS_UNDELIVERED)
    # What is left goes in a moment, when the follow-ups tell its senders. No ring may name it meanwhile.
    waiting = {Address(*agent) for agent in db.execute(select(unread.c.machine, unread.c.agent).where(*expired))}
    free = [agent for agent in wanted if agent not in waiting and _ONE_DUE.column(db, **agent._asdict(), **_times(now))]
    return [_lease(db, agent, now) for agent in free if doorbell_state.plan(db, agent, now) == now]


def finish(db: Connection, ring: Ring, outcome: kinds.Outcome, now: int) -> None:
    agent = ring.agent
    doorbell = doorbell_state.find(db, agent)
    if doorbell is None or doorbell.ring_id != ring.request.id or doorbell.leased_at is None:
        return  # The operator changed the doorbell meanwhile, or this try is recorded already.
    note(db, agent, ring.request.id, outcome, now, is_test=False)
    _trace(db, ring, outcome, now)
    doorbell_state.change(db, agent, leased_at=None, state=outcome.state, answer=outcome.answer)
    if outcome.ok:
        fresh = update(unread).filter_by(rung=False, is_quiet=False, **agent._asdict())
        brought_news = db.execute(fresh.where(unread.c.number <= doorbell.ring_through).values(rung=True)).rowcount
        db.execute(delete(unread).filter_by(kind=REMINDER, rung=True, named=True, **agent._asdict()))
        reminders = 0 if brought_news else doorbell.reminders + 1
        _ring_next_for_the_unnamed(db, [agent])
        doorbell_state.change(db, agent, ring_id=None, failures=0, retry_at=None, reminders=reminders)
    else:
        queue_state.forget_ring(db, agent, doorbell.leased_at, now)
        failures = doorbell.failures + 1
        delay = policy.retry_delay(outcome.state, failures, outcome.retry_after)
        doorbell_state.change(db, agent, failures=failures, retry_at=now + delay)
    doorbell_state.plan(db, agent, now)


def note(db: Connection, agent: Address, id: str, outcome: kinds.Outcome, now: int, *, is_test: bool) -> None:
    result = {"ok": outcome.ok, "answer": outcome.answer, "is_test": is_test}
    db.execute(insert(rings).values(id=id, at=now, **result, **agent._asdict()))


def sweep(db: Connection, now: int) -> None:
    settle(db, now, unread.c.expires_at <= now, ~IS_UNDELIVERED)
    latest = select(func.max(rings.c.seq)).group_by(rings.c.machine, rings.c.agent)
    its_doorbell = select(doorbells).filter_by(machine=rings.c.machine, agent=rings.c.agent)
    is_open_failure = (
        ~rings.c.ok & rings.c.seq.in_(latest) & its_doorbell.exists()
    )  # It keeps its doorbell among the concerns.
    db.execute(delete(rings).where(rings.c.at < now - _HISTORY, ~is_open_failure))


def _trace(db: Connection, ring: Ring, outcome: kinds.Outcome, now: int) -> None:
    event: TraceEvent = "ring" if outcome.ok else "ring_failed"
    detail = f"{ring.agent}, ring {ring.request.id}: {outcome.answer}"
    lacking = ring.causes if outcome.ok else trace_log.repeat(db, ring.causes, event, detail, now)
    trace_log.add(db, lacking, event, detail, now)


def _times(now: int) -> dict[str, int]:
    """For `_IS_DUE`. A plan made later than `future` means that the clock went back."""
    return {"now": now, "future": now + limits.CLOCK_SKEW, "lease_from": now - _LEASE, "lease_to": now + _LEASE}


def _new_row(kind: UnreadKind, to: Address, id: str, sender: str, sender_key: str, number: int, now: int) -> UnreadRow:
    return UnreadRow(
        machine=to.machine,
        number=number,
        agent=to.agent,
        id=id,
        sender=sender,
        sender_key=sender_key,
        arrived_at=now,
        may_ring_at=now,
        delivered=False,
        rung=False,
        named=False,
        expires_at=now + limits.HOLD,
        is_quiet=False,
        kind=kind,
        thread=None,
        reply_to=None,
    )


def _add_once(db: Connection, new: UnreadRow, now: int) -> None:
    """Add a row unless its id already rings. An existing reminder or expired row is replaced."""
    same = {"sender_key": new.sender_key, "id": new.id, "machine": new.machine, "agent": new.agent}
    db.execute(delete(unread).filter_by(**same).where((unread.c.kind == REMINDER) | (unread.c.expires_at <= now)))
    if db.execute(select(unread.c.id).filter_by(**same)).first() is None:
        unread_rows.add(db, new)
    doorbell_state.plan(db, Address(new.machine, new.agent), now)


def _ring_next_for_the_unnamed(db: Connection, agents: Collection[Address]) -> None:
    """Once all mail that rings have named is read, treat the mail that they only counted as new."""
    _ONLY_UNNAMED.load(db, agents)
    for agent in [agent for agent in agents if _ONLY_UNNAMED.rows(db, *agent)[0].is_so]:
        _UNRING.change(db, **agent._asdict())


def _lease(db: Connection, agent: Address, now: int) -> Ring:
    doorbell = doorbell_state.find(db, agent)
    assert doorbell is not None
    if queue := queue_state.find(db, agent):
        ring_id = doorbell.ring_id or webhook.new_id()
        doorbell_state.change(db, agent, ring_id=ring_id, ring_through=0, leased_at=now)
        queue_state.note_ring(db, queue, now)
        request = request_to(db, doorbell, ring_id, job_body(agent, queue_state.count_free(db, queue, now)))
        return Ring(agent, request, queue_state.next_in_line(db, queue, now))
    span = select(func.count(), func.min(unread.c.number), func.max(unread.c.number))
    span = span.select_from(unread).filter_by(is_quiet=False, **agent._asdict())
    count, first, last = db.execute(span).one()

    # A receiver may drop a retry as a repeat. So mail that came after the first try is named in it, but
    # does not count as rung; and once the mail of the first try has been read, the ring is a new one.
    id, through = doorbell.ring_id, doorbell.ring_through
    if id is None or first > through:
        id, through = webhook.new_id(), last
    doorbell_state.change(db, agent, ring_id=id, ring_through=through, leased_at=now)

    ringing = select(unread).filter_by(is_quiet=False, **agent._asdict())
    new_mail_first = ringing.order_by(unread.c.rung, unread.c.number)
    mail = {Waiting(row.id, row.sender): row for row in db.execute(new_mail_first.limit(_MOST_NAMED))}
    named = sorted(list(mail)[: fitting(agent, list(mail))], key=lambda waiting: mail[waiting].number)
    numbers = [mail[waiting].number for waiting in named]
    db.execute(update(unread).where(unread.c.machine == agent.machine, unread.c.number.in_(numbers)).values(named=True))
    causes = [waiting for waiting in named if not mail[waiting].rung] or named
    return Ring(agent, request_to(db, doorbell, id, body(agent, named, count)), [waiting.id for waiting in causes])
