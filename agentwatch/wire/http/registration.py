"""The provisioner's answer to a registration request, and invites, which need no approval by code."""

from typing import NamedTuple

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import Fields
from agentwatch.wire.http.urls import provisioner_url
from agentwatch.wire.ids import CODE, TOKEN
from agentwatch.wire.names import MACHINE, machine_name

# Roles
MAILBOX = "mailbox"
TUNNEL = "tunnel"


class Standing(NamedTuple):
    code: str | None = None  # What the operator has to approve. None once the key is registered.
    expires_at: int | None = None
    former_peers: tuple[str, ...] = ()  # Linked with the key that this one replaced, and not yet with this one.

    @property
    def state(self) -> str:
        return "waiting" if self.code else "registered"

    def to_json(self) -> Json:
        return {
            "state": self.state,
            "code": self.code,
            "expires_at": self.expires_at,
            "former_peers": self.former_peers or None,
        }

    @classmethod
    def from_json(cls, fields: Fields) -> "Standing":
        former_peers = fields.texts("former_peers", MACHINE, limits.LISTED)
        standing = cls(fields.optional_text("code", CODE), fields.optional_number("expires_at"), former_peers)
        if standing.state != fields.text("state"):
            raise Malformed("the state does not match the code")
        return standing


class Invite(NamedTuple):
    """The contents of an invite file."""

    machine: str
    provisioner: str
    token: str

    def to_json(self) -> Json:
        return {"machine": self.machine, "provisioner": self.provisioner, "invite": self.token}

    @classmethod
    def from_json(cls, fields: Fields) -> "Invite":
        token = fields.text("invite", TOKEN)
        return cls(machine_name(fields.text("machine")), provisioner_url(fields.text("provisioner")), token)
