"""Adding, releasing and listing a team's claims. One request can do all three."""

from typing import NamedTuple

from agentwatch import limits
from agentwatch.wire.encoding import Json, to_base64
from agentwatch.wire.fields import Fields
from agentwatch.wire.http.seats import Version
from agentwatch.wire.ids import FINGERPRINT, ID
from agentwatch.wire.names import TEAM
from agentwatch.wire.reasons import Reason

# Why a claim was refused, besides the codes of `reasons`
MACHINE_FULL = "machine_claims"
TEAM_FULL = "team_claims"


class ClaimRequest(NamedTuple):
    team: str
    root: str
    charter: Version  # With an older one, the machine could not open every claim.
    add: bytes | None = None
    release: tuple[str, ...] = ()
    after: int | None = None  # List the live claims with higher numbers.

    def to_json(self) -> Json:
        return self._asdict() | {"charter": self.charter.to_json(), "add": self.add and to_base64(self.add)}

    @classmethod
    def from_json(cls, fields: Fields) -> "ClaimRequest":
        return cls(
            fields.text("team", TEAM),
            fields.text("root", FINGERPRINT),
            Version.from_json(fields.child("charter")),
            fields.optional_blob("add"),
            fields.texts("release", ID, limits.MACHINE_CLAIMS),
            fields.optional_number("after"),
        )


class Numbered(NamedTuple):
    number: int
    item: bytes


class ClaimAnswer(NamedTuple):
    reason: Reason | None = None
    claims: tuple[Numbered, ...] = ()  # The earliest first.
    has_more: bool = False

    def to_json(self) -> Json:
        return {
            "reason": self.reason and self.reason.to_json(),
            "claims": [{"number": number, "item": to_base64(item)} for number, item in self.claims],
            "more": self.has_more,
        }

    @classmethod
    def from_json(cls, fields: Fields) -> "ClaimAnswer":
        listed = fields.children("claims", limits.TEAM_CLAIMS)
        claims = tuple(Numbered(each.number("number"), each.blob("item")) for each in listed)
        return cls(Reason.optional_in(fields), claims, fields.flag("more"))
