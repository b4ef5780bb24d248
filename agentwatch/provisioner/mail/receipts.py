"""Updates the table of unread mail from the routes of receipts."""

from collections.abc import Iterable
from itertools import islice

from sqlalchemy import Connection

from agentwatch import limits
from agentwatch.provisioner.core import trace_log
from agentwatch.provisioner.mail import bounces, follow_ups
from agentwatch.provisioner.storage.rows import TraceEvent, UnreadRow
from agentwatch.provisioner.webhooks import ring_queue, unread_rows
from agentwatch.wire.names import NOTICES, Address
from agentwatch.wire.routes import DELIVERED, READ, RECEIPT_STATES, REFUSED, Route

_EVENTS: dict[str, TraceEvent] = {DELIVERED: "delivered", READ: "read", REFUSED: "refused"}


def load(db: Connection, receipts: Iterable[Route]) -> None:
    """Only so much, since no receipt has been charged to its sender's ration yet."""
    named = list(islice(((each.recipient_key, id) for each in receipts for id in each.ids), limits.RECEIPT_IDS))
    unread_rows.load(db, named)
    follow_ups.load(db, named)
    trace_log.load(db, (id for _, id in named))


def brings_news(db: Connection, receipt: Route) -> bool:
    """Whether the receipt changes any mail's state. For another machine, only the first reading counts."""
    named = _named(db, receipt) if receipt.state in RECEIPT_STATES else []
    never_read = [mail for mail in named if mail.kind == ring_queue.MAIL]
    if receipt.state == DELIVERED:
        return not all(mail.delivered for mail in never_read)
    return bool(never_read if receipt.link else named)


def apply(db: Connection, receipt: Route, number: int, now: int) -> set[Address]:
    """Apply a receipt, and return the agents whose doorbells the caller has to plan again.

    `number` is its entry's in the recipient's box.
    """
    if receipt.state not in RECEIPT_STATES:
        return set()
    follow_ups.note_receipt(db, receipt, number, now)
    if receipt.link or receipt.state == DELIVERED:  # Also if it comes late, and changes nothing here.
        trace_log.add_receipt(db, receipt, _EVENTS[receipt.state], now)
    named = _named(db, receipt)
    if receipt.state == DELIVERED:
        for mail in named:
            unread_rows.mark_delivered(db, mail)
        return set()
    for mail in named:
        unread_rows.delete(db, mail)
        if receipt.link is None:  # The machine's own mark, which may be for a notice.
            event = "notice_read" if mail.sender == NOTICES else _EVENTS[receipt.state]
            trace_log.add(db, [mail.id], event, f"by {mail.machine}/{mail.agent}", now)
    for mail in named:
        if receipt.state == REFUSED and mail.kind == ring_queue.MAIL:
            bounces.tell_sender(db, mail, REFUSED, now, number)
    return {Address(mail.machine, mail.agent) for mail in named}


def _named(db: Connection, receipt: Route) -> list[UnreadRow]:
    """Only mail that went from the receipt's recipient to its sender. Several agents there may have one post."""
    reader = receipt.sender
    marker = reader.agent if receipt.team else ""
    found = unread_rows.with_ids(db, receipt.recipient_key, receipt.ids)
    return [mail for mail in found if mail.machine == reader.machine and marker in ("", mail.agent)]
