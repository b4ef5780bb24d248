"""Release manifests, and the chain by which one release key hands over to the next. docs/releases.md has the format."""

import json
from contextlib import suppress
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.wire.encoding import from_base64, labelled, to_base64
from agentwatch.wire.fields import WORD, Fields
from agentwatch.wire.release.downloads import FILE_NAME, KEY, SHA256, VERSION, Download

PRODUCT = "agentwatch"


class Handover(NamedTuple):
    old: str
    new: str
    signature: str  # By the old key.

    @classmethod
    def all_in(cls, fields: Fields) -> tuple["Handover", ...]:
        handovers = fields.children("handovers")
        return tuple(cls(step.text("old", KEY), step.text("new", KEY), step.text("signature")) for step in handovers)


class Manifest(NamedTuple):
    channel: str
    version: str
    sequence: int
    expires_at: int
    tarball: Download
    wheels: bool  # Whether the provisioner serves the dependencies too.
    installer: str  # Its SHA-256, before it is filled in.
    key: str
    handovers: tuple[Handover, ...] = ()

    @property
    def lineage(self) -> list[str]:
        return [*(step.old for step in self.handovers), self.key]

    def to_bytes(self) -> bytes:
        nested = {"tarball": self.tarball._asdict(), "handovers": [step._asdict() for step in self.handovers]}
        return json.dumps({"product": PRODUCT} | self._asdict() | nested, indent=2).encode() + b"\n"

    @classmethod
    def parse(cls, data: bytes) -> "Manifest":
        """Parse a manifest without checking its signature. `verified` does that."""
        fields = Fields.parse(data)
        if fields.text("product") != PRODUCT:
            raise Malformed("it is for another product")
        file = fields.child("tarball")
        tarball = Download(file.text("name", FILE_NAME), file.number("length"), file.text("sha256", SHA256))
        if tarball.length > limits.TARBALL_BYTES:
            raise Malformed("its tarball is past the size limit")
        return cls(
            channel=fields.text("channel", WORD),
            version=fields.text("version", VERSION),
            sequence=fields.number("sequence"),
            expires_at=fields.number("expires_at"),
            tarball=tarball,
            wheels=fields.flag("wheels"),
            installer=fields.text("installer", SHA256),
            key=fields.text("key", KEY),
            handovers=Handover.all_in(fields),
        )


class ReleaseKey(NamedTuple):
    """The private key, with the handovers that lead to it. Every manifest repeats them all."""

    seed: bytes
    handovers: tuple[Handover, ...] = ()

    @property
    def public(self) -> str:
        return Ed25519PrivateKey.from_private_bytes(self.seed).public_key().public_bytes_raw().hex()

    @property
    def lineage(self) -> list[str]:
        return [*(step.old for step in self.handovers), self.public]

    def sign(self, data: bytes) -> str:
        return to_base64(Ed25519PrivateKey.from_private_bytes(self.seed).sign(data))

    def successor(self, seed: bytes) -> "ReleaseKey":
        new = ReleaseKey(seed).public
        return ReleaseKey(seed, (*self.handovers, Handover(self.public, new, self.sign(_handover(new)))))


def verified(data: bytes, signature: bytes, pinned: str, channel: str) -> Manifest:
    """Return the manifest if the pinned key signed it, or has handed over to the key that did."""
    manifest, key = Manifest.parse(data), pinned
    for step in manifest.handovers:
        if _signed(key, _handover(step.new), step.signature):
            key = step.new
    if manifest.key != key:
        raise Malformed("it is signed with another key than the pinned one")
    if not _signed(key, data, signature.decode("latin-1").strip()):
        raise Malformed("its signature does not match")
    if manifest.channel != channel:
        raise Malformed(f"it is for the channel {manifest.channel}")
    return manifest


def _handover(new: str) -> bytes:
    return labelled("handover", new.encode())  # A manifest starts with "{", so neither can pass for the other.


def _signed(key: str, data: bytes, signature: str) -> bool:
    with suppress(InvalidSignature, Malformed, ValueError):
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(from_base64(signature), data)
        return True
    return False
