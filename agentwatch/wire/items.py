"""Items: all that travels between machines. Signed, then sealed to the recipient and to the sender.

    signed = route "\\n" header "\\n" text
    sealed = route "\\n" key for the recipient, key for the sender, secretbox(signature, header "\\n" text)

The route travels in the clear and under the signature, so the provisioner can read it but not change it.
"""

import json
import secrets
from collections.abc import Mapping
from typing import NamedTuple

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.wire.encoding import NOTHING, hashed, to_base64, to_json
from agentwatch.wire.fields import Fields
from agentwatch.wire.ids import NONCE_BYTES, id_of, result_id, seed_of
from agentwatch.wire.keys import SIGNATURE_BYTES, PublicKeys, SecretKeys
from agentwatch.wire.names import Address
from agentwatch.wire.routes import SELF_NAMING, Context, Route, Work

_WRAP_BYTES = 80  # A key of 32 bytes in a sealed box.


class Party(NamedTuple):
    address: Address
    keys: PublicKeys


class Draft(NamedTuple):
    """The fields of an item that its sender chooses. `compose` fills in the rest."""

    type: str
    to: Party
    agent: str = ""
    link: str | None = None
    state: str | None = None
    ids: tuple[str, ...] = ()
    digest: str | None = None
    attachments: tuple[str, ...] = ()
    is_quiet: bool = False
    context: Context = Context()
    remind: bool = False
    team: str | None = None
    channel: Address | None = None
    work: Work = Work()
    life: int = limits.HOLD
    body: Mapping[str, object] = NOTHING
    text: str = ""
    not_before: int = 0  # Dates the item after what it follows, whatever the clock says.
    nonce: bytes | None = None  # By default a random one.


class Item(NamedTuple):
    route: Route
    sender_keys: PublicKeys
    recipient_keys: PublicKeys
    nonce: bytes
    sent_at: int
    body: Fields
    text: str
    signed: bytes  # The bytes that the signature covers, as they were sent.

    @property
    def seed(self) -> bytes:
        return seed_of(self.sender_keys.raw, self.nonce)

    @property
    def hash(self) -> str:
        return to_base64(hashed("item", self.signed))


def compose(draft: Draft, sender: Party, now: int) -> Item:
    nonce = draft.nonce or secrets.token_bytes(NONCE_BYTES)
    id, sent_at = id_for(draft.work, seed_of(sender.keys.raw, nonce)), max(now, draft.not_before)
    route = Route(
        type=draft.type,
        id=id,
        sender=Address(sender.address.machine, draft.agent),
        sender_key=sender.keys.fingerprint,
        recipient=draft.to.address,
        recipient_key=draft.to.keys.fingerprint,
        expires_at=sent_at + draft.life,
        link=id if draft.type in SELF_NAMING else draft.link,
        state=draft.state,
        ids=draft.ids,
        digest=draft.digest,
        attachments=draft.attachments,
        is_quiet=draft.is_quiet,
        context=draft.context,
        remind=draft.remind,
        team=draft.team,
        channel=draft.channel,
        work=draft.work,
    )
    header = {
        "from_keys": str(sender.keys),
        "to_keys": str(draft.to.keys),
        "nonce": to_base64(nonce),
        "sent_at": sent_at,
        "body": dict(draft.body),
    }
    return parse(b"\n".join((route.line(), to_json(header), draft.text.encode())))


def id_for(work: Work, seed: bytes) -> str:
    return result_id(work.job) if work.job and work.is_result else id_of(seed)


def revised(item: Item, recipient: PublicKeys, body: Mapping[str, object]) -> Item:
    """The same item under the same id, for other keys and with these fields of its body replaced."""
    line, _, text = item.signed.partition(b"\n")[2].partition(b"\n")
    header = json.loads(line)
    header |= {"to_keys": str(recipient), "body": header["body"] | dict(body)}
    return parse(b"\n".join((item.route._replace(recipient_key=recipient.fingerprint).line(), to_json(header), text)))


def long_hold_end(expires_at: int) -> int:
    """The latest time to which an item, or a mail's attachments, are kept past their expiry for a frozen party."""
    return expires_at - limits.HOLD + limits.LONG_HOLD


def parse(signed: bytes) -> Item:
    """Parse the signed bytes and check that route and header agree. This does not verify the signature."""
    route = Route.of(signed)
    header_line, _, text = signed.partition(b"\n")[2].partition(b"\n")
    if len(text) > limits.TEXT_BYTES:
        raise Malformed("the text is past the limit")
    header = Fields.parse(header_line)
    try:
        item = Item(
            route=route,
            sender_keys=PublicKeys.parse(header.text("from_keys")),
            recipient_keys=PublicKeys.parse(header.text("to_keys")),
            nonce=header.blob("nonce", NONCE_BYTES),
            sent_at=header.number("sent_at"),
            body=header.child("body"),
            text=text.decode(),
            signed=signed,
        )
    except UnicodeDecodeError as error:
        raise Malformed("the text is not UTF-8") from error
    if (route.sender_key, route.recipient_key) != (item.sender_keys.fingerprint, item.recipient_keys.fingerprint):
        raise Malformed("the route names other keys than the header")
    if route.id != id_for(route.work, item.seed):
        raise Malformed("the id is not the sender's to use")
    return item


def seal(item: Item, keys: SecretKeys) -> bytes:
    route, _, inside = item.signed.partition(b"\n")
    secret = secrets.token_bytes(SecretBox.KEY_SIZE)
    box = SecretBox(secret).encrypt(keys.sign("item", item.signed) + inside)
    return route + b"\n" + item.recipient_keys.wrap(secret) + item.sender_keys.wrap(secret) + box


def unseal(sealed: bytes, keys: SecretKeys) -> Item:
    """Open an item that these keys sent or were sent, and prove that `sender_keys` signed it.

    Whether those keys belong to the machine that the route names is for `admission` to say.
    """
    if len(sealed) > limits.ITEM_BYTES:
        raise Malformed("the item is past the limit")
    route = Route.of(sealed)
    if keys.public.fingerprint not in (route.sender_key, route.recipient_key):
        raise Malformed("the item is between other machines")
    route_line, _, rest = sealed.partition(b"\n")
    start = 0 if route.recipient_key == keys.public.fingerprint else _WRAP_BYTES
    try:
        inside = SecretBox(keys.unwrap(rest[start : start + _WRAP_BYTES])).decrypt(rest[2 * _WRAP_BYTES :])
    except CryptoError as error:
        raise Malformed("the seal does not open") from error
    item = parse(route_line + b"\n" + inside[SIGNATURE_BYTES:])
    if not item.sender_keys.signed("item", item.signed, inside[:SIGNATURE_BYTES]):
        raise Malformed("the signature does not match")
    return item
