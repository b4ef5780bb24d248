"""What the provisioner does about a mail when time passes and nothing happens.

- Mail that expires undelivered bounces.
- A question that was read rings again. If no answer comes, or nobody reads it, it bounces.
- The attachments of a delivered mail wait for it to be read. If they cannot, both ends get a bounce.
"""

from collections.abc import Iterable
from typing import Final, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from agentwatch import limits
from agentwatch.provisioner.core import trace_log
from agentwatch.provisioner.mail import attachments, bounces, boxes, room
from agentwatch.provisioner.storage.by_sets import Lookup
from agentwatch.provisioner.storage.prepared import matching
from agentwatch.provisioner.storage.rows import FollowUpRow, Topic, UnreadRow, all_rows
from agentwatch.provisioner.storage.tables import follow_ups, unread
from agentwatch.provisioner.teams import seats
from agentwatch.provisioner.webhooks import doorbell_state, ring_queue
from agentwatch.wire import reasons, routes
from agentwatch.wire.attachments import kept_until
from agentwatch.wire.items import long_hold_end
from agentwatch.wire.names import ASSISTANT, Address
from agentwatch.wire.routes import Route

_ANSWER: Final = "answer"
_ATTACHMENTS: Final = "attachments"

_AT_ONCE = 100  # Keeps a backlog from holding up the writer.

_OF_MAIL = Lookup(select(follow_ups).where(matching(follow_ups, "sender_key", "id")), FollowUpRow, "sender_key", "id")
_DUE = select(follow_ups).where(follow_ups.c.due_at <= bindparam("now")).order_by(follow_ups.c.due_at)
_EXPIRED = (
    select(unread)
    .where(unread.c.expires_at <= bindparam("now"), ring_queue.IS_UNDELIVERED)
    .order_by(unread.c.expires_at)
)


class Plan(NamedTuple):
    reminder_at: int | None
    notice_at: int


def load(db: Connection, keys_and_ids: Iterable[tuple[str, str]]) -> None:
    """Of the mail that replies and receipts name."""
    _OF_MAIL.load(db, keys_and_ids)


def note_mail(db: Connection, mail: Route, expires_at: int, now: int) -> None:
    if mail.context.is_question:
        _add(db, mail, _ANSWER, expires_at)
    if mail.attachments and mail.recipient.machine != ASSISTANT:  # It cannot save them.
        _add(db, mail, _ATTACHMENTS, expires_at)
    if id := mail.context.reply_to:
        question = _question(db, mail.recipient_key, id)
        if question and question.recipient == str(mail.sender):
            _end(db, question)
            trace_log.add(db, [id], "answered", f"with {mail.id}", now)
            reminder = unread.c.kind == ring_queue.REMINDER
            ring_queue.settle(db, now, unread.c.sender_key == question.sender_key, unread.c.id == id, reminder)


def note_receipt(db: Connection, receipt: Route, number: int, now: int) -> None:
    """Update the follow-ups that a receipt names. `number` is its entry's in the box of the mail's sender."""
    named = _OF_MAIL.rows_of_all(db, ((receipt.recipient_key, id) for id in receipt.ids))
    if receipt.link is None:  # The sender's own mark, by which it says that it needs no further word on a question.
        for question in (each for each in named if each.topic == _ANSWER):
            _end(db, question)
        return
    for each in (each for each in named if each.recipient_key == receipt.sender_key and each.read_at is None):
        if receipt.state == routes.REFUSED:
            _end(db, each)
        elif receipt.state == routes.DELIVERED:
            _change(db, each, receipt=number)
            if each.topic == _ATTACHMENTS:
                _keep_attachments(db, each, long_hold_end(each.expires_at))
        elif each.topic == _ATTACHMENTS:
            _keep_attachments(db, each, kept_until(each.expires_at, now))
            _end(db, each)
        else:
            pause = limits.QUESTION_REMINDERS[0] if receipt.remind else limits.ANSWER_WAIT
            _change(db, each, receipt=number, read_at=now, due_at=now + pause)


def plan_for(db: Connection, sender_key: str, id: str) -> Plan | None:
    """What follows for a question that was read, unless an answer comes."""
    question = _question(db, sender_key, id)
    if question is None or question.read_at is None:
        return None
    deadline = question.read_at + limits.ANSWER_WAIT
    rings = question.due_at < deadline and doorbell_state.find(db, Address.of(question.recipient))
    return Plan(question.due_at if rings else None, deadline)


