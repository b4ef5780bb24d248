"""Telling a sender that its mail went wrong: an entry in its box, and a ring in case it is frozen."""

from sqlalchemy import Connection

from agentwatch import limits
from agentwatch.provisioner import boxes, rings
from agentwatch.provisioner.storage.database import Record
from agentwatch.wire.items import long_hold_end
from agentwatch.wire.names import ASSISTANT, Address


def add(db: Connection, box: str, mail: str, code: str, now: int) -> int | None:
    """The entry alone. Return its number, or None if the box has ended."""
    return boxes.append_own(db, box, boxes.Content(mail, now + limits.HOLD, bounce=code).with_long_hold())


def tell_sender(db: Connection, mail: Record, code: str, now: int, receipt: int | None = None) -> None:
    """`mail` is a row of `unread` or `follow_ups`, and `receipt` the number of its latest in the sender's box.

    The ring may start a run with no disk, which has only the box to learn from. So the mail and its receipt stay there
    for as long as it rings.
    """
    number, sender = add(db, mail.sender_key, mail.id, code, now), Address.of(mail.sender)
    if number is None or sender.machine == ASSISTANT:
        return
    rings.add_notice(db, sender, mail.sender_key, mail.id, number, now)
    if boxes.can_keep_longer(db, mail.sender_key):
        until = min(now + limits.HOLD, long_hold_end(mail.expires_at))
        boxes.keep_longer(db, mail.sender_key, mail.id, receipt, until)
