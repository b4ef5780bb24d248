"""A worker's requests about the lease of a job. Each names the lease, so each is safe to repeat."""

from typing import NamedTuple

from agentwatch import limits
from agentwatch.wire.encoding import Json, to_base64
from agentwatch.wire.fields import WORD, Fields
from agentwatch.wire.ids import FINGERPRINT, ID
from agentwatch.wire.names import AGENT_ADDRESS, Address
from agentwatch.wire.reasons import Reason

# Operations
TAKE = "take"
EXTEND = "extend"
RELEASE = "release"
FAIL = "fail"


class LeaseRequest(NamedTuple):
    root: str
    queue: Address
    operation: str
    lease: str  # The taker draws it.
    job: str | None = None  # For all but `take`.
    length: int | None = None  # By default the queue's, or what the lease had before.
    failure: bytes | None = None  # An item with the reason, for the job's sender.

    def to_json(self) -> Json:
        return self._asdict() | {"queue": str(self.queue), "failure": self.failure and to_base64(self.failure)}

    @classmethod
    def from_json(cls, fields: Fields) -> "LeaseRequest":
        operation = fields.text("operation", WORD)
        return cls(
            root=fields.text("root", FINGERPRINT),
            queue=Address.of(fields.text("queue", AGENT_ADDRESS)),
            operation=operation,
            lease=fields.text("lease", ID),
            job=None if operation == TAKE else fields.text("job", ID),
            length=min(fields.optional_number("length") or 0, limits.HOLD) or None,
            failure=fields.optional_blob("failure"),
        )


class LeaseAnswer(NamedTuple):
    reason: Reason | None = None
    item: bytes | None = None  # The job that `take` got, if any.
    attempt: int = 0
    attempts: int = 0  # The most that the job gets.
    length: int = 0
    until: int = 0

    def to_json(self) -> Json:
        return self._asdict() | {
            "reason": self.reason and self.reason.to_json(),
            "item": self.item and to_base64(self.item),
        }

    @classmethod
    def from_json(cls, fields: Fields) -> "LeaseAnswer":
        return cls(Reason.optional_in(fields), fields.optional_blob("item"), *map(fields.number, cls._fields[2:]))
