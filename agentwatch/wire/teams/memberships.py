"""A membership: a token's signed word that one machine, with its name and keys, is in the team."""

import re
from typing import NamedTuple

from agentwatch.wire.encoding import BASE32, to_json
from agentwatch.wire.fields import Fields
from agentwatch.wire.ids import FINGERPRINT, ID
from agentwatch.wire.items import Party
from agentwatch.wire.keys import SIGNATURE_BYTES, PublicKeys
from agentwatch.wire.names import MACHINE, TEAM
from agentwatch.wire.teams.tokens import Token

_NAME_DIGITS = 16  # 80 bits. To take a member's name, one has to find another key with them.
_SHARED_NAME = re.compile(rf"({TEAM.pattern})-[{BASE32}]{{{_NAME_DIGITS}}}")


class Membership(NamedTuple):
    """What a membership says. Only `Charter.terms_for` tells whether it is true."""

    team: str
    root: str  # A fingerprint.
    token: str  # An id.
    machine: str
    keys: PublicKeys
    since: int  # Of two for one machine, the later counts.
    signed: bytes  # The signature, and then the JSON that it covers.

    @classmethod
    def sign(cls, token: Token, member: Party, since: int) -> "Membership":
        team = {"team": token.team, "root": token.root.fingerprint, "token": token.id}
        content = to_json(team | {"machine": member.address.machine, "keys": str(member.keys), "since": since})
        return cls.parse(token.keys.sign("membership", content) + content)

    @classmethod
    def parse(cls, signed: bytes) -> "Membership":
        fields = Fields.parse(signed[SIGNATURE_BYTES:])
        return cls(
            team=fields.text("team", TEAM),
            root=fields.text("root", FINGERPRINT),
            token=fields.text("token", ID),
            machine=fields.text("machine", MACHINE),
            keys=PublicKeys.parse(fields.text("keys")),
            since=fields.number("since"),
            signed=signed,
        )

    def is_signed_by(self, token: PublicKeys) -> bool:
        return token.signed("membership", self.signed[SIGNATURE_BYTES:], self.signed[:SIGNATURE_BYTES])


def shared_name(team: str, keys: PublicKeys) -> str:
    """The name of a machine that joins with a shared token. It follows from the key, so no other key can have it."""
    return f"{team}-{keys.fingerprint.replace('-', '')[:_NAME_DIGITS]}"


def team_in(machine: str) -> str | None:
    """The team whose shared token would give that name, if it has the form of such a name."""
    found = _SHARED_NAME.fullmatch(machine)
    return found[1] if found else None
