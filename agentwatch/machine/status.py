"""What became of the machine's own mail, and the notices that tell its sender of bad news.

queued -> held -> delivered -> read, or refused or expired on the way. Only a signed receipt takes mail to
delivered or read, and it does so from any earlier state: the recipient knows best.
"""

from agentwatch import limits
from agentwatch.machine import messages, outbox
from agentwatch.machine.messages import Filing, Message
from agentwatch.machine.store import Store
from agentwatch.times import LAST_TIME, rfc3339
from agentwatch.wire.encoding import hashed
from agentwatch.wire.exchange import Wake
from agentwatch.wire.ids import id_of
from agentwatch.wire.names import NOTICES, Address
from agentwatch.wire.reasons import Reason
from agentwatch.wire.routes import READ
from agentwatch.wire.threads import Letter, Place

_UNCONFIRMED = "state IN ('queued', 'held')"  # Spelled as in its index.
_WAKE_TROUBLES = {"failing": "failed", "declined": "declined"}


def held(store: Store, id: str, now: int) -> None:
    """The provisioner keeps mail for one hold from now, even if a fast clock dated it later."""
    store.change(
        "UPDATE messages SET state = 'held', was_held = 1, expires_at = min(expires_at, ?)"
        " WHERE id = ? AND state = 'queued'",
        now + limits.HOLD,
        id,
    )


def requeue_all(store: Store) -> None:
    """The provisioner may have lost anything. What comes back in the box is held again."""
    outbox.requeue_all(store)
    store.change(f"UPDATE messages SET state = 'queued' WHERE {_UNCONFIRMED} AND id IN (SELECT id FROM posts)")


def set_wake(store: Store, id: str, wake: Wake) -> None:
    store.change(
        "UPDATE messages SET wake = ?1, wake_detail = ?2 WHERE id = ?3 AND folder = 'out' AND wake_detail IS NOT ?2",
        *wake,
        id,
    )


def confirm(store: Store, mail: Message, state: str) -> None:
    if mail.state not in (READ, state):
        store.change("UPDATE messages SET state = ?, reason = NULL WHERE seq = ?", state, mail.seq)
        store.note("receipt", id=mail.id, state=state)
        withdraw_notice(store, mail)
    if state == READ:
        outbox.drop(store, mail.id)
        for trouble in _WAKE_TROUBLES:
            withdraw_notice(store, mail, trouble)


def fail(store: Store, id: str, reason: Reason, now: int) -> None:
    """Give up the post and, if it is mail that nobody has confirmed, tell its sender."""
    outbox.drop(store, id)
    mail = messages.sent(store, id)
    if mail is None or mail.state not in ("queued", "held"):
        return
    state = "expired" if reason.code == "expired" else "refused"
    store.change("UPDATE messages SET state = ?, reason = ?, reason_limit = ? WHERE seq = ?", state, *reason, mail.seq)
    store.note(state, id=id, to=str(mail.recipient), reason=reason.code)
    seed, kept_as = _notice_seed(mail), id
    if reason.code == "key_conflict":  # The id belongs to the first mail with that key, and so do its receipts.
        kept_as = id_of(seed + b"conflict")
        store.change("UPDATE messages SET id = ? WHERE seq = ?", kept_as, mail.seq)
    outcome = "expired" if state == "expired" else "was refused"
    text = (
        f"Your mail {id} to {mail.recipient}, sent {rfc3339(mail.sent_at)}, {outcome}: "
        f"{reason.words(mail.recipient)}.\nTo see its text: agentwatch mail get {kept_as}"
    )
    _notify(store, mail, seed, text, now)


def wake_went_wrong(store: Store, mail: Message, trouble: str, now: int) -> None:
    """Its recipient hibernates, and was not woken."""
    if trouble in _WAKE_TROUBLES and mail.state in ("held", "delivered"):
        text = (
            f"Your mail {mail.id} to {mail.recipient} is unread: the session hibernates, and its wake command "
            f"{_WAKE_TROUBLES[trouble]}. The mail waits there, and the gateway tries again. Do not send it again."
        )
        _notify(store, mail, _notice_seed(mail, trouble), text, now)


def expire(store: Store, now: int) -> None:
    """Call only after reading the box to its end: a receipt may be waiting there."""
    for mail in messages.select(store, f"{_UNCONFIRMED} AND expires_at <= ? ORDER BY expires_at", now):
        fail(store, mail.id, Reason("expired"), now)


def withdraw_notice(store: Store, mail: Message, occasion: str = "") -> None:
    notice = messages.one(store, id_of(_notice_seed(mail, occasion)), mail.agent)
    if notice and notice.is_unread:
        messages.forget(store, notice)


def _notify(store: Store, mail: Message, seed: bytes, text: str, now: int) -> None:
    notice = Letter(id_of(seed), b"", Address(NOTICES), mail.sender, now, Place(seed, (), reply_to=mail.id), text)
    messages.keep(store, notice, Filing(mail.agent, messages.IN, "notice", "delivered", LAST_TIME))


def _notice_seed(mail: Message, occasion: str = "") -> bytes:
    # The same in every copy of the store, so that a notice's read mark finds it again; and from the nonce,
    # so that the provisioner cannot work it out.
    return hashed("notice", mail.nonce + (mail.digest or "").encode() + occasion.encode())
