"""One encoding for each thing: JSON for records, base64url for bytes, base32 for what people type."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal

from agentwatch.errors import Malformed

Json = dict[str, object]
Purpose = Literal[
    "fingerprint", "seed", "id", "thread", "item", "request", "nonce", "digest", "notice", "handover", "identity",
    "seeded key", "token", "token id", "kept token", "charter", "charter number", "membership", "pair", "profile",
    "channel", "result", "team secret", "job key", "claim",
]  # fmt: skip

NOTHING: Mapping[Any, Any] = MappingProxyType({})  # A default that nobody can fill.

# Crockford's alphabet, which leaves out the letters that look like digits.
BASE32 = "0123456789abcdefghjkmnpqrstvwxyz"
_TO_CROCKFORD = bytes.maketrans(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", BASE32.encode())
_BASE64 = re.compile(r"[A-Za-z0-9_-]*")


def labelled(purpose: Purpose, data: bytes) -> bytes:
    """Prefix data with its purpose, so that a signature or hash made for one purpose is useless for another."""
    return f"agentwatch/1 {purpose}\n".encode() + data


def hashed(purpose: Purpose, data: bytes) -> bytes:
    return hashlib.sha256(labelled(purpose, data)).digest()


def base32(data: bytes, length: int) -> str:
    """Encode the first `5 * length` bits in Crockford's base32."""
    return base64.b32encode(data).translate(_TO_CROCKFORD)[:length].decode()


def to_base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def from_base64(text: str, size: int | None = None) -> bytes:
    if not _BASE64.fullmatch(text) or len(text) % 4 == 1:
        raise Malformed("a value is not base64url")
    data = base64.urlsafe_b64decode(text + "==")
    if size is not None and len(data) != size:
        raise Malformed(f"a value has {len(data)} bytes where {size} are expected")
    return data


def to_json(record: Mapping[str, object]) -> bytes:
    """Encode a record as one line of ASCII JSON, leaving out fields that are None."""
    present = {name: value for name, value in record.items() if value is not None}
    return json.dumps(present, separators=(",", ":")).encode()
