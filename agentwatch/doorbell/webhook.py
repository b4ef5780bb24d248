"""The `webhook` doorbell: a ring as a Standard Webhooks request, and what the answer to it means."""

import base64
import binascii
import hmac
import secrets
from collections.abc import Sequence
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

from agentwatch import limits
from agentwatch.errors import Usage
from agentwatch.times import SECOND
from agentwatch.wire.encoding import to_json
from agentwatch.wire.names import Address

_PREFIX = "whsec_"
_SHORTEST_KEY = 16


class Waiting(NamedTuple):
    id: str
    sender: str


class Outcome(NamedTuple):
    answer: str  # In our own words: what a receiver says is never kept or shown.
    ok: bool = False
    declined: bool = False
    retry_after: int | None = None


def new_secret() -> str:
    return _PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def signing_key(secret: str) -> bytes:
    try:
        key = base64.b64decode(secret.removeprefix(_PREFIX).rstrip("=") + "==")
    except (binascii.Error, ValueError):
        key = b""
    if not secret.startswith(_PREFIX) or len(key) < _SHORTEST_KEY or len(secret.split()) > 1:
        raise Usage(
            f"A webhook's secret is {_PREFIX} and then at least {_SHORTEST_KEY} bytes in base64.",
            "Leave out --secret-file, and one is made for you.",
        )
    return key


def fitting(to: Address, mail: Sequence[Waiting]) -> int:
    """How many of the mail, from the first on, one ring can name."""
    size = len(body(to, (), count=10**9))
    for index, waiting in enumerate(mail):
        size += len(to_json(_line(to, waiting))) + len(f'"{waiting.id}",,')
        if size > limits.RING_BYTES:
            return index
    return len(mail)


def body(to: Address, mail: Sequence[Waiting], count: int) -> bytes:
    """Facts only. `count` is all that is unread, which may be more than the ring names."""
    return to_json(
        {
            "ring": "agentwatch-mail",
            "agent": to.agent,
            "count": count,
            "ids": [waiting.id for waiting in mail],
            "mail": [_line(to, waiting) for waiting in mail],
        }
    )


def headers(ring_id: str, content: bytes, secret: str, now: int) -> dict[str, str]:
    timestamp = str(now // SECOND)
    mac = hmac.digest(signing_key(secret), f"{ring_id}.{timestamp}.".encode() + content, "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": ring_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": "v1," + base64.b64encode(mac).decode(),
    }


def outcome(status: int, retry_after: str | None, now: int) -> Outcome:
    return Outcome(
        answer=f"the webhook answered {status}",
        ok=200 <= status < 300,
        declined=status == 410,
        retry_after=_delay(retry_after or "", now),
    )


def _line(to: Address, waiting: Waiting) -> dict[str, str]:
    return {"id": waiting.id, "from": waiting.sender, "to": str(to)}


def _delay(retry_after: str, now: int) -> int | None:
    """Retry-After is a number of seconds or a date."""
    try:
        date = parsedate_tz(retry_after)
        return mktime_tz(date) * SECOND - now if date else int(retry_after) * SECOND
    except (ValueError, OverflowError):
        return None
