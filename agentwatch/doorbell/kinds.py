"""The kinds of doorbell: the request that each platform wants, and what its answers mean."""

import re
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple
from urllib.parse import urlsplit

from agentwatch.doorbell import webhook
from agentwatch.doorbell.policy import FAILING, LIMITED, OFF, PAUSED, READY, State
from agentwatch.errors import Usage
from agentwatch.times import SECOND
from agentwatch.wire.encoding import to_json

WEBHOOK = "webhook"
GROK = "grok"
CLAUDE = "claude"

TITLES = {GROK: "Grok Bot routine", CLAUDE: "Claude Code routine", WEBHOOK: "Standard Webhook"}

_CLAUDE_HEADERS = {"anthropic-version": "2023-06-01", "anthropic-beta": "experimental-cc-routine-2026-04-01"}
_GROK_HOST = re.compile(r"(.*\.)?(cursor\.sh|cursor\.com|grok\.com|x\.ai)")
_BEARER = re.compile(r"(authorization:\s*)?bearer\s+", re.IGNORECASE)  # Platforms show the key as a whole header.


class Outcome(NamedTuple):
    state: State
    answer: str  # In our own words: what a receiver says is never kept or shown.
    retry_after: int | None = None

    @property
    def ok(self) -> bool:
        return self.state == READY


def typed_kind(typed: str) -> str:
    if (kind := typed.strip().lower()) not in TITLES:
        raise Usage(f"{typed!r} is not a kind of doorbell.", f"Give one of: {', '.join(TITLES)}.")
    return kind


def guess(url: str) -> str:
    parts = urlsplit(url)
    if re.search(r"/claude_code/routines/[^/]+/fire/?$", parts.path):
        return CLAUDE
    if _GROK_HOST.fullmatch(parts.hostname or "") or parts.path.startswith("/automations/webhook/"):
        return GROK
    return WEBHOOK


def typed_secret(kind: str, typed: str) -> str:
    """Validate a doorbell's secret as the operator typed it. No error message quotes it."""
    secret = typed.strip().strip("\"'")
    if kind == WEBHOOK:
        webhook.signing_key(secret)
        return secret
    secret = secret[prefix.end() :] if (prefix := _BEARER.match(secret)) else secret
    if not re.fullmatch(r"[!-~]{1,4096}", secret):
        raise Usage(
            f"A {TITLES[kind]} needs its key: one word of ASCII.",
            "Copy it from the routine's trigger. On the command line, give it with --secret-file FILE.",
        )
    return secret


def given_or_new(kind: str, typed: str | None) -> str:
    """Validate the given secret, or generate one. Only a plain webhook's can be generated."""
    return webhook.new_secret() if kind == WEBHOOK and typed is None else typed_secret(kind, typed or "")


def request(kind: str, id: str, body: bytes, secret: str, now: int) -> tuple[dict[str, str], bytes]:
    """The headers and the content to post."""
    if kind == WEBHOOK:
        return webhook.headers(id, body, secret, now), body
    bearer = {"authorization": f"Bearer {secret}"}
    return (bearer | _CLAUDE_HEADERS, to_json({"text": body.decode()})) if kind == CLAUDE else (bearer, body)


def outcome(kind: str, status: int, retry_after: str, content: bytes, now: int) -> Outcome:
    state, meaning = _READINGS[kind](status, content.lower())
    answer = f"the {'webhook' if kind == WEBHOOK else 'routine'} answered {status}{meaning and f' ({meaning})'}"
    return Outcome(state, answer, _delay(retry_after, now))


def _webhook(status: int, content: bytes) -> tuple[State, str]:
    return READY if 200 <= status < 300 else OFF if status == 410 else FAILING, ""


def _routine(status: int) -> tuple[State, str]:
    """Interpret a routine's HTTP status. Only 200 means that a run began."""
    known: dict[int, tuple[State, str]] = {200: (READY, ""), 401: (FAILING, "wrong key"), 429: (LIMITED, "rate limit")}
    return known.get(status, (FAILING, ""))


def _grok(status: int, content: bytes) -> tuple[State, str]:
    if status == 400 and b"rate limit" in content:
        return LIMITED, "rate limit"
    return (PAUSED, "paused") if status == 400 and b"is disabled" in content else _routine(status)


def _claude(status: int, content: bytes) -> tuple[State, str]:
    if status == 400:  # Also for a request that a later version of the API refuses. Slow tries suit that too.
        return PAUSED, "paused" if b"pause" in content else "probably paused"
    return _routine(status)


_READINGS: dict[str, Callable[[int, bytes], tuple[State, str]]] = {WEBHOOK: _webhook, GROK: _grok, CLAUDE: _claude}


def _delay(retry_after: str, now: int) -> int | None:
    """Parse Retry-After, which is a number of seconds or a date."""
    try:
        date = parsedate_tz(retry_after)
        return mktime_tz(date) * SECOND - now if date else int(retry_after) * SECOND
    except (ValueError, OverflowError):
        return None
