"""What a machine and the provisioner tell each other about the machine's seat in a team.

Charters, memberships and descriptions stay as bytes here. Nothing in a `Standing` is trusted before they are verified.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from agentwatch import limits
from agentwatch.wire.encoding import Json, to_base64
from agentwatch.wire.fields import WORD, Fields
from agentwatch.wire.ids import FINGERPRINT, ID
from agentwatch.wire.names import AGENT

HASH = re.compile(r"[0-9a-f]{64}")

# The states of a seat
SEATED = "seated"
IDLE = "idle"
LEFT = "left"
ENDED = "ended"  # Its token was revoked, or is not in the charter.
EXPIRED = "expired"
SUSPENDED = "suspended"
REMOVED = "removed"  # The whole team, by the operator.
OVER = (LEFT, ENDED, EXPIRED, REMOVED)  # Asking again would not help.
# Why a machine got none
UNKNOWN = "unknown"  # The provisioner has no such team, or has not seen it created.
NAME_TAKEN = "name_taken"
OTHER_KEY = "other_key"  # The token is for another key of that machine.
FULL = "full"
TOO_MANY_JOINS = "too_many_joins"


class Version(NamedTuple):
    """Charters are ordered by number, then by hash."""

    number: int = 0
    hash: str = ""

    def to_json(self) -> Json:
        return {"number": self.number, "hash": self.hash or None}

    @classmethod
    def from_json(cls, fields: Fields) -> "Version":
        return cls(fields.number("number"), fields.optional_text("hash", HASH) or "")


class Known(NamedTuple):
    """What a machine has of a team. The answer leaves out what is no news to it."""

    root: str  # A fingerprint.
    version: Version = Version()
    since: int = 0  # Of its membership.
    profile: str | None = None  # A digest.

    def to_json(self) -> Json:
        return self.version.to_json() | {"root": self.root, "since": self.since, "profile": self.profile}

    @classmethod
    def from_json(cls, fields: Fields) -> "Known":
        root, profile = fields.text("root", FINGERPRINT), fields.optional_text("profile", ID)
        return cls(root, Version.from_json(fields), fields.number("since"), profile)


class Profile(NamedTuple):
    """What a member shows of its agents."""

    digest: str | None = None  # Only that machine can compute it.
    descriptions: tuple[bytes, ...] = ()  # Sealed items.
    only_agents: tuple[str, ...] | None = None  # A tunnel machine shows the sessions of one user.

    def to_json(self) -> Json:
        only = None if self.only_agents is None else {"agents": self.only_agents}
        return {"digest": self.digest, "descriptions": list(map(to_base64, self.descriptions)), "only": only}

    @classmethod
    def from_json(cls, fields: Fields) -> "Profile":
        only = fields.child("only").texts("agents", AGENT, limits.AGENTS) if "only" in fields else None
        return cls(fields.optional_text("digest", ID), fields.blobs("descriptions", limits.DESCRIBED), only)


class Census(NamedTuple):
    seats: int
    members: Mapping[str, int]  # By token.
    stopped: tuple[str, ...]  # Tokens that the provisioner turns away.

    def to_json(self) -> Json:
        tokens = [{"id": id, "members": count} for id, count in self.members.items()]
        return {"seats": self.seats, "tokens": tokens, "stopped": self.stopped}

    @classmethod
    def from_json(cls, fields: Fields) -> "Census":
        members = {each.text("id", ID): each.number("members") for each in fields.children("tokens")}
        return cls(fields.number("seats"), members, fields.texts("stopped", ID, limits.CHARTER_BYTES))


class Standing(NamedTuple):
    """What the provisioner has of one machine in one team."""

    root: str
    state: str
    version: Version = Version()
    since: int = 0  # 0 if it has no membership of that machine.
    charter: bytes | None = None  # If it is higher than the machine's.
    kept_token: bytes | None = None  # If its membership is later than the machine's.
    profile: Profile = Profile()  # With its descriptions, if it is not the machine's.
    census: Census | None = None  # In a checkup.

    def to_json(self) -> Json:
        record = self.version.to_json() | {
            "root": self.root,
            "state": self.state,
            "since": self.since,
            "charter": self.charter and to_base64(self.charter),
            "kept_token": self.kept_token and to_base64(self.kept_token),
            "profile": self.profile.to_json() if self.profile.digest else None,
            "census": self.census and self.census.to_json(),
        }
        return {name: value for name, value in record.items() if value is not None}

    @classmethod
    def from_json(cls, fields: Fields) -> "Standing":
        return cls(
            root=fields.text("root", FINGERPRINT),
            state=fields.text("state", WORD),
            version=Version.from_json(fields),
            since=fields.number("since"),
            charter=fields.optional_blob("charter"),
            kept_token=fields.optional_blob("kept_token"),
            profile=Profile.from_json(fields.child("profile")) if "profile" in fields else Profile(),
            census=Census.from_json(fields.child("census")) if "census" in fields else None,
        )


class SeatRequest(NamedTuple):
    """Takes or keeps a seat, or gives it up. It may bring a charter and the machine's profile."""

    known: Known
    membership: bytes
    kept_token: bytes  # The machine's token, sealed for itself. An empty home of that machine gets it back.
    charter: bytes | None = None
    is_edit: bool = False  # Take the charter only in place of the one that it names.
    profile: Profile | None = None
    leaves: bool = False

    def to_json(self) -> Json:
        return self.known.to_json() | {
            "membership": to_base64(self.membership),
            "kept_token": to_base64(self.kept_token),
            "charter": self.charter and to_base64(self.charter),
            "edit": self.is_edit or None,
            "new_profile": self.profile and self.profile.to_json(),
            "leave": self.leaves or None,
        }

    @classmethod
    def from_json(cls, fields: Fields) -> "SeatRequest":
        return cls(
            known=Known.from_json(fields),
            membership=fields.blob("membership"),
            kept_token=fields.blob("kept_token"),
            charter=fields.optional_blob("charter"),
            is_edit=fields.flag("edit"),
            profile=Profile.from_json(fields.child("new_profile")) if "new_profile" in fields else None,
            leaves=fields.flag("leave"),
        )
