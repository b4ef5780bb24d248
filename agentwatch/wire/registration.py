"""The provisioner's answer to a key that asks for a name."""

from typing import NamedTuple

from agentwatch.errors import Malformed
from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import Fields
from agentwatch.wire.ids import CODE


class Standing(NamedTuple):
    code: str | None = None  # What the operator has to approve. None once the key is registered.
    expires_at: int | None = None

    @property
    def state(self) -> str:
        return "waiting" if self.code else "registered"

    def to_json(self) -> Json:
        return {"state": self.state, "code": self.code, "expires_at": self.expires_at}

    @classmethod
    def from_json(cls, fields: Fields) -> "Standing":
        standing = cls(fields.optional_text("code", CODE), fields.optional_number("expires_at"))
        if standing.state != fields.text("state"):
            raise Malformed("the state does not match the code")
        return standing
