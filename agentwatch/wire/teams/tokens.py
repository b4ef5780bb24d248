"""A team's token: the secret with which a machine joins, and from which all its trust in the team comes."""

import re
import secrets
from typing import NamedTuple, Protocol

from agentwatch.errors import BadToken, Malformed, Usage
from agentwatch.wire.encoding import base32, hashed, to_base64
from agentwatch.wire.fields import Fields
from agentwatch.wire.http.urls import provisioner_url
from agentwatch.wire.ids import ID, ID_LENGTH
from agentwatch.wire.keys import KEY_BYTES, PublicKeys, SecretKeys
from agentwatch.wire.names import MACHINE, TEAM, tidy
from agentwatch.wire.secret_lines import IDENTITY, TEAM_TOKEN

SEND = "send"
POST = "post"
TAKE = "take"
CLAIM = "claim"
PERMISSIONS = (SEND, POST, TAKE, CLAIM)


class Token(NamedTuple):
    provisioner: str
    provisioner_id: str
    team: str
    root: PublicKeys
    least_number: int  # Of a charter. A provisioner cannot pass an older one off on a new member.
    seed: bytes
    machine: str | None = None  # The one that it is for. None for a shared token.

    def __repr__(self) -> str:
        return f"<token {self.id} of {self.team}>"

    @property
    def keys(self) -> SecretKeys:
        return SecretKeys.from_seed(self.seed)

    @property
    def id(self) -> str:
        return id_of_token(self.keys.public)

    def secret(self) -> str:
        return TEAM_TOKEN.write(self._asdict() | {"root": str(self.root), "seed": to_base64(self.seed)})

    @classmethod
    def parse(cls, typed: str, source: str) -> "Token":
        """`source` says where the text is from. No error quotes the text."""
        try:
            if fields := TEAM_TOKEN.read(typed):
                return cls._from_json(fields)
        except (Malformed, Usage):
            raise BadToken(f"{source} holds a team's token that was cut short or changed.") from None
        if IDENTITY.prefix in typed:
            raise BadToken(f"{source} holds a machine's identity, not a token.", "That goes into AGENTWATCH_IDENTITY.")
        raise BadToken(f"{source} holds no team's token: one starts with {TEAM_TOKEN.prefix[:-1]}.")

    @classmethod
    def _from_json(cls, fields: Fields) -> "Token":
        return cls(
            provisioner=provisioner_url(fields.text("provisioner")),
            provisioner_id=fields.text("provisioner_id", ID),
            team=fields.text("team", TEAM),
            root=PublicKeys.parse(fields.text("root")),
            least_number=fields.number("least_number"),
            seed=fields.blob("seed", KEY_BYTES),
            machine=fields.optional_text("machine", MACHINE),
        )


def new_seed() -> bytes:
    return secrets.token_bytes(KEY_BYTES)


def id_of_token(keys: PublicKeys) -> str:
    return base32(hashed("token id", keys.raw), ID_LENGTH)


def typed_permissions(typed: str) -> tuple[str, ...]:
    words = re.split(r"[\s,]+", tidy(typed))
    if wrong := [word for word in words if word not in PERMISSIONS]:
        raise Usage(f"{wrong[0][:40]!r} is not a permission.", f"Give some of: {','.join(PERMISSIONS)}.")
    return tuple(permission for permission in PERMISSIONS if permission in words)


class Expiring(Protocol):
    """A token's terms, as a charter or the provisioner has them."""

    @property
    def machine(self) -> str | None: ...

    @property
    def expires_at(self) -> int: ...


def expiry_of(token: Expiring, *, is_used: bool) -> int | None:
    """When a token expires. One that is for a machine never does, once that has joined with it."""
    return None if token.machine and is_used else token.expires_at
