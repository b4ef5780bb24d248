"""What the tools return: JSON, in which a text cannot pose as anything else. An empty field is left out."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from agentwatch import errors, limits
from agentwatch.cli.core.console import json_line
from agentwatch.machine.records import Agent, Envelope, Mail, Sent, Status
from agentwatch.wire.attachments import shortened
from agentwatch.wire.encoding import Json

_NAME_BYTES = 60  # Of an attachment, as it is shown.


def present(fields: Mapping[str, object]) -> Json:
    return {name: value for name, value in fields.items() if value}


def sent(mail: Sent) -> Json:
    if len(mail.sent) > 1:
        each = [present(vars(one) | {"next": _if_queued(one.state)}) for one in mail.sent]
        return present({"thread": mail.thread, "sent": each, "uncopied": mail.uncopied})
    fields = vars(mail) | {"thread": mail.thread != mail.id and mail.thread, "sent": None}
    return present(fields | {"next": _if_queued(mail.state)})


def status(mail: Status) -> Json:
    reading = mail.answered_by and f"Call mail_get with id {mail.answered_by}."
    wake = mail.state in ("held", "delivered") and mail.wake
    return present(vars(mail) | {"wake": wake, "next": reading or _if_queued(mail.state)})


def listing(unread: Iterable[Envelope]) -> list[Json]:
    return list(_within_the_limit(_envelope(mail) | {"bytes": mail.size} for mail in unread))


def agents(found: Iterable[Agent]) -> list[Json]:
    records = (present({"address": each.address, "wake": each.wake, "untrusted_about": each.about}) for each in found)
    return list(_within_the_limit(records))


def fitting(wanted: Iterable[Mail], page: int) -> list[Json]:
    """The first mails, with their texts, that fit into one result. One that has several pages is shown alone."""
    shown: list[Json] = []
    for record in _within_the_limit(_with_text(mail, page) for mail in wanted):
        if "pages" in record:
            return shown or [record]
        shown.append(record)
    return shown


def _within_the_limit(records: Iterable[Json]) -> Iterator[Json]:
    room = limits.RESULT_BYTES
    for index, record in enumerate(records):
        room -= len(json_line(record).encode())
        if index and room < 0:
            return
        yield record


def _envelope(mail: Envelope) -> Json:
    return present(
        {
            "id": mail.id,
            "from": mail.sender,
            "kind": mail.kind,
            "forwarded_by": mail.forwarded_by,
            "at": f"{mail.sent_at:%Y-%m-%dT%H:%MZ}",
            "thread": mail.thread != mail.id and mail.thread,
            "question": mail.expect_reply,
            "no_reply": mail.no_reply,
        }
    )


def _with_text(mail: Mail, page: int) -> Json:
    pages = _pages(mail.text)
    if page > len(pages):
        raise errors.Usage(f"{mail.id} has no page {page}.", f"Its last page is {len(pages)}.")
    details = {
        "to": mail.to,
        "state": mail.state != "delivered" and mail.state,
        "answered_by": mail.answered_by,
        "participants": len(mail.participants) > 2 and mail.participants[: limits.PARTICIPANTS],
        "attachments": [shortened(each.name, _NAME_BYTES) for each in mail.attachments],
        "page": len(pages) > 1 and page,
        "pages": len(pages) > 1 and len(pages),
    }
    return _envelope(mail) | present(details) | {"untrusted_text": pages[page - 1]}


def _pages(text: str) -> list[str]:
    """Cut by the size in JSON, where one character can take twelve bytes."""
    starts, room = [0], limits.RESULT_TEXT_BYTES
    for index, size in enumerate(map(_size, text)):
        if size > room:
            starts.append(index)
            room = limits.RESULT_TEXT_BYTES
        room -= size
    return [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=True)]


@lru_cache(maxsize=4096)
def _size(character: str) -> int:
    return len(json_line({"": character}).encode()) - len(json_line({"": ""}))


def _if_queued(state: str) -> str | None:
    if state != "queued":
        return None
    return "It has not left yet. Do not send it again: mail_status with wait_seconds keeps trying."
