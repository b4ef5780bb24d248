"""The body of a ring: facts, and never a mail's text."""

from collections.abc import Sequence
from typing import NamedTuple

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.wire.encoding import Json, to_json
from agentwatch.wire.fields import Fields
from agentwatch.wire.ids import ID
from agentwatch.wire.names import AGENT, AGENT_ADDRESS, Address

_MARKER = "agentwatch-mail"
_JOB_MARKER = "agentwatch-job"


class Waiting(NamedTuple):
    id: str
    sender: str


def body(to: Address, mail: Sequence[Waiting], count: int) -> bytes:
    """Build a ring's body. `count` is all unread mail, which may be more than the ring names."""
    return to_json(_facts(to, mail, count))


def trial_body(to: Address) -> bytes:
    """Build a test ring's body. It names no mail, so the run that it starts has nothing to do."""
    return to_json(_facts(to, (), 0) | {"test": True})


def job_body(queue: Address, waiting: int) -> bytes:
    """Build the body of a queue's ring. With no job waiting, it is a test."""
    return to_json({"ring": _JOB_MARKER, "queue": str(queue), "waiting": waiting, "test": waiting == 0 or None})


def is_queue(word: str) -> bool:
    """Whether one of the words that `parse` gives is a queue's address, and not a mail's id."""
    return "/" in word


def fitting(to: Address, mail: Sequence[Waiting]) -> int:
    """How many of these mails, from the first on, fit into one ring."""
    size = len(body(to, (), count=10**9))
    for index, waiting in enumerate(mail):
        size += len(to_json(_line(to, waiting))) + len(f'"{waiting.id}",,')
        if size > limits.RING_BYTES:
            return index
    return len(mail)


def parse(content: bytes) -> tuple[str, tuple[str, ...]]:
    """The agent that a ring is for, and the ids that it names. A queue's ring has its address in place of both."""
    fields = Fields.parse(content)
    if fields.text("ring") == _JOB_MARKER:
        queue = fields.text("queue", AGENT_ADDRESS)
        return queue, (queue,) if fields.number("waiting") else ()
    if fields.text("ring") != _MARKER:
        raise Malformed("it is not a ring")
    return fields.text("agent", AGENT), fields.texts("ids", ID, most=len(content))


def count(content: bytes) -> int:
    fields = Fields.parse(content)
    return fields.number("waiting" if "queue" in fields else "count")


def _facts(to: Address, mail: Sequence[Waiting], count: int) -> Json:
    ids, lines = [waiting.id for waiting in mail], [_line(to, waiting) for waiting in mail]
    return {"ring": _MARKER, "agent": to.agent, "count": count, "ids": ids, "mail": lines}


def _line(to: Address, waiting: Waiting) -> dict[str, str]:
    return {"id": waiting.id, "from": waiting.sender, "to": str(to)}
