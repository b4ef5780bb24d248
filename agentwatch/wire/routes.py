"""The route: an item's first line, and the only part of it that the provisioner can read."""

from functools import lru_cache
from typing import NamedTuple

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.wire.encoding import to_json
from agentwatch.wire.fields import WORD, Fields
from agentwatch.wire.ids import FINGERPRINT, ID, pair_id
from agentwatch.wire.names import ADDRESS, AGENT_ADDRESS, Address

MAIL = "mail"
COPY = "copy"
RECEIPT = "receipt"
OFFER = "offer"
STATEMENT = "statement"
REQUEST = "request"
ANSWER = "answer"
AGENT_LIST = "agent_list"
WAKE = "wake"
NOTICE = "notice"
CALL = "call"
RESULT = "result"
DESCRIPTION = "description"  # It is never in a box.

LETTERS = (MAIL, COPY)  # From one agent to another, with a text.
LINK_ITEMS = (OFFER, STATEMENT)  # What links are made of. They do not expire.
ASKING = (REQUEST, ANSWER)  # They need no link. In its place they name the request.
SELF_NAMING = (OFFER, REQUEST)  # Their `link` is their own id.
BETWEEN_MEMBERS = (*LETTERS, RECEIPT, WAKE)  # A team gives mail and nothing else.
WITH_TEXT = (*LETTERS, CALL, RESULT)
TYPES = (*WITH_TEXT, RECEIPT, *LINK_ITEMS, *ASKING, AGENT_LIST, WAKE, NOTICE)

# The `state` of a receipt, and of a statement.
DELIVERED = "delivered"
READ = "read"
REFUSED = "refused"
UNREAD = "unread"  # Undoes `read` for its signer alone, and stays in that machine's box.
REMOVED = "removed"

RECEIPT_STATES = (DELIVERED, READ, REFUSED)  # Those that a mail's sender gets.


class Context(NamedTuple):
    """The facts about a mail's conversation that the provisioner needs in order to decide when to ring."""

    thread: str | None = None  # The thread's tag.
    reply_to: str | None = None
    is_question: bool = False


class Route(NamedTuple):
    type: str
    id: str
    sender: Address
    sender_key: str  # A fingerprint, as is recipient_key.
    recipient: Address
    recipient_key: str
    expires_at: int
    link: str | None = None  # None when a machine addresses itself.
    state: str | None = None
    ids: tuple[str, ...] = ()  # The mail that a receipt, a `wake` or a `notice` is about.
    digest: str | None = None  # Tells the repeat of a keyed send from a conflict.
    attachments: tuple[str, ...] = ()  # Of mail: the ids of uploads that have to be whole before it is taken.
    is_quiet: bool = False  # Of mail: nothing rings for it.
    context: Context = Context()  # Of mail. A copy has only its thread.
    remind: bool = False  # Of a `read` receipt: ring again for the questions that stay unanswered.
    team: str | None = None  # The fingerprint of its root key, if `link` is a pair of its members.

    def line(self) -> bytes:
        return to_json(
            {
                "type": self.type,
                "id": self.id,
                "from": str(self.sender),
                "from_key": self.sender_key,
                "to": str(self.recipient),
                "to_key": self.recipient_key,
                "expires_at": self.expires_at,
                "link": self.link,
                "state": self.state,
                "ids": self.ids or None,
                "digest": self.digest,
                "attachments": self.attachments or None,
                "quiet": self.is_quiet or None,
                "thread": self.context.thread,
                "reply_to": self.context.reply_to,
                "question": self.context.is_question or None,
                "remind": self.remind or None,
                "team": self.team,
            }
        )

    @classmethod
    def of(cls, item: bytes) -> "Route":
        """Read the route of an item, sealed or not."""
        end = item.find(b"\n", 0, limits.ROUTE_BYTES + 1)
        if end < 0:
            raise Malformed("the item has no route")
        return cls._of_line(item[:end])

    @classmethod
    @lru_cache(maxsize=256)  # Both ends read each route twice.
    def _of_line(cls, line: bytes) -> "Route":
        fields = Fields.parse(line)
        kind = fields.text("type", WORD)
        address = AGENT_ADDRESS if kind in LETTERS else ADDRESS
        route = cls(
            type=kind,
            id=fields.text("id", ID),
            sender=Address.of(fields.text("from", address)),
            sender_key=fields.text("from_key", FINGERPRINT),
            recipient=Address.of(fields.text("to", address)),
            recipient_key=fields.text("to_key", FINGERPRINT),
            expires_at=fields.number("expires_at"),
            link=fields.optional_text("link", ID),
            state=fields.optional_text("state", WORD),
            ids=fields.texts("ids", ID, limits.RECEIPT_IDS),
            digest=fields.optional_text("digest", ID),
            attachments=fields.texts("attachments", ID, limits.ATTACHMENTS) if kind == MAIL else (),
            is_quiet=fields.flag("quiet"),
            context=Context(
                fields.optional_text("thread", ID), fields.optional_text("reply_to", ID), fields.flag("question")
            ),
            remind=fields.flag("remind"),
            team=fields.optional_text("team", FINGERPRINT),
        )
        to_itself = route.sender_key == route.recipient_key
        if to_itself != (route.link is None) or (to_itself and kind in LINK_ITEMS):
            raise Malformed("an item names a link if, and only if, it goes to another machine")
        if route.team and route.link != pair_id(route.team, route.sender_key, route.recipient_key):
            raise Malformed("the link is not that of these two keys in that team")
        if kind in LETTERS and (route.state or route.ids):
            raise Malformed("mail has no state and names no ids")
        if kind == NOTICE and not to_itself:
            raise Malformed("a machine writes notices only for itself")
        if (kind == NOTICE or route.state == UNREAD) and not (route.sender.agent and len(route.ids) == 1):
            raise Malformed("what asks for a ring names one agent and one id")
        if kind in SELF_NAMING and route.link != route.id:
            raise Malformed("an offer's or a request's id is not its link's")
        return route
