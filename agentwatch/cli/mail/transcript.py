"""Messages with their text, as much as fits into one output.

Each line of a text starts with `|`, which no other line does. So no text can pass for an envelope, for a
command to run, or for the end mark.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from agentwatch import limits
from agentwatch.cli.core.console import escaped
from agentwatch.errors import Usage
from agentwatch.machine.store.messages import Message

FOOTER_BYTES = 1000  # Of a page: the commands that go on, and the end mark.
# A fixed size, so that a page is the same page whichever command shows it. The rest is for the envelope,
# the attachments, a thread's participants and the commands at the end.
_TEXT_BYTES = limits.PAGE_BYTES - 5500
_NEW_LINE = "| "
_SAME_LINE = "|+"  # Goes on with a line that the page before could not finish.

# Given a message, its quoted lines and a remark on the page, gives all the lines that show it.
Frame = Callable[[Message, list[str], str | None], list[str]]


class Transcript(NamedTuple):
    lines: list[str]
    finished: Sequence[Message]  # Those shown to their end.
    rest: Sequence[Message]
    next_page: int  # Of the first of the rest.


def fit(
    messages: Sequence[Message], text_of: Callable[[Message], str], frame: Frame, page: int, room: int
) -> Transcript:
    """Stop between messages when `room` bytes are used. A message with several pages is shown alone."""
    lines: list[str] = []
    for index, message in enumerate(messages):
        pages = paginate(text_of(message))
        if index == 0 and page > len(pages):
            raise Usage(f"{message.id} has no page {page}.", f"Its last page is {len(pages)}.")
        if index == 0 and len(pages) > 1:
            lines = frame(message, pages[page - 1], f"page {page} of {len(pages)}")
            done = 1 if page == len(pages) else 0
            return Transcript(lines, messages[:done], messages[done:], 1 if done else page + 1)
        block = frame(message, pages[0], None)
        room -= size(block)
        if index > 0 and (len(pages) > 1 or room < 0):
            return Transcript(lines, messages[:index], messages[index:], 1)
        lines += block
    return Transcript(lines, messages, (), 1)


def whole(messages: Sequence[Message], text_of: Callable[[Message], str], frame: Frame) -> Transcript:
    """Lay out every message with no pages, for a reader that cuts no output."""
    blocks = (frame(m, [_NEW_LINE + line for line in _lines_of(text_of(m))], None) for m in messages)
    return Transcript([line for block in blocks for line in block], messages, (), 1)


def paginate(text: str) -> list[list[str]]:
    pages: list[list[str]] = [[]]
    room = _TEXT_BYTES
    for line in _lines_of(text):
        prefix, rest = _NEW_LINE, escaped(line).encode()
        while (needed := len(prefix) + len(rest) + 1) > room:
            # Only a line that no page could hold is split.
            head = rest[: max(0, room - len(prefix) - 1)].decode(errors="ignore") if needed > _TEXT_BYTES else ""
            if head:
                pages[-1].append(prefix + head)
                prefix, rest = _SAME_LINE, rest[len(head.encode()) :]
            pages.append([])
            room = _TEXT_BYTES
        pages[-1].append(prefix + rest.decode())
        room -= needed
    return pages


def size(lines: Sequence[str]) -> int:
    return sum(len(escaped(line).encode()) + 1 for line in lines)


def _lines_of(text: str) -> list[str]:
    return re.split(r"\r?\n", re.sub(r"\r?\n\Z", "", text)) if text else []  # Attachments need no text.
