"""The loop guard and the secret guard, which a sender runs before a letter leaves."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from agentwatch import limits
from agentwatch.errors import LoopGuard, SecretInText
from agentwatch.limits import Quotas
from agentwatch.times import DAY, MINUTE
from agentwatch.wire.encoding import Json, to_base64
from agentwatch.wire.fields import Fields
from agentwatch.wire.keys import KEY_BYTES, SecretKeys
from agentwatch.wire.secret_lines import IDENTITY, TEAM_TOKEN

# Each form is a literal start and a pattern for the rest. A token's start is one that its issuer chose to be recognised
# by, so hashes, UUIDs and plain base64 pass.
_NOT_IN_BASE64 = r"(?<![+/]....)"  # After a start of four characters.
_TOKENS = {
    "a machine's exported identity": {IDENTITY.prefix: r"[\w-]{40,}"},
    "a team's token": {TEAM_TOKEN.prefix: r"[\w-]{40,}"},
    "an age secret key": {"AGE-SECRET-KEY-": r"[0-9A-Z-]{50,}"},
    "an AWS access key": dict.fromkeys(("AKIA", "ASIA"), _NOT_IN_BASE64 + r"[0-9A-Z]{16}(?![+/])"),
    "a GitHub token": {"gh": r"[oprsu]_[A-Za-z0-9]{30,}", "github_pat_": r"\w{40,}"},
    "a GitLab token": {"glpat-": r"[\w-]{20,}"},
    "a Slack token": {
        "xox": r"[abeprs]-\d[A-Za-z0-9-]{10,}",
        "xapp-": r"\d[A-Za-z0-9-]{10,}",
        "hooks.slack.com/services/T": r"\w+/B\w+/\w{20,}",
    },
    "an Anthropic key": {"sk-ant-": r"[\w-]{20,}"},
    "an OpenAI key": {"sk-": r"(?:(?:proj|svcacct|admin)-[\w-]{20,}|[A-Za-z0-9]{32,})"},
    "an xAI key": {"xai-": r"[A-Za-z0-9]{40,}"},
    "a Cursor key": {"crsr_": r"[A-Za-z0-9]{32,}"},
    "a Google API key": {"AIza": _NOT_IN_BASE64 + r"[\w-]{35}(?![+/])"},
    "a Stripe key": dict.fromkeys(("rk_live_", "sk_live_"), r"[A-Za-z0-9]{16,}"),
    "a webhook's secret": {"whsec_": r"[A-Za-z0-9+/]{24,}"},
    "an npm token": {"npm_": r"[A-Za-z0-9]{36}"},
    "a PyPI token": {"pypi-Ag": r"[\w-]{50,}"},
    "a Hugging Face token": {"hf_": r"[A-Za-z0-9]{34,}"},
    "a SendGrid key": {"SG.": r"[\w-]{22}\.[\w-]{43}"},
    # After very long claims, the signature may be in a later piece.
    "a JSON Web Token": {"eyJ": r"[\w-]{10,}\.eyJ(?:[\w-]{8000,}|[\w-]{2,}\.[\w-]{20,})"},
}
_PRIVATE_KEYS = {
    "BEGIN ": r"[A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)? ?----",
    "PuTTY-User-Key-File-": r"\d",
    '"secret":': r' ?"[\w-]{43,64}",\s*"public"',  # A release key.
}
# Not inside a run of base64url. But after a diff's dash, an escape in JSON or a URL, or a colour in a log.
_WORD_START = r"(?:(?<![A-Za-z0-9])(?<![\w-][_-])|(?<=\\[nrt])|(?<=%[0-9A-Fa-f]{2})|(?<=[\[;]\dm)|(?<=[\[;]\d\dm))"
_LOOK_BEHIND = 8  # Characters, for that.
_OVERLAP = 16 * limits.KIB  # Longer than any secret that has to be seen whole.


class LoopLimits(NamedTuple):
    """The provisioner's quotas for a thread. Senders keep to them, since only they see which thread a letter is in."""

    thread_per_ten_minutes: int
    thread_per_day: int

    @classmethod
    def of(cls, quotas: Quotas) -> "LoopLimits":
        return cls(quotas.thread_per_ten_minutes, quotas.thread_per_day)

    def to_json(self) -> Json:
        return self._asdict()

    @classmethod
    def from_json(cls, fields: Fields) -> "LoopLimits":
        return cls(*(fields.number(name, least=1) for name in cls._fields))


def refuse_loop(thread: str, sent_at: Iterable[int], most: LoopLimits, now: int) -> None:
    """Raise `LoopGuard` if the thread is too busy. `sent_at` has the dates of all its messages so far."""
    ages = [now - at for at in sent_at if at <= now + limits.CLOCK_SKEW]
    for limit, period, words in (
        (most.thread_per_day, DAY, "a day"),
        (most.thread_per_ten_minutes, 10 * MINUTE, "ten minutes"),
    ):
        if sum(age < period for age in ages) >= limit:
            raise LoopGuard(
                f"Not sent: the thread {thread} has reached the loop guard's limit of {limit:,} messages in {words}. "
                "Its agents may be answering each other for ever."
            )


def refuse_secret(text: str, keys: SecretKeys | None = None) -> None:
    SecretScanner("the text", keys).feed(text, is_last=True)


class SecretScanner:
    """Scans a text for secrets, piece by piece. Its error names the kind and the line, and never the value."""

    def __init__(self, source: str, keys: SecretKeys | None, first_line: int = 1) -> None:
        """`keys` are the sender's own. They are searched for by value, since no pattern matches plain base64."""
        self._source, self._tail, self._start, self._lines = source, "", 0, first_line
        self._own_keys = [to_base64(key) for key in (keys.raw[:KEY_BYTES], keys.raw[KEY_BYTES:])] if keys else []

    def feed(self, piece: str, *, is_last: bool) -> None:
        """Scan the next piece. A match that starts near its end is judged with the next piece, once it is whole."""
        text = self._tail + piece
        end = len(text) if is_last else max(self._start, len(text) - _OVERLAP)
        if found := min((each for each in self._secrets(text) if each[0] < end), default=None):
            line = self._lines + text.count("\n", 0, found[0])
            raise SecretInText(f"Not sent: line {line} of {self._source} seems to hold {found[1]}.")
        cut = max(0, end - _LOOK_BEHIND)
        self._tail, self._start, self._lines = text[cut:], end - cut, self._lines + text.count("\n", 0, cut)

    def _secrets(self, text: str) -> Iterator[tuple[int, str]]:
        """Yield the position and kind of the first match of each pattern."""
        for kind, start, rest in _forms():
            # A pattern that begins with a literal is found ten times as quickly, and most need not even be compiled.
            if start in text and (found := re.compile(re.escape(start) + rest, re.ASCII).search(text, self._start)):
                yield found.start(), kind
        for key in self._own_keys:
            if (place := text.find(key, self._start)) >= 0:
                yield place, "a private key of this machine"


def _forms() -> Iterator[tuple[str, str, str]]:
    for start, rest in _PRIVATE_KEYS.items():
        yield "a private key", start, rest
    for kind, forms in _TOKENS.items():
        for start, rest in forms.items():
            yield kind, start, f"(?<={_WORD_START}.{{{len(start)}}}){rest}(?![A-Za-z0-9])"
