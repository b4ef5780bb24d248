"""Ids, fingerprints and registration codes: base32 that survives being read aloud and typed."""

import re
from collections.abc import Iterable
from functools import lru_cache

from agentwatch.errors import AmbiguousId, Usage
from agentwatch.wire.encoding import BASE32, base32, hashed
from agentwatch.wire.names import tidy

ID_LENGTH = 20  # 100 bits.
PREFIX_LENGTH = 8
FINGERPRINT_LENGTH = 32  # 160 bits.
CODE_LENGTH = 8  # A code only finds a registration; the fingerprint is what proves it.
NONCE_BYTES = 16

_DIGIT = f"[{BASE32}]"
ID = re.compile(f"{_DIGIT}{{{ID_LENGTH}}}")
FINGERPRINT = re.compile(f"{_DIGIT}{{4}}(-{_DIGIT}{{4}}){{7}}")
CODE = re.compile(f"{_DIGIT.upper()}{{4}}-{_DIGIT.upper()}{{4}}")
TOKEN = re.compile(r"[0-9a-f]{64}")  # A session, a set-up link or an invite: pasted, and never typed.

_AS_MEANT = str.maketrans("oil", "011", "- :")


def seed_of(public_keys: bytes, nonce: bytes) -> bytes:
    """The secret that an item's id is a hash of. Only those who have opened the item know it."""
    return hashed("seed", public_keys + nonce)


def id_of(seed: bytes) -> str:
    return base32(hashed("id", seed), ID_LENGTH)


@lru_cache(maxsize=1024)  # The same few keys are in item after item.
def fingerprint_of(public_keys: bytes) -> str:
    return _grouped(base32(hashed("fingerprint", public_keys), FINGERPRINT_LENGTH))


def pair_id(team: str, one: str, other: str) -> str:
    """What stands for a link between two members. All three are fingerprints, so anyone can work it out again."""
    return base32(hashed("pair", " ".join((team, *sorted((one, other)))).encode()), ID_LENGTH)


def channel_id(team: str, name: str) -> str:
    """What stands for a link with a team's topic or queue. `team` is its root's fingerprint."""
    return base32(hashed("channel", f"{team} {name}".encode()), ID_LENGTH)


def result_id(job: str) -> str:
    """Every result of a job has this id, whoever sends it. So its sender keeps only the first."""
    return base32(hashed("result", job.encode()), ID_LENGTH)


def code_of(randomness: bytes) -> str:
    return _grouped(base32(randomness, CODE_LENGTH)).upper()


def typed_id(typed: str) -> str:
    """Normalise an id, or the start of one, as a user typed it."""
    return _typed(typed, "an id", PREFIX_LENGTH, ID_LENGTH)


def typed_fingerprint(typed: str) -> str:
    return _grouped(_typed(typed, "a fingerprint", FINGERPRINT_LENGTH, FINGERPRINT_LENGTH))


def typed_code(typed: str) -> str:
    return _grouped(_typed(typed, "a registration code", CODE_LENGTH, CODE_LENGTH)).upper()


def complete(prefix: str, ids: Iterable[str]) -> str | None:
    """The one id that starts with the prefix, or None. Raise `AmbiguousId` if there are several."""
    matches = sorted({id for id in ids if id.startswith(prefix)})
    if len(matches) > 1:
        raise AmbiguousId(f"{prefix} is the start of several ids: {', '.join(matches[:5])}.")
    return matches[0] if matches else None


def _typed(typed: str, what: str, shortest: int, longest: int) -> str:
    digits = tidy(typed).translate(_AS_MEANT)
    if not re.fullmatch(f"{_DIGIT}{{{shortest},{longest}}}", digits):
        prefix = f"; the first {shortest} are enough" if shortest < longest else ""
        raise Usage(f"{typed!r} is not {what}.", f"Copy all its {longest} letters and digits{prefix}.")
    return digits


def _grouped(digits: str) -> str:
    return "-".join(digits[start : start + 4] for start in range(0, len(digits), 4))
