"""Messages without their text: one line each, or one JSON object."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

from agentwatch.cli.core.console import counted, row, with_rest
from agentwatch.cli.core.run import Run
from agentwatch.machine.machine import Machine
from agentwatch.machine.store import threads
from agentwatch.machine.store.messages import IN, Message, Page
from agentwatch.program import command_line
from agentwatch.times import MINUTE, in_words, rfc3339
from agentwatch.wire.encoding import Json
from agentwatch.wire.http.exchange import Wake
from agentwatch.wire.ids import PREFIX_LENGTH
from agentwatch.wire.names import Address

_KIND_NAMES = {"assistant": "your assistant"}
_NOTABLE_BYTES = 1000  # The size of a shorter text decides nothing.


def records(machine: Machine, found: Iterable[Message]) -> list[Json]:
    now, participants = machine.clock(), cache(partial(threads.participants, machine.store))
    return [_record(message, participants(message.agent, message.thread), now) for message in found]


class View(NamedTuple):
    """What the reader of an output knows already, and so need not be told in each envelope."""

    agent: str | None  # The shell's own.
    now: int | None = None  # With it, an envelope gives a message's age in place of its time.
    thread: str | None = None
    participants: Collection[Address] = ()  # Of that thread.

    def line(self, message: Message, *remarks: str | None) -> str:
        forwarded = f"forwarded by {message.forwarded_by}, not proven" if message.forwarded_by else None
        is_for_the_reader = message.folder == IN and message.agent == self.agent and message.purpose in (None, "result")
        is_between_two = {message.sender, message.recipient} == set(self.participants)
        return row(
            message.id,
            f"from {message.sender}",
            not (is_for_the_reader or is_between_two) and f"to {message.recipient}",
            forwarded or _KIND_NAMES.get(message.kind, message.kind),
            self._when(message),
            message.size >= _NOTABLE_BYTES and counted(message.size, "byte"),
            message.thread not in (message.id, self.thread) and f"thread {short(message.thread)}",
            (attached := message.extras.attachments) and counted(len(attached), "attachment"),
            message.extras.no_reply and "no reply needed",
            message.is_question and "question",
            message.purpose,
            *remarks,
        )

    def _when(self, message: Message) -> str | None:
        if self.now is None:
            return rfc3339(message.sent_at)
        age = self.now - message.sent_at
        return f"{in_words(age)} ago" if age >= MINUTE else None


def short(id: str) -> str:
    """As much of an id as a command needs. A whole one costs a model about 14 tokens."""
    return id[:PREFIX_LENGTH]


def state(message: Message) -> str:
    return "unread" if message.is_unread else message.state


def answer(message: Message) -> str | None:
    if message.answered_by:
        return f"answered by {message.answered_by}"
    return "no answer yet" if message.is_question and message.state == "read" else None


def unseen(message: Message, ids: Sequence[str]) -> list[str]:
    """The line on those messages of its thread that its agent has not seen, if there are any."""
    if not ids:
        return []
    printing = command_line("mail", "thread", message.thread, "--start", ids[0], agent=message.agent)
    return [f"unseen ({counted(len(ids), 'message')} in this thread): {printing}"]


def missing(count: int) -> list[str]:
    what = counted(count, "earlier message")
    return [f"incomplete: this thread lacks {what}. Their copies may still be on the way."] if count else []


def wake_words(wake: Wake) -> str:
    return wake.detail if wake.state == "none" else f"{wake.state}: {wake.detail}"


def listing(run: Run, machine: Machine, page: Page) -> tuple[Json, list[str]]:
    listed = records(machine, page.messages if run.console.as_json else ())
    lines = with_rest(list(map(View(run.visit.named_agent, machine.clock()).line, page.messages)), page.more)
    return {"messages": listed, "more": page.more, "synced": run.visit.synced}, lines


def _record(message: Message, participants: list[Address], now: int) -> Json:
    return {
        "id": message.id,
        "from": str(message.sender),
        "to": str(message.recipient),
        "kind": message.kind,
        "thread": message.thread,
        "sent_at": rfc3339(message.sent_at),
        "bytes": message.size,
        "state": message.state,
        "reply_to": message.place.reply_to,
        "forwarded_by": str(message.forwarded_by) if message.forwarded_by else None,
        "answered_by": message.answered_by,
        "participants": [str(address) for address in participants],
        "expect_reply": message.is_question,
        "no_reply": message.extras.no_reply,
        "quiet": message.is_quiet,
        "purpose": message.purpose,
        "attachments": [
            {
                "name": each.name,
                "bytes": each.size,
                "sha256": each.sha256,
                "expires_at": rfc3339(message.attached_until(now)),
            }
            for each in message.extras.attachments
        ],
    }
