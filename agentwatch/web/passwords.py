"""Passwords: Argon2id through libsodium, and how long to wait after wrong ones."""

from nacl.exceptions import CryptoError
from nacl.pwhash import argon2id

from agentwatch import limits
from agentwatch.errors import RateLimited, Usage
from agentwatch.passphrases import normalized
from agentwatch.times import SECOND, in_words

_PASSES, _MEMORY = 3, 64 * limits.MIB  # RFC 9106's choice for hosts that cannot spare 2 GiB.


def hashed(typed: str) -> str:
    password = normalized(typed)
    if len(password) < limits.PASSWORD_CHARS or not password.isprintable():
        raise Usage(
            f"A password is one line of at least {limits.PASSWORD_CHARS} characters.", "A few words make a good one."
        )
    return argon2id.str(password.encode(), opslimit=_PASSES, memlimit=_MEMORY).decode()


def matches(stored: str, typed: str) -> bool:
    try:
        return argon2id.verify(stored.encode(), normalized(typed).encode())
    except CryptoError:
        return False


def wait_after(failures: int) -> int:
    """How long a client has to wait after so many wrong passwords in a row."""
    extra = failures - limits.FREE_GUESSES
    return 0 if extra < 0 else min(limits.GUESS_WAIT << min(extra, 16), limits.GUESS_WAIT_LAST)


def too_soon(message: str, left: int) -> RateLimited:
    wait = in_words(left) if left >= 120 * SECOND else f"{left // SECOND + 1} seconds"
    return RateLimited(message, f"Try again in {wait}.")
