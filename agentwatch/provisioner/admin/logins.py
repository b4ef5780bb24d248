"""The dashboard's password, the link that sets the first one, and the count of wrong guesses."""

from sqlalchemy import Connection, delete, insert, select

from agentwatch import limits
from agentwatch.provisioner.core import audit, settings, tokens
from agentwatch.provisioner.core.audit import Actor
from agentwatch.provisioner.storage.tables import guesses
from agentwatch.times import DAY
from agentwatch.web import passwords


def password_hash(db: Connection) -> str | None:
    return settings.get(db, "password")


def set_password(db: Connection, hashed: str, by: Actor) -> None:
    """Set the password. This ends all sessions, and clears the waits after wrong guesses."""
    before = int(settings.get(db, "password_set_at") or 0)
    settings.put(db, "password_set_at", str(max(by.now, before + 1)))  # So that a restore can tell the later one.
    settings.put(db, "password", hashed)
    for purpose in (tokens.SESSION, tokens.SETUP):
        tokens.void_all(db, purpose)
    db.execute(delete(guesses))
    audit.record(db, by, "password.set", None, "set the dashboard's password")


def setup_token(db: Connection, now: int) -> str | None:
    """Issue a token for setting the first password, or return None if there is one already."""
    return None if password_hash(db) else tokens.issue(db, tokens.SETUP, now + limits.SETUP_LIFE)


def refuse_if_waiting(db: Connection, client: str, now: int) -> int:
    """Raise if the client has to wait after wrong passwords. Otherwise return how many it has tried."""
    last = db.execute(select(guesses).filter_by(client=client)).first()
    if last is None:
        return 0
    full_wait = passwords.wait_after(last.failures)
    left = min(last.at - now, 0) + full_wait  # A request that began before the last one can arrive here after it.
    if left > 0 and last.at <= now + limits.CLOCK_SKEW:
        raise passwords.too_soon("Too many wrong passwords came from your address.", left)
    return int(last.failures)


def begin_guess(db: Connection, client: str, now: int) -> int:
    """Count a guess as wrong before it is checked, so that parallel guesses gain nothing. Return the count."""
    failures = refuse_if_waiting(db, client, now) + 1
    forget_guesses(db, client)
    db.execute(insert(guesses).values(client=client, failures=failures, at=now))
    return failures


def note_lockout(db: Connection, client: str, now: int) -> None:
    audit.record(db, audit.anonymous(now, client), "login.throttled", None, "gave too many wrong passwords")


def forget_guesses(db: Connection, client: str) -> None:
    db.execute(delete(guesses).filter_by(client=client))


def start_session(db: Connection, by: Actor) -> str:
    audit.record(db, by, "login", None, "logged in")
    return tokens.issue(db, tokens.SESSION, by.now + limits.SESSION_LIFE)


def sweep(db: Connection, now: int) -> None:
    db.execute(delete(guesses).where(guesses.c.at < now - DAY))
