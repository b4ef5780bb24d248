"""Standard Webhooks: secrets, and signing and verifying a request."""

import base64
import binascii
import hmac
import re
import secrets
from collections.abc import Mapping

from agentwatch import limits
from agentwatch.errors import BadSignature, ClockSkew, Usage
from agentwatch.times import SECOND, in_words

_PREFIX = "whsec_"
_SHORTEST_KEY = 16


def new_secret() -> str:
    return _PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def new_id() -> str:
    return f"msg_{secrets.token_hex(12)}"


def signing_key(secret: str) -> bytes:
    try:
        key = base64.b64decode(secret.removeprefix(_PREFIX).rstrip("=") + "==")
    except (binascii.Error, ValueError):
        key = b""
    if not re.fullmatch(f"{_PREFIX}[A-Za-z0-9+/]+=*", secret) or len(key) < _SHORTEST_KEY:
        raise Usage(
            f"A webhook's secret is {_PREFIX} and then at least {_SHORTEST_KEY} bytes in base64.",
            "A doorbell that is set with no secret gets a new one. For a routine's key, choose its kind.",
        )
    return key


def headers(id: str, content: bytes, secret: str, now: int) -> dict[str, str]:
    timestamp = str(now // SECOND)
    signature = _signature(id, timestamp, content, secret)
    return {"webhook-id": id, "webhook-timestamp": timestamp, "webhook-signature": signature}


def verify(given: Mapping[str, str], content: bytes, secret: str, now: int) -> str:
    """The id of a request that is fresh and was signed with the secret. Header names are in lower case."""
    id, timestamp, signatures = (given.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature"))
    expected = _signature(id, timestamp, content, secret).encode()
    if not any(hmac.compare_digest(expected, signature.encode()) for signature in signatures.split()):
        raise BadSignature("its signature does not match the secret")
    if not re.fullmatch(r"[0-9]{1,12}", timestamp) or abs(int(timestamp) * SECOND - now) > limits.CLOCK_SKEW:
        raise ClockSkew(f"its time is over {in_words(limits.CLOCK_SKEW)} from this host's")
    return id


def _signature(id: str, timestamp: str, content: bytes, secret: str) -> str:
    mac = hmac.digest(signing_key(secret), f"{id}.{timestamp}.".encode() + content, "sha256")
    return "v1," + base64.b64encode(mac).decode()
