"""A team's channels, which are its topics and queues: creating and listing them, and reading a topic."""

import re
from typing import Literal, NamedTuple, cast

from agentwatch import limits
from agentwatch.wire.encoding import Json, to_base64
from agentwatch.wire.fields import WORD, Fields
from agentwatch.wire.ids import FINGERPRINT
from agentwatch.wire.names import AGENT, TEAM
from agentwatch.wire.reasons import Reason

Kind = Literal["topic", "queue"]
_KIND = re.compile("topic|queue")

# Operations
LIST = "list"
CREATE = "create"
REMOVE = "remove"
READ = "read"

# Why one was refused, besides the codes of `reasons`
OTHER_KIND = "other_kind"
TOO_MANY = "too_many"


def kind_in(fields: Fields) -> Kind:
    return cast(Kind, fields.text("kind", _KIND))


class ChannelRequest(NamedTuple):
    team: str
    root: str
    operation: str
    kind: Kind
    name: str | None = None
    lease: int | None = None  # To create a queue.
    attempts: int | None = None
    since: int | None = None  # To read a topic: its newest posts from that time on, before that number.
    before: int | None = None
    most: int | None = None

    def to_json(self) -> Json:
        return self._asdict()

    @classmethod
    def from_json(cls, fields: Fields) -> "ChannelRequest":
        operation = fields.text("operation", WORD)
        name = None if operation == LIST else fields.text("name", AGENT)
        numbers = map(fields.optional_number, ("lease", "attempts", "since", "before", "most"))
        return cls(
            fields.text("team", TEAM), fields.text("root", FINGERPRINT), operation, kind_in(fields), name, *numbers
        )


class Summary(NamedTuple):
    """One channel. A topic has only followers."""

    name: str
    followers: int = 0
    lease: int = 0
    attempts: int = 0
    waiting: int = 0
    taken: int = 0
    failed: int = 0  # Of the last 7 days.
    oldest: int = 0  # When the oldest waiting job came, if there is one.

    @classmethod
    def from_json(cls, fields: Fields) -> "Summary":
        return cls(fields.text("name", AGENT), *(fields.optional_number(name) or 0 for name in cls._fields[1:]))


class ChannelAnswer(NamedTuple):
    reason: Reason | None = None
    channels: tuple[Summary, ...] = ()
    posts: tuple[bytes, ...] = ()  # The newest first.
    before: int | None = None  # For the next page, if there are `more`.
    more: int = 0

    def to_json(self) -> Json:
        return {
            "reason": self.reason and self.reason.to_json(),
            "channels": [each._asdict() for each in self.channels],
            "posts": list(map(to_base64, self.posts)),
            "before": self.before,
            "more": self.more,
        }

    @classmethod
    def from_json(cls, fields: Fields) -> "ChannelAnswer":
        return cls(
            Reason.optional_in(fields),
            tuple(map(Summary.from_json, fields.children("channels", limits.CHANNELS))),
            fields.blobs("posts", limits.BATCH_ITEMS),
            fields.optional_number("before"),
            fields.number("more"),
        )
