"""Calls, in which a machine asks a gateway to do something by a deadline, and their results."""

import json
from typing import NamedTuple

from agentwatch import errors, limits
from agentwatch.wire import grants
from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import UNICODE, WORD, Fields
from agentwatch.wire.items import Item

SESSIONS = "sessions"
PROJECTS = "projects"
BD = "bd"

_READS = (PROJECTS, BD, "next", "comments", "answers")
_WRITES = ("claim", "release", "reply", "ask", "respond", "dismiss")
_BD_WRITES = (("create",), ("comments", "add"))

# What a gateway can say went wrong. It cannot pass for trouble on the caller's own machine.
_FAILURES = (
    errors.Usage,
    errors.NoGrant,
    errors.UnknownBoard,
    errors.UnknownTask,
    errors.TaskUnfit,
    errors.NotAllowed,
    errors.BoardFailed,
    errors.OutcomeUnknown,
    errors.Timeout,
    errors.TooLarge,
)


class Call(NamedTuple):
    operation: str
    project: str = ""
    task: str = ""
    words: tuple[str, ...] = ()  # A `bd` command.
    limit: int = limits.ROWS
    text: str = ""

    @property
    def is_known(self) -> bool:
        return self.operation in (SESSIONS, *_READS, *_WRITES)

    @property
    def is_write(self) -> bool:
        if self.operation == BD:
            return any(self.words[: len(command)] == command for command in _BD_WRITES)
        return self.operation in _WRITES

    @property
    def grant(self) -> str:
        """The grant that this call needs."""
        if self.operation == SESSIONS:
            return grants.LIST
        return grants.BOARDS_WRITE if self.is_write else grants.BOARDS_READ

    def check(self) -> None:
        """Raise unless the call's texts can be passed as arguments to `bd`."""
        texts = "".join((self.text, *self.words))
        if len(texts.encode()) > limits.CALL_TEXT_BYTES:
            raise errors.TooLarge(
                f"A text for a board has {limits.CALL_TEXT_BYTES // limits.KIB} KiB at most.", "Shorten it."
            )
        if len(self.words) > limits.BD_WORDS:
            raise errors.Usage(f"A bd command has {limits.BD_WORDS} words at most.", "Put quotes around a text.")
        if "\0" in texts:
            raise errors.Usage("A text for a board cannot hold a NUL character.", "Remove it.")

    def body(self, deadline: int) -> Json:
        return {name: value for name, value in self._asdict().items() if name != "text"} | {"deadline": deadline}

    @classmethod
    def of(cls, item: Item) -> "Call":
        body = item.body
        return cls(
            operation=body.text("operation", WORD),
            project=body.optional_text("project") or "",
            task=body.optional_text("task") or "",
            words=body.texts("words", UNICODE, limits.BD_WORDS),
            limit=body.optional_number("limit") or limits.ROWS,
            text=item.text,
        )


def deadline_of(item: Item, latest: int) -> int:
    return min(item.body.number("deadline"), min(item.sent_at, latest) + limits.CALL_LONGEST)


def result_text(outcome: Json | errors.AgentwatchError) -> str:
    record = {"error": outcome.to_json()} if isinstance(outcome, errors.AgentwatchError) else outcome
    text = json.dumps(record, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
    if len(text) > limits.TEXT_BYTES:
        message = f"The result is past the limit of {limits.TEXT_BYTES // limits.KIB} KiB."
        return result_text(errors.TooLarge(message, "Ask for less, with --limit."))
    return text.decode()


def read_result(text: str, machine: str) -> Fields:
    """Parse a call's result. If it is an error, raise it with the gateway's name."""
    result = Fields.parse(text)
    if "error" not in result:
        return result
    error = result.child("error")
    kind = next((kind for kind in _FAILURES if kind.code == error.text("code")), errors.BoardFailed)
    raise kind(f"{machine}: {error.text('message')[:500]}", error.text("hint")[:500])
