"""A machine's two keys: Ed25519 for signing, and X25519 for decrypting its mail."""

import hmac
from typing import NamedTuple

from nacl.exceptions import CryptoError
from nacl.public import PrivateKey, PublicKey, SealedBox
from nacl.signing import SigningKey, VerifyKey

from agentwatch.errors import Malformed
from agentwatch.wire.encoding import Purpose, from_base64, hashed, labelled, to_base64
from agentwatch.wire.ids import fingerprint_of

KEY_BYTES = 32
SIGNATURE_BYTES = 64


class PublicKeys(NamedTuple):
    raw: bytes  # The identity key, then the mail key.

    @classmethod
    def parse(cls, text: str) -> "PublicKeys":
        return cls(from_base64(text, 2 * KEY_BYTES))

    def __str__(self) -> str:
        return to_base64(self.raw)

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.raw)

    def signed(self, purpose: Purpose, data: bytes, signature: bytes) -> bool:
        try:
            VerifyKey(self.raw[:KEY_BYTES]).verify(labelled(purpose, data), signature)
        except CryptoError:
            return False
        return True

    def wrap(self, secret: bytes) -> bytes:
        try:
            return SealedBox(PublicKey(self.raw[KEY_BYTES:])).encrypt(secret)
        except CryptoError as error:
            raise Malformed(f"nothing can be sealed to the key {self.fingerprint}") from error


class SecretKeys:
    def __init__(self, identity: bytes, mail: bytes) -> None:
        self._identity = SigningKey(identity)
        self._mail = PrivateKey(mail)
        self.raw = identity + mail
        self.public = PublicKeys(bytes(self._identity.verify_key) + bytes(self._mail.public_key))

    @classmethod
    def of(cls, raw: bytes) -> "SecretKeys":
        return cls(raw[:KEY_BYTES], raw[KEY_BYTES:])

    @classmethod
    def from_seed(cls, seed: bytes) -> "SecretKeys":
        """Both keys from one secret, for those that have to travel: a team's and its tokens'."""
        return cls(hashed("seeded key", b"identity" + seed), hashed("seeded key", b"mail" + seed))

    def sign(self, purpose: Purpose, data: bytes) -> bytes:
        return self._identity.sign(labelled(purpose, data)).signature

    def unwrap(self, wrapped: bytes) -> bytes:
        return SealedBox(self._mail).decrypt(wrapped)

    def derive(self, purpose: Purpose, data: bytes) -> bytes:
        """Derive secret bytes from the identity key. Every copy of this machine gets the same ones."""
        return hmac.digest(bytes(self._identity), labelled(purpose, data), "sha256")
