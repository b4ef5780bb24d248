"""Stores and queries the assistant's messages, and tracks the state of those that it sent."""

from typing import Final

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from agentwatch import errors, limits
from agentwatch.provisioner.assistant.party import Assistant
from agentwatch.provisioner.storage.rows import Folder, MailRow, all_rows, first_row
from agentwatch.provisioner.storage.tables import assistant_mail
from agentwatch.wire import routes
from agentwatch.wire.http.exchange import HELD
from agentwatch.wire.ids import ID_LENGTH, complete
from agentwatch.wire.items import Item, unseal
from agentwatch.wire.names import Address
from agentwatch.wire.threads import (
    REACHED_NOBODY,
    Letter,
    authority,
    clamped_date,
    participants_in,
    read_copy,
    read_mail,
)

IN: Final = "in"
OUT: Final = "out"
COPY: Final = "copy"

EXPIRED = "expired"

_mail = assistant_mail.c
_ENVELOPES = select(*(column for column in _mail if column is not _mail.item))


def keep(me: Assistant, item: Item, sealed: bytes, folder: Folder) -> None:
    """Store the letter, unless a version that is at least as well proven is stored already."""
    letter = _letter_in(item)
    if known := one(me.db, letter.id):
        had = authority(known.forwarded_by, is_copy=known.folder == COPY)
        if had >= authority(letter.forwarded_by, is_copy=folder == COPY):
            return
        me.db.execute(delete(assistant_mail).filter_by(id=letter.id))
    answered = one(me.db, letter.place.reply_to or "")
    row = {
        "id": letter.id,
        "folder": folder,
        "sender": str(letter.sender),
        "recipient": str(letter.recipient),
        "forwarded_by": letter.forwarded_by and str(letter.forwarded_by),
        "link": item.route.link,
        "thread": letter.place.thread,
        "participants": " ".join(map(str, letter.place.participants)),
        "reply_to": letter.place.reply_to,
        "sent_at": clamped_date(letter.sent_at, answered.sent_at if answered else None, me.now),
        "kept_at": me.now,
        "bytes": len(letter.text.encode()),
        "state": HELD if folder == OUT else None,
        "is_unread": folder == IN,
        "item": sealed,
    }
    me.db.execute(insert(assistant_mail), row)


def opened(me: Assistant, message: MailRow) -> Letter:
    sealed = me.db.execute(select(_mail.item).filter_by(id=message.id)).scalar_one()
    return _letter_in(unseal(sealed, me.keys))


def one(db: Connection, id: str) -> MailRow | None:
    return first_row(MailRow, db.execute(_ENVELOPES.where(_mail.id == id)))


def require(db: Connection, prefix: str) -> MailRow:
    found = one(db, complete(prefix, db.scalars(select(_mail.id).where(_starts(_mail.id, prefix)))) or "")
    if found is None:
        raise errors.UnknownId(f"There is no mail {prefix} here.", "The inbox lists mail and its ids.")
    return found


def thread(db: Connection, prefix: str) -> list[MailRow]:
    """A thread's messages, oldest first and never empty. The prefix is of its id or of any message's in it."""
    id = complete(prefix, db.scalars(select(_mail.thread).where(_starts(_mail.thread, prefix)).distinct()))
    query = _ENVELOPES.where(_mail.thread == (id or require(db, prefix).thread))
    return all_rows(MailRow, db.execute(query.order_by(_mail.sent_at, _mail.seq)))


def shared(conversation: list[MailRow]) -> list[MailRow]:
    """The messages that reached someone, which excludes refused mail."""
    return [message for message in conversation if message.state not in REACHED_NOBODY]


def participants(conversation: list[MailRow]) -> list[Address]:
    return participants_in(f"{m.participants} {m.sender} {m.recipient}" for m in shared(conversation))


def unread(db: Connection, limit: int) -> tuple[list[MailRow], int]:
    """The oldest unread messages, and how many more there are."""
    return _page(db, _mail.is_unread, _mail.seq.asc(), limit)


def unread_from(db: Connection, sender: str) -> tuple[int, int]:
    """How many mails of a machine or an agent are unread, and their sealed bytes."""
    query = select(func.count(), func.sum(func.length(_mail.item))).where(_mail.is_unread, _mail.folder == IN)
    count, size = db.execute(query.where((_mail.sender + "/").startswith(f"{sender}/"))).one()
    return count, int(size or 0)


def latest(db: Connection, limit: int) -> tuple[list[MailRow], int]:
    """Sent and received mail, newest first, and how much more there is."""
    return _page(db, _mail.folder != COPY, _mail.seq.desc(), limit)


def answers(db: Connection, mail: MailRow) -> list[MailRow]:
    """The recipient's replies to this very mail, oldest first. Its other mail in the thread is no answer."""
    query = _ENVELOPES.filter_by(thread=mail.thread, folder=IN, sender=mail.recipient, reply_to=mail.id)
    return all_rows(MailRow, db.execute(query.order_by(_mail.seq).limit(limits.ROWS)))


def mark_read(db: Connection, id: str) -> bool:
    """Mark a message as read, and return whether it was unread."""
    return db.execute(update(assistant_mail).filter_by(id=id, is_unread=True).values(is_unread=False)).rowcount > 0


def confirm(db: Connection, ids: tuple[str, ...], link: str | None) -> None:
    """Mark mail as delivered, whatever its state was. A receipt counts only for mail sent over its link."""
    mail = update(assistant_mail).filter_by(folder=OUT, link=link).where(_mail.id.in_(ids))
    db.execute(mail.values(state=routes.DELIVERED, reason=None, is_unread=False))


def refuse(db: Connection, ids: tuple[str, ...], code: str, link: str | None = None) -> None:
    """Mark held mail as refused. It also becomes unread, so that the inbox shows the failure."""
    mail = update(assistant_mail).filter_by(state=HELD, **{"link": link} if link else {}).where(_mail.id.in_(ids))
    db.execute(mail.values(state=routes.REFUSED, reason=code, is_unread=True))


def any_is_overdue(db: Connection, now: int) -> bool:
    return db.execute(select(_mail.id).where(*_overdue(now)).limit(1)).first() is not None


def expire(db: Connection, now: int) -> None:
    """Mark overdue mail as expired. Read the box to its end first: a receipt may be waiting there."""
    db.execute(update(assistant_mail).where(*_overdue(now)).values(state=EXPIRED, reason=EXPIRED, is_unread=True))


def sweep(db: Connection, now: int) -> None:
    db.execute(delete(assistant_mail).filter_by(is_unread=False).where(_mail.kept_at < now - limits.ASSISTANT_MEMORY))


def _letter_in(item: Item) -> Letter:
    return read_copy(item) if item.route.type == routes.COPY else read_mail(item)


def _starts(column: ColumnElement[str], prefix: str) -> ColumnElement[bool]:
    return column == prefix if len(prefix) == ID_LENGTH else column.startswith(prefix)  # Only the first has an index.


def _overdue(now: int) -> tuple[ColumnElement[bool], ...]:
    return _mail.state == HELD, _mail.kept_at <= now - limits.HOLD


def _page(
    db: Connection, which: ColumnElement[bool], order: ColumnElement[int], limit: int
) -> tuple[list[MailRow], int]:
    found = all_rows(MailRow, db.execute(_ENVELOPES.where(which).order_by(order).limit(limit)))
    return found, db.execute(select(func.count()).select_from(assistant_mail).where(which)).scalar_one() - len(found)
