"""Letters, which mail and copies carry, and the threads that they belong to.

A thread's id is its first message's id, and the provisioner sees it. Its secret is the seed that this id
is a hash of, which travels only inside seals. So a secret proves itself, even to a machine that has never
heard of the thread, and an outsider can neither join a thread nor take its id first.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agentwatch import limits
from agentwatch.errors import Malformed, TooLarge
from agentwatch.wire.attachments import Attachment, listed_in
from agentwatch.wire.encoding import Json, base32, hashed, to_base64
from agentwatch.wire.fields import Fields
from agentwatch.wire.ids import ID, ID_LENGTH, NONCE_BYTES, id_of, seed_of
from agentwatch.wire.items import Item
from agentwatch.wire.names import AGENT_ADDRESS, Address
from agentwatch.wire.routes import Context

REACHED_NOBODY = ("refused", "cancelled")  # Mail in these states adds no participant, and is never copied.


class Place(NamedTuple):
    """A letter's thread, that thread's participants, and the mail that the letter answers."""

    secret: bytes
    participants: tuple[Address, ...]
    reply_to: str | None = None

    @property
    def thread(self) -> str:
        return id_of(self.secret)

    @property
    def tag(self) -> str:
        """The thread's pseudonym in a route. Only those who have the thread's secret can work it out."""
        return base32(hashed("thread", self.secret), ID_LENGTH)

    def context(self, *, is_question: bool) -> Context:
        return Context(self.tag, self.reply_to, is_question)

    def to_json(self) -> Json:
        return {
            "thread": self.thread,
            "thread_secret": to_base64(self.secret),
            "participants": [str(address) for address in self.participants],
            "reply_to": self.reply_to,
        }

    @classmethod
    def proven_by(cls, body: Fields) -> "Place | None":
        if "thread_secret" not in body:
            return None
        participants = body.texts("participants", AGENT_ADDRESS, limits.PARTICIPANTS)
        place = cls(
            body.blob("thread_secret", 32), tuple(map(Address.of, participants)), body.optional_text("reply_to", ID)
        )
        return place if place.thread == body.text("thread", ID) else None


class Extras(NamedTuple):
    """A letter's optional fields."""

    attachments: tuple[Attachment, ...] = ()
    no_reply: bool = False
    history: int = 0  # How many of the thread's earlier messages follow as copies, for a recipient who is new to it.

    def to_json(self) -> Json:
        """The fields that are set, so nothing for a plain letter."""
        attached: Json = {"attachments": [each.to_json() for each in self.attachments]} if self.attachments else {}
        return attached | {name: value for name in ("no_reply", "history") if (value := getattr(self, name))}

    @classmethod
    def from_json(cls, body: Fields) -> "Extras":
        return cls(listed_in(body), body.flag("no_reply"), body.optional_number("history") or 0)


class Letter(NamedTuple):
    id: str
    nonce: bytes
    sender: Address
    recipient: Address
    sent_at: int
    place: Place
    text: str
    extras: Extras = Extras()
    forwarded_by: Address | None = None  # Set when all of the above is only this agent's word.


def clamped_date(sent_at: int, answered_at: int | None, now: int) -> int:
    """The date under which a letter is stored: not in the future, and not before the mail that it answers.

    A thread is sorted by date, and the sender's clock may be wrong.
    """
    return max(sent_at if sent_at <= now + limits.CLOCK_SKEW else now, answered_at or 0)


def participants_in(named: Iterable[str]) -> list[Address]:
    """A thread's participants, in order of appearance. `named` has each message's addresses, separated by spaces."""
    addresses = map(Address.of, dict.fromkeys(name for names in named for name in names.split()))
    return [address for address in addresses if address.agent]


def participants_with(present: Sequence[Address], sender: Address, *to: Address) -> tuple[Address, ...]:
    """The participants that a new letter names, cut to the limit if copies from others have passed it."""
    participants = tuple(dict.fromkeys([*present, sender, *to]))
    if len(participants) <= limits.PARTICIPANTS:
        return participants
    if not set(to) <= set(present):
        raise TooLarge(f"A thread has at most {limits.PARTICIPANTS} participants.", "Start a new thread.")
    return tuple(dict.fromkeys([sender, *to, *present]))[: limits.PARTICIPANTS]


def authority(forwarded_by: object, *, is_copy: bool) -> int:
    """Rank a letter by how well it is proven. Of two with one id the higher is kept, so a forgery cannot win."""
    return 0 if forwarded_by else 1 if is_copy else 2


def read_mail(item: Item) -> Letter:
    """Read the letter in a mail. Without a valid thread secret, it starts a thread of its own."""
    route = item.route
    place = Place.proven_by(item.body) or Place(item.seed, (route.sender, route.recipient))
    _check_tag(item, place)
    extras = Extras.from_json(item.body)
    return Letter(route.id, item.nonce, route.sender, route.recipient, item.sent_at, place, item.text, extras)


def copy_body(letter: Letter) -> Json:
    original = {
        "id": letter.id,
        # The nonce is what vouches. A letter that was only forwarded may have been invented under our own id.
        "nonce": None if letter.forwarded_by else to_base64(letter.nonce),
        "from": str(letter.sender),
        "to": str(letter.recipient),
        "sent_at": letter.sent_at,
    }
    return letter.place.to_json() | letter.extras.to_json() | {"original": original}


def read_copy(item: Item) -> Letter:
    """Read the letter in a copy. It is marked as forwarded unless it comes from the machine that wrote it."""
    place = Place.proven_by(item.body)
    if place is None:
        raise Malformed("the copy lacks its thread's secret")
    _check_tag(item, place)
    original = item.body.child("original")
    letter = Letter(
        id=original.text("id", ID),
        nonce=original.blob("nonce", NONCE_BYTES) if "nonce" in original else b"",
        sender=Address.of(original.text("from", AGENT_ADDRESS)),
        recipient=Address.of(original.text("to", AGENT_ADDRESS)),
        sent_at=original.number("sent_at"),
        place=place,
        text=item.text,
        extras=Extras.from_json(item.body),
    )
    own_id = letter.nonce and letter.id == id_of(seed_of(item.sender_keys.raw, letter.nonce))
    if own_id and letter.sender.machine == item.route.sender.machine:
        return letter
    return letter._replace(forwarded_by=item.route.sender)


def _check_tag(item: Item, place: Place) -> None:
    """A run with no disk fetches a thread by its tag. A wrong one would hide the letter from it."""
    if item.route.context.thread not in (None, place.tag):
        raise Malformed("the route names another thread than the letter")
