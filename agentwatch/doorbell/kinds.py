"""The kinds of doorbell and of alert webhook: the request that each platform wants, and what its answers mean."""

import re
from collections.abc import Callable, Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple
from urllib.parse import urlsplit

from agentwatch.doorbell import chats, custom, github, webhook
from agentwatch.doorbell.policy import FAILING, LIMITED, OFF, PAUSED, READY, State
from agentwatch.errors import Usage
from agentwatch.times import SECOND
from agentwatch.wire.encoding import to_json

WEBHOOK = "webhook"
GROK = "grok"
CLAUDE = "claude"
GITHUB = "github"
CUSTOM = "custom"

TITLES = {
    GROK: "Grok Bot routine",
    CLAUDE: "Claude Code routine",
    GITHUB: "GitHub Actions workflow",
    WEBHOOK: "Standard Webhook",
    CUSTOM: "custom request",
}
ALERT_TITLES = {WEBHOOK: TITLES[WEBHOOK], **chats.TITLES}
AMBIGUOUS_STATUSES = (400, 403, 422)  # Only these need the answer's body to tell what they mean.

_CLAUDE_HEADERS = {"anthropic-version": "2023-06-01", "anthropic-beta": "experimental-cc-routine-2026-04-01"}
_GROK_HOST = re.compile(r"(.*\.)?(cursor\.sh|cursor\.com|grok\.com|x\.ai)")
_BEARER = re.compile(r"(authorization:\s*)?bearer\s+", re.IGNORECASE)  # Platforms show the key as a whole header.
_TAKES_NO_KEY = {
    CUSTOM: "Put the key into its headers or its body, as in Authorization: Bearer KEY.",
    chats.SLACK: "Leave it out: the URL is the secret.",
    chats.DISCORD: "Leave it out: the URL is the secret.",
}


class Extras(NamedTuple):
    """What a request is made from, besides its URL and its secret. Any of it may be a secret too."""

    login: str = ""  # The `user:password` that was in the URL, in base64.
    ref: str = ""  # Of a GitHub workflow.
    headers: Mapping[str, str] = {}  # Of a custom request, as is the body.
    body: str = ""


class Outcome(NamedTuple):
    state: State
    answer: str  # In our own words: what a receiver says is never kept or shown.
    retry_after: int | None = None

    @property
    def ok(self) -> bool:
        return self.state == READY


def typed_kind(typed: str) -> str:
    return _one_of(TITLES, typed, "doorbell")


def typed_alert_kind(typed: str) -> str:
    return _one_of(ALERT_TITLES, typed, "alert webhook")


def guess(url: str) -> str:
    parts = urlsplit(url)
    if re.search(r"/claude_code/routines/[^/]+/fire/?$", parts.path):
        return CLAUDE
    if _GROK_HOST.fullmatch(parts.hostname or "") or parts.path.startswith("/automations/webhook/"):
        return GROK
    return GITHUB if github.is_dispatch_url(url) else WEBHOOK


def typed_secret(kind: str, typed: str) -> str:
    """Validate a secret as the operator typed it. No error message quotes it."""
    secret, title = typed.strip().strip("\"'"), (TITLES | ALERT_TITLES)[kind]
    if kind == WEBHOOK:
        webhook.signing_key(secret)
        return secret
    if kind in _TAKES_NO_KEY:
        raise Usage(f"A {title} takes no separate secret.", _TAKES_NO_KEY[kind])
    secret = secret[prefix.end() :] if (prefix := _BEARER.match(secret)) else secret
    if not re.fullmatch(r"[!-~]{1,4096}", secret):
        source = {GITHUB: "Make a token with write access to Actions", chats.NTFY: "Make an access token"}
        step = source.get(kind, "Copy it from the routine's trigger")
        raise Usage(
            f"A {title} needs its key: one word of ASCII.",
            f"{step}. On the command line, give it with --secret-file FILE.",
        )
    return secret


def given_or_new(kind: str, typed: str | None) -> str:
    """Validate the given secret. With none, a plain webhook's is generated, and it is empty where none is needed."""
    if typed is None and kind == WEBHOOK:
        return webhook.new_secret()
    if typed is None and (kind in _TAKES_NO_KEY or kind == chats.NTFY):
        return ""
    return typed_secret(kind, typed or "")


def is_bearer(kind: str, secret: str) -> bool:
    """Whether the secret itself is sent, in the Authorization header."""
    return bool(secret) and kind != WEBHOOK


def request(kind: str, id: str, body: bytes, secret: str, extras: Extras, now: int) -> tuple[dict[str, str], bytes]:
    """The headers and the content to post."""
    headers: dict[str, str] = {}
    if kind == WEBHOOK:
        headers = webhook.headers(id, body, secret, now)
    elif kind == CLAUDE:
        headers, body = _CLAUDE_HEADERS, to_json({"text": body.decode()})
    elif kind == GITHUB:
        headers, body = github.HEADERS, github.body(extras.ref, body)
    elif kind == CUSTOM:
        headers, body = custom.request(extras.headers, extras.body, id, body)
    elif kind == chats.NTFY:
        headers = chats.NTFY_HEADERS
    if is_bearer(kind, secret):
        return headers | {"authorization": f"Bearer {secret}"}, body
    return headers | ({"authorization": f"Basic {extras.login}"} if extras.login else {}), body


def outcome(kind: str, status: int, retry_after: str, content: bytes, now: int) -> Outcome:
    receiver, reading = _READINGS.get(kind, _READINGS[WEBHOOK])
    state, meaning = reading(status, content.lower())
    return Outcome(state, f"{receiver} answered {status}{meaning and f' ({meaning})'}", _delay(retry_after, now))


def _one_of(titles: Mapping[str, str], typed: str, what: str) -> str:
    if (kind := typed.strip().lower()) not in titles:
        raise Usage(f"{typed!r} is not a kind of {what}.", f"Give one of: {', '.join(titles)}.")
    return kind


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


def _custom(status: int, content: bytes) -> tuple[State, str]:
    if status == 409:
        return LIMITED, "busy"
    return (READY, "") if 200 <= status < 300 else _routine(status)


_READINGS: dict[str, tuple[str, Callable[[int, bytes], tuple[State, str]]]] = {
    WEBHOOK: ("the webhook", _webhook),
    GROK: ("the routine", _grok),
    CLAUDE: ("the routine", _claude),
    GITHUB: ("GitHub", github.reading),
    CUSTOM: ("the receiver", _custom),
}


def _delay(retry_after: str, now: int) -> int | None:
    """Parse Retry-After, which is a number of seconds or a date."""
    try:
        date = parsedate_tz(retry_after)
        return mktime_tz(date) * SECOND - now if date else int(retry_after) * SECOND
    except (ValueError, OverflowError):
        return None
