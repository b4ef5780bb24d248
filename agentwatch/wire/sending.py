"""How mail, copies and receipts are drafted, and who gets a copy. A machine and the connector both use these."""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

from agentwatch import limits
from agentwatch.wire.encoding import Json
from agentwatch.wire.items import Draft, Party
from agentwatch.wire.names import Address
from agentwatch.wire.reasons import Reason
from agentwatch.wire.routes import COPY, MAIL, RECEIPT, Context
from agentwatch.wire.threads import Extras, Letter, Place, copy_body


class Readers(NamedTuple):
    """A thread's participants other than a mail's sender and recipient, by whether they get a copy."""

    copied: list[Address]
    unlinked: list[Address]  # No link leads to their machine.
    strangers: list[Address]  # The writer has not been shown that they are in the thread.


def sort_readers(
    others: Sequence[Address], is_linked: Callable[[str], object], known: Container[Address] | None
) -> Readers:
    """Decide who gets a copy. `is_linked` takes a machine's name. With `known=None`, nobody is a stranger.

    Any participant can add another, so by default a copy goes only to those whom the writer knows to be reading.
    """
    readers = Readers([], [], [])
    for address in others:
        if not is_linked(address.machine):
            readers.unlinked.append(address)
        elif known is not None and address not in known:
            readers.strangers.append(address)
        else:
            readers.copied.append(address)
    return readers


def mail_draft(
    to: Party,
    agent: str,
    link: str | None,
    place: Place,
    text: str,
    extras: Extras,
    *,
    nonce: bytes,
    follows: int | None,
    is_question: bool,
) -> Draft:
    """Draft a mail. It is dated after `follows`, the date of its thread's last message, even on a slow clock."""
    return Draft(
        MAIL,
        to,
        agent=agent,
        link=link,
        attachments=tuple(each.id for each in extras.attachments),
        context=place.context(is_question=is_question),
        body=place.to_json() | extras.to_json(),
        text=text,
        not_before=0 if follows is None else follows + 1,
        nonce=nonce,
    )


def copy_draft(letter: Letter, to: Party, agent: str, link: str | None) -> Draft:
    """Draft a silent copy of a letter, sent by `agent` to another participant of its thread."""
    context = Context(letter.place.tag)
    return Draft(COPY, to, agent=agent, link=link, context=context, body=copy_body(letter), text=letter.text)


def receipt_drafts(
    to: Party, link: str | None, state: str, ids: Sequence[str], reason: Reason | None = None
) -> Iterator[Draft]:
    """Draft as few receipts as can name all of these mails."""
    body: Json = {"reason": reason.to_json()} if reason else {}
    for start in range(0, len(ids), limits.RECEIPT_IDS):
        yield Draft(RECEIPT, to, link=link, state=state, ids=tuple(ids[start : start + limits.RECEIPT_IDS]), body=body)
