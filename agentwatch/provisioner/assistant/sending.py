"""Sending as the assistant: the mail and its silent copies, in one transaction."""

import secrets
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

from agentwatch import errors, limits
from agentwatch.provisioner.assistant import links, messages
from agentwatch.provisioner.assistant.party import Assistant
from agentwatch.provisioner.core import settings
from agentwatch.provisioner.storage.rows import MailRow
from agentwatch.wire import guards
from agentwatch.wire.ids import NONCE_BYTES, seed_of
from agentwatch.wire.names import CHAT, Address
from agentwatch.wire.reasons import Reason
from agentwatch.wire.sending import copy_draft, mail_draft, sort_readers
from agentwatch.wire.threads import Extras, Letter, Place, participants_with, read_mail

_COPIES_AT_ONCE = 100  # Even of the longest texts, that is 25 MiB.


class Outgoing(NamedTuple):
    to: Address | None  # A reply need not name its recipient.
    text: str
    thread: str | None = None  # An id or its start, as is the next.
    reply_to: str | None = None
    is_question: bool = False
    copy_all: bool = False  # Also to participants whom the assistant has not been shown.


class Sent(NamedTuple):
    mail: MailRow
    is_brought_in: bool  # Its recipient is new to the thread, and got copies of all of it.
    uncopied: list[Address]  # Participants who did not get their copies.


def send(me: Assistant, mail: Outgoing) -> Sent:
    _check(mail.text)
    answered = messages.require(me.db, mail.reply_to) if mail.reply_to else None
    to = mail.to or _sender_of(answered)
    link = links.for_mail(me.db, me.now, to.machine)
    if link is None:
        raise _no_link(me, to.machine)
    earlier = _joined_thread(me, mail.thread, answered)
    if earlier:
        most = guards.LoopLimits.of(settings.quotas(me.db))
        guards.refuse_loop(earlier[0].thread, (message.sent_at for message in messages.shared(earlier)), most, me.now)
    present, nonce = messages.participants(earlier), secrets.token_bytes(NONCE_BYTES)
    secret = messages.opened(me, earlier[0]).place.secret if earlier else seed_of(me.keys.public.raw, nonce)
    place = Place(secret, participants_with(present, CHAT, to), answered.id if answered else None)
    history = [] if to in present else messages.shared(earlier)
    draft = mail_draft(
        link.party(to.agent),
        CHAT.agent,
        link.id,
        place,
        mail.text,
        Extras(history=len(history)),
        nonce=nonce,
        follows=earlier[-1].sent_at if earlier else None,
        is_question=mail.is_question,
    )
    ((item, sealed, verdict),) = me.post(draft)
    if verdict.reason:
        raise _refused(verdict.reason, to)
    messages.keep(me, item, sealed, messages.OUT)

    letter = read_mail(item)
    others = [other for other in place.participants if other not in (CHAT, to)]
    known = None if mail.copy_all else _known_readers(earlier, answered)
    readers = sort_readers(others, partial(links.for_mail, me.db, me.now), known)
    uncopied = [other for other in others if not (other in readers.copied and _copy(me, [letter], other))]
    if history and not _copy(me, (messages.opened(me, message) for message in history), to):
        uncopied.append(to)
    return Sent(messages.require(me.db, letter.id), bool(earlier) and to not in present, uncopied)


def _known_readers(thread: list[MailRow], answered: MailRow | None) -> list[Address]:
    """The participants that the assistant knows of: those it wrote to, or saw in mail it read or answers."""
    read = [message for message in thread if message.folder == messages.IN and not message.is_unread]
    written_to = [Address.of(message.recipient) for message in thread if message.folder == messages.OUT]
    return messages.participants([*read, answered] if answered else read) + written_to


def _sender_of(answered: MailRow | None) -> Address:
    if answered is None or answered.folder != messages.IN:
        raise errors.Usage("Nothing says whom the mail is for.", "Give to, or as reply_to a mail that came to you.")
    return Address.of(answered.sender)


def _check(text: str) -> None:
    if not text.strip():
        raise errors.BadText("The text is empty.", "Say what the agent should know or do.")
    if len(text.encode()) > limits.TEXT_BYTES:
        raise errors.TooLarge(f"The text is longer than the limit of {limits.TEXT_BYTES:,} bytes.", "Split it.")


def _joined_thread(me: Assistant, prefix: str | None, answered: MailRow | None) -> list[MailRow]:
    """The messages of the thread that the mail goes into. Empty for a new thread."""
    named = prefix or (answered.thread if answered else None)
    earlier = messages.thread(me.db, named) if named else []
    if answered and answered.thread != earlier[0].thread:
        raise errors.Usage(f"{answered.id} is not in the thread {earlier[0].thread}.", "A reply needs no thread.")
    if earlier and all(message.folder == messages.COPY for message in earlier):
        hint = "Start a new thread."
        raise errors.UnknownThread(f"You neither wrote nor got mail in the thread {earlier[0].thread}.", hint)
    return earlier


def _copy(me: Assistant, letters: Iterable[Letter], to: Address) -> bool:
    """Send copies of the letters to one participant, and return whether all were accepted."""
    link = links.for_mail(me.db, me.now, to.machine)
    if link is None:
        return False
    party = link.party(to.agent)
    drafts = (copy_draft(each, party, CHAT.agent, link.id) for each in letters)
    while batch := list(islice(drafts, _COPIES_AT_ONCE)):
        if any(posted.verdict.reason for posted in me.post(*batch)):
            return False
    return True


def _no_link(me: Assistant, name: str) -> errors.AgentwatchError:
    if name == CHAT.machine:
        return errors.OwnAgent(f"{CHAT} is your own address.", "Choose one from the list of agents.")
    present = links.live(me.db, me.now, name)
    if any(link.joined for link in present):
        return errors.NoGrant(f"{name} takes no mail from you.", "Its operator can allow it on its Links page.")
    if present:
        hint = f"The operator has to accept the offer {present[0].id} there."
        return errors.NoLink(f"{name} has not accepted the link yet.", hint)
    hint = "Check the name. To link a machine, the operator presses Link the assistant connector on its dashboard page."
    return errors.NoLink(f"There is no link with a machine named {name}.", hint)


def _refused(reason: Reason, to: Address) -> errors.AgentwatchError:
    """The error for a refused mail. Its hint is replaced, since an assistant cannot run a machine's commands."""
    error = reason.error(to)
    is_typo = isinstance(error, errors.UnknownAgent)
    error.hint = "Check the address against the list of agents." if is_typo else "Tell the operator."
    return error
