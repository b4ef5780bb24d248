"""Why an item was refused, or has to wait.

Only a code travels. The words are the reader's own, so that neither the provisioner nor another machine
can put a sentence into a notice.
"""

from typing import NamedTuple

from agentwatch import errors
from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import WORD, Fields
from agentwatch.wire.names import ASSISTANT, CHAT, Address

_WORDS = {
    "unknown_agent": "{machine} has no agent named {agent}",
    "no_link": "the link with {machine} no longer stands",
    "no_grant": "{machine} takes no mail for {agent} from this machine",
    "no_gateway": "{machine} is a mailbox machine, which has no gateway",
    "asleep": "the gateway of {machine} is asleep or offline",
    "key_changed": "{machine} has a new key, which ended its links",
    "revoked": "the operator revoked {machine}",
    "box_entries": "the box of {machine} is full (limit: {limit} entries, half for one sender)",
    "box_bytes": "the box of {machine} is full (limit: {limit} bytes, half for one sender)",
    "own_box_entries": "this machine's box is full (limit: {limit} entries, half for its own posts)",
    "own_box_bytes": "this machine's box is full (limit: {limit} bytes, half for its own posts)",
    "too_large": "it is larger than the limit of {limit} bytes",
    "key_conflict": "its --key was used before for a different message",
    "offers_per_hour": "this machine is past the limit of {limit} offers and requests an hour",
    "malformed": "the provisioner could not read it",
    "expired": "no receipt came from {machine} within 7 days",
    "refused": "{machine} would not take it",
    "own_key_changed": "this machine's key was replaced while it was in the outbox",
    "attachment_lost": "this machine's copy of an attachment is gone",
    "not_uploaded": "an attachment has to be uploaded first",
    "posts_per_minute": "this machine is past the limit of {limit} posts a minute",
    "link_unknown": "the provisioner waits for {machine} to confirm the link",
    "behind": "an earlier post has to go first",
}

_ERRORS: dict[str, type[errors.AgentwatchError]] = {
    "unknown_agent": errors.UnknownAgent,
    "no_link": errors.NoLink,
    "no_grant": errors.NoGrant,
    "no_gateway": errors.NoGateway,
    "asleep": errors.GatewayAsleep,
    "posts_per_minute": errors.RateLimited,
    "key_changed": errors.KeyChanged,
    "revoked": errors.NoLink,
    "box_entries": errors.BoxFull,
    "box_bytes": errors.BoxFull,
    "own_box_entries": errors.BoxFull,
    "own_box_bytes": errors.BoxFull,
    "attachment_lost": errors.AttachmentFailed,
    "too_large": errors.TooLarge,
    "key_conflict": errors.KeyConflict,
    "offers_per_hour": errors.RateLimited,
}

_LINK_AGAIN = "The operator links it again with: agentwatch provisioner connector link MACHINE"
_OF_THE_ASSISTANT = {"unknown_agent": f"Its one address is {CHAT}.", "key_changed": _LINK_AGAIN, "no_link": _LINK_AGAIN}

NOT_UPLOADED = "not_uploaded"

# Codes of bounces
EXPIRED = "expired"
KEY_ENDINGS = ("key_changed", "revoked")
UNANSWERED = "unanswered"
ATTACHMENTS_GONE = "attachments_gone"


class Reason(NamedTuple):
    code: str
    limit: int | None = None

    def to_json(self) -> Json:
        return {"code": self.code, "limit": self.limit}

    @classmethod
    def from_json(cls, fields: Fields) -> "Reason":
        return cls(fields.text("code", WORD), fields.optional_number("limit"))

    def words(self, to: Address) -> str:
        template = _WORDS.get(self.code, "the reason is one that this build does not know")
        return template.format(machine=to.machine, agent=to.agent, limit=f"{self.limit or 0:,}")

    def error(self, to: Address) -> errors.AgentwatchError:
        kind = _ERRORS.get(self.code, errors.Refused)
        hint = _OF_THE_ASSISTANT.get(self.code) if to.machine == ASSISTANT else None
        return kind(f"Not sent to {to}: {self.words(to)}.", hint or kind.hint.replace("MACHINE", to.machine))
