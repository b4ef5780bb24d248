"""Access tokens. Only their hashes are stored, so a leaked database lets nobody in."""

import secrets
from typing import Final

from sqlalchemy import Connection, delete, insert, select

from agentwatch.provisioner.storage.rows import Purpose, TokenRow, first_row
from agentwatch.provisioner.storage.tables import passes
from agentwatch.wire.release.downloads import sha256_of

SESSION: Final = "session"
SETUP: Final = "setup"
INVITE: Final = "invite"
METRICS: Final = "metrics"

# An assistant's. The subject of each is its sign-in.
CODE: Final = "code"
ACCESS: Final = "access"
REFRESH: Final = "refresh"
SPENT: Final = "spent"  # A refresh token, once it is used.
OF_SIGN_INS: tuple[Purpose, ...] = (CODE, ACCESS, REFRESH, SPENT)


def issue(db: Connection, purpose: Purpose, expires_at: int, subject: str = "") -> str:
    token = secrets.token_hex(32)
    db.execute(insert(passes).values(digest=digest_of(token), purpose=purpose, subject=subject, expires_at=expires_at))
    return token


def is_valid(db: Connection, purpose: Purpose, token: str, now: int, subject: str = "") -> bool:
    found = find(db, token, now, purpose)
    return found is not None and found.subject == subject


def find(db: Connection, token: str, now: int, *purposes: Purpose) -> TokenRow | None:
    query = select(passes).where(passes.c.digest == digest_of(token), passes.c.purpose.in_(purposes))
    return first_row(TokenRow, db.execute(query.where(passes.c.expires_at > now)))


def open_for(db: Connection, purpose: Purpose, subject: str, now: int) -> TokenRow | None:
    query = select(passes).filter_by(purpose=purpose, subject=subject)
    return first_row(TokenRow, db.execute(query.where(passes.c.expires_at > now)))


def reinstate(db: Connection, found: TokenRow) -> None:
    """Store a token again, and void all others with its purpose and subject."""
    void_all(db, found.purpose, found.subject)
    db.execute(insert(passes).values(found._asdict()))


def void(db: Connection, token: str) -> None:
    db.execute(delete(passes).filter_by(digest=digest_of(token)))


def void_all(db: Connection, purpose: Purpose, subject: str = "") -> None:
    db.execute(delete(passes).filter_by(purpose=purpose, subject=subject))


def sweep(db: Connection, now: int) -> None:
    db.execute(delete(passes).where(passes.c.expires_at <= now))


def digest_of(token: str) -> str:
    return sha256_of(token.encode(errors="replace"))  # Of 256 random bits, so a slow hash would add nothing.
