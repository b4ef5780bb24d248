"""What passwords and the release key's passphrase have in common."""

import secrets
import unicodedata

from agentwatch.wire.encoding import base32


def new() -> str:
    """A passphrase of 100 random bits."""
    digits = base32(secrets.token_bytes(13), 20)
    return "-".join(digits[start : start + 5] for start in range(0, 20, 5))


def normalized(typed: str) -> str:
    """Undo accidents of typing: a pipe adds a line end, a phone a space, and keyboards spell é in two ways."""
    return unicodedata.normalize("NFKC", typed).strip()
