"""What the provisioner answers to `who`: a team's agents, and what mail would do for those of linked machines."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from agentwatch import limits
from agentwatch.wire.encoding import NOTHING, Json, to_base64
from agentwatch.wire.fields import Fields
from agentwatch.wire.http.exchange import Wake
from agentwatch.wire.ids import FINGERPRINT
from agentwatch.wire.names import AGENT, AGENT_ADDRESS

_PLACE = re.compile(r"[ -~]{1,100}")


class Query(NamedTuple):
    team: str | None = None  # A root's fingerprint.
    after: str | None = None  # The `next` of the page before.
    most: int = limits.WHO_PAGE
    linked: tuple[str, ...] = ()  # Addresses on linked machines, or on members of `team`.

    def to_json(self) -> Json:
        return self._asdict()

    @classmethod
    def from_json(cls, fields: Fields) -> "Query":
        return cls(
            fields.optional_text("team", FINGERPRINT),
            fields.optional_text("after", _PLACE),
            min(fields.optional_number("most") or limits.WHO_PAGE, limits.WHO_PAGE),
            fields.texts("linked", AGENT_ADDRESS, limits.WHO_PAGE),
        )


class Presence(NamedTuple):
    last_seen: int | None  # Its machine's last command.
    wake: Wake  # What a mail would do now.

    def to_json(self) -> Json:
        return {"last_seen": self.last_seen, "wake": self.wake.to_json()}

    @classmethod
    def from_json(cls, fields: Fields) -> "Presence":
        return cls(fields.optional_number("last_seen"), Wake.from_json(fields.child("wake")))


class Listed(NamedTuple):
    """One agent of a member. The membership names its machine."""

    membership: bytes
    agent: str
    description: bytes | None  # A sealed item.
    presence: Presence

    def to_json(self) -> Json:
        sealed = {"membership": to_base64(self.membership), "description": to_base64(self.description or b"") or None}
        return sealed | {"agent": self.agent} | self.presence.to_json()

    @classmethod
    def from_json(cls, fields: Fields) -> "Listed":
        return cls(
            fields.blob("membership"),
            fields.text("agent", AGENT),
            fields.optional_blob("description"),
            Presence.from_json(fields),
        )


class Page(NamedTuple):
    agents: tuple[Listed, ...] = ()
    more: int = 0
    next: str | None = None
    linked: Mapping[str, Presence] = NOTHING  # Those of the query's that exist.

    def to_json(self) -> Json:
        linked = [{"address": address} | presence.to_json() for address, presence in self.linked.items()]
        return {
            "agents": [each.to_json() for each in self.agents],
            "more": self.more,
            "next": self.next,
            "linked": linked,
        }

    @classmethod
    def from_json(cls, fields: Fields) -> "Page":
        return cls(
            tuple(map(Listed.from_json, fields.children("agents", limits.WHO_PAGE))),
            fields.number("more"),
            fields.optional_text("next", _PLACE),
            {each.text("address", AGENT_ADDRESS): Presence.from_json(each) for each in fields.children("linked")},
        )
