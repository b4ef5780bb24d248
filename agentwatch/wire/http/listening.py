"""Describes who waits in a long poll, and for which mail. The provisioner delays the ring for that mail only."""

import re
from typing import NamedTuple

from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import Fields
from agentwatch.wire.ids import FINGERPRINT, ID
from agentwatch.wire.names import ADDRESS, AGENT, AGENT_ADDRESS, GATEWAY, Address

_NAME = re.compile(f"{AGENT.pattern}|{re.escape(GATEWAY)}")


class Listener(NamedTuple):
    """A waiting agent and its filters. A filter that is None matches all mail."""

    agent: str = ""  # Empty if the poll is nobody's wait for mail.
    sender: str | None = None  # A machine, or one agent.
    thread: str | None = None  # The thread's tag.
    reply_to: str | None = None

    def hears(self, sender: str, thread: str | None, reply_to: str | None) -> bool:
        is_its_sender = self.sender in (None, sender, sender.partition("/")[0])
        return is_its_sender and self.thread in (None, thread) and self.reply_to in (None, reply_to)

    def to_json(self) -> Json:
        return {"agent": self.agent or None, "from": self.sender, "thread": self.thread, "reply_to": self.reply_to}

    @classmethod
    def from_json(cls, fields: Fields) -> "Listener":
        return cls(
            fields.optional_text("agent", _NAME) or "",
            fields.optional_text("from", ADDRESS),
            fields.optional_text("thread", ID),
            fields.optional_text("reply_to", ID),
        )


class Worker(NamedTuple):
    """In place of a `Listener`: a machine that waits for a job of one queue."""

    root: str
    queue: Address

    def to_json(self) -> Json:
        return {"root": self.root, "queue": str(self.queue)}

    @classmethod
    def optional_in(cls, fields: Fields) -> "Worker | None":
        if "queue" not in fields:
            return None
        return cls(fields.text("root", FINGERPRINT), Address.of(fields.text("queue", AGENT_ADDRESS)))