def forget_unread(db: Connection, recipient_key: str) -> None:
    """Drop the follow-ups of unread mail to a key that has ended. Its senders get a bounce instead."""
    db.execute(delete(follow_ups).filter_by(recipient_key=recipient_key, read_at=None))


def are_due(db: Connection, now: int) -> bool:
    return any(db.execute(query.limit(1), {"now": now}).first() for query in (_DUE, _EXPIRED))


def run_due(db: Connection, now: int) -> set[str]:
    """Do some of what is due, and return the boxes that may have grown. The transaction's scope is everything."""
    touched = set()
    for mail in all_rows(UnreadRow, db.execute(_EXPIRED.limit(_AT_ONCE), {"now": now})):
        ring_queue.settle(db, now, unread.c.machine == mail.machine, unread.c.number == mail.number)
        bounces.tell_sender(db, mail, reasons.EXPIRED, now)
        touched.add(mail.sender_key)
    for each in all_rows(FollowUpRow, db.execute(_DUE.limit(_AT_ONCE), {"now": now})):
        if each.receipt is None:  # It was never delivered, and has expired as any mail does.
            _end(db, each)
        else:
            (_chase_answer if each.topic == _ANSWER else _review_attachments)(db, each, now)
            touched |= {each.sender_key, each.recipient_key}
    return touched


def _question(db: Connection, sender_key: str, id: str) -> FollowUpRow | None:
    return next((each for each in _OF_MAIL.rows(db, sender_key, id) if each.topic == _ANSWER), None)


def _chase_answer(db: Connection, question: FollowUpRow, now: int) -> None:
    if question.read_at is None or now >= (deadline := question.read_at + limits.ANSWER_WAIT):
        _end(db, question)
        bounces.tell_asker(db, question, now)
        return
    # Each thing that rings has an entry of its own, whose number tells which ring was for it.
    has_doorbell = doorbell_state.find(db, Address.of(question.recipient))
    if has_doorbell and (number := boxes.append_own(db, question.recipient_key, boxes.Content(question.id, deadline))):
        ring_queue.add_reminder(db, question, number, deadline, now)
    reminders = (question.read_at + pause for pause in limits.QUESTION_REMINDERS)
    _change(db, question, due_at=next((at for at in reminders if at > now), deadline))


def _review_attachments(db: Connection, mail: FollowUpRow, now: int) -> None:
    """Keep or delete the attachments of a delivered, unread mail whose hold or long hold has ended."""
    is_short_lived = seats.shared_seat(db, Address.of(mail.sender).machine, now)  # Its sender leaves nothing behind.
    if now < long_hold_end(mail.expires_at) and not is_short_lived and room.can_keep_longer(db, mail.sender_key):
        _change(db, mail, due_at=long_hold_end(mail.expires_at))
        return
    _end(db, mail)
    _keep_attachments(db, mail, now)
    for box in (mail.sender_key, mail.recipient_key):
        bounces.add(db, box, mail.id, reasons.ATTACHMENTS_GONE, now)
    trace_log.add(db, [mail.id], "notice", "for both ends: its attachments were deleted before it was read", now)


def _keep_attachments(db: Connection, mail: FollowUpRow, until: int) -> None:
    attachments.keep(db, mail.sender_key, tuple(mail.attachments.split()), until)


def _add(db: Connection, mail: Route, topic: Topic, expires_at: int) -> None:
    key = {"sender_key": mail.sender_key, "id": mail.id, "topic": topic}
    ends = {"sender": str(mail.sender), "recipient": str(mail.recipient), "recipient_key": mail.recipient_key}
    db.execute(delete(follow_ups).filter_by(**key))  # A --key gives an id out again once its mail has left the box.
    db.execute(
        insert(follow_ups).values(
            attachments=" ".join(mail.attachments), expires_at=expires_at, due_at=expires_at, **key, **ends
        )
    )


def _change(db: Connection, row: FollowUpRow, **values: int) -> None:
    db.execute(update(follow_ups).filter_by(sender_key=row.sender_key, id=row.id, topic=row.topic).values(**values))


def _end(db: Connection, row: FollowUpRow) -> None:
    db.execute(delete(follow_ups).filter_by(sender_key=row.sender_key, id=row.id, topic=row.topic))
