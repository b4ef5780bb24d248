"""Grants: what one side of a link lets the other do."""

from agentwatch.errors import Usage
from agentwatch.wire.names import tidy

MAIL = "mail.sessions"
LIST = "mail.list"
BOARDS = "boards.all"
BOARDS_READ = f"{BOARDS}:read"
BOARDS_WRITE = f"{BOARDS}:write"

ALL = (MAIL, LIST, BOARDS_READ, BOARDS_WRITE)

Grants = tuple[str, ...]

_SHORT = {"mail": MAIL, "list": LIST, "boards": BOARDS}


def allow(grants: Grants, needed: str) -> bool:
    return needed in grants or (needed == BOARDS_READ and BOARDS_WRITE in grants)


def without(grants: Grants, grant: str) -> Grants:
    """Remove a grant. Removing either level of board access removes both."""
    return tuple(other for other in grants if other.partition(":")[0] != grant.partition(":")[0])


def with_(grants: Grants, grant: str) -> Grants:
    return grants if grant in grants else (*without(grants, grant), grant)


def in_words(*grants: str) -> str:
    """Format grants as a user would type them."""
    return ", ".join(grant.replace(":", " ") for grant in grants) or "nothing"


def typed_grant(typed: str, level: str | None = None) -> str:
    words = f"{tidy(typed)} {tidy(level or '')}".replace(":", " ").replace("=", " ").split()
    grant = ":".join(_SHORT.get(word, word) for word in words)
    if grant not in (*ALL, BOARDS):
        raise Usage(f"{' '.join(words)!r} is not a grant.", f"Give one of: {in_words(*ALL)}.")
    return BOARDS_READ if grant == BOARDS else grant
