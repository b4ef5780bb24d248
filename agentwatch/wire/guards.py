"""What a sender checks before a letter leaves: that it is no part of a loop, and holds no secret."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from agentwatch import limits
from agentwatch.errors import LoopGuard, SecretInText
from agentwatch.limits import Quotas
from agentwatch.times import DAY, MINUTE
from agentwatch.wire.encoding import Json, to_base64
from agentwatch.wire.fields import Fields
from agentwatch.wire.keys import KEY_BYTES, SecretKeys

IDENTITY_PREFIX = "agentwatch-identity-1."
_IDENTITY = re.escape(IDENTITY_PREFIX) + r"[\w-]{40,}"

# Each has a prefix that its issuer chose to be recognised by. So hashes, UUIDs and plain base64 pass.
_TOKENS = {
    "a machine's exported identity": _IDENTITY,
    "an age secret key": r"AGE-SECRET-KEY-[0-9A-Z-]{50,}",
    "an AWS access key": r"(?<![+/])A[KS]IA[0-9A-Z]{16}(?![+/])",
    "a GitHub token": r"gh[oprsu]_[A-Za-z0-9]{30,}|github_pat_\w{40,}",
    "a GitLab token": r"glpat-[\w-]{20,}",
    "a Slack token": r"(?:xox[abeprs]|xapp)-\d[A-Za-z0-9-]{10,}|hooks\.slack\.com/services/T\w+/B\w+/\w{20,}",
    "an Anthropic key": r"sk-ant-[\w-]{20,}",
    "an OpenAI key": r"sk-(?:proj|svcacct|admin)-[\w-]{20,}|sk-[A-Za-z0-9]{32,}",
    "an xAI key": r"xai-[A-Za-z0-9]{40,}",
    "a Google API key": r"(?<![+/])AIza[\w-]{35}(?![+/])",
    "a Stripe key": r"[rs]k_live_[A-Za-z0-9]{16,}",
    "a webhook's secret": r"whsec_[A-Za-z0-9+/]{24,}",
    "an npm token": r"npm_[A-Za-z0-9]{36}",
    "a PyPI token": r"pypi-Ag[\w-]{50,}",
    "a Hugging Face token": r"hf_[A-Za-z0-9]{34,}",
    "a SendGrid key": r"SG\.[\w-]{22}\.[\w-]{43}",
    "a JSON Web Token": r"eyJ[\w-]{10,}\.eyJ[\w-]{2,}\.[\w-]{20,}",
}
_RELEASE_KEY = r'"secret": ?"[\w-]{43,64}",\s*"public"'
_PRIVATE_KEY = rf"BEGIN [A-Z0-9 ]{{0,30}}PRIVATE KEY(?: BLOCK)? ?----|PuTTY-User-Key-File-\d|{_RELEASE_KEY}"
# Not inside a run of base64url. But after a diff's dash, an escape in JSON or a URL, or a colour in a log.
_WORD_START = r"(?:(?<![A-Za-z0-9])(?<![\w-][_-])|(?<=\\[nrt])|(?<=%[0-9A-Fa-f]{2})|(?<=[\[;]\dm)|(?<=[\[;]\d\dm))"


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
    """`sent_at` is of the thread's messages so far, whoever wrote them."""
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


def refuse_secret(text: str) -> None:
    kinds = ["a private key", *_TOKENS]
    tokens = "|".join(f"({form})" for form in _TOKENS.values())
    if found := re.search(rf"({_PRIVATE_KEY})|{_WORD_START}(?:{tokens})(?![A-Za-z0-9])", text, re.ASCII):
        raise _secret_at(text, found.start(), kinds[(found.lastindex or 1) - 1])


def refuse_own_key(text: str, keys: SecretKeys) -> None:
    """As its key files have it, which is plain base64."""
    for key in (keys.raw[:KEY_BYTES], keys.raw[KEY_BYTES:]):
        if (place := text.find(to_base64(key))) >= 0:
            raise _secret_at(text, place, "a private key of this machine")


def holds_our_keys(data: bytes) -> bool:
    """An identity, or a release key."""
    return re.search(f"{_IDENTITY}|{_RELEASE_KEY}".encode(), data) is not None


def _secret_at(text: str, place: int, kind: str) -> SecretInText:
    """It names the kind and the line, and never the value."""
    line = text.count("\n", 0, place) + 1
    return SecretInText(f"Not sent: line {line} of the text seems to hold {kind}.")
