"""Read-only queries for hooks, which never wait for the machine's lock. SQLite shows a reader whole commits only."""

import sqlite3
from contextlib import closing
from pathlib import Path

_UNREAD = "FROM messages WHERE folder = 'in' AND state = 'delivered'"  # Spelled as in its index.
_BUSY_SECONDS = 0.2  # For a commit to end.


def unannounced(store: Path, limit: int) -> list[tuple[str, str]]:
    """The agent and the id of unread mail that `wait mail` has not listed."""
    return _rows(store, f"SELECT agent, id {_UNREAD} AND NOT announced LIMIT ?", limit)


def unread_senders(store: Path, agent: str, *, even_announced: bool) -> dict[str, str]:
    """The sender of each unread mail to one agent, by id and oldest first."""
    query = f"SELECT id, sender {_UNREAD} AND agent = ? AND (? OR NOT announced) ORDER BY seq"
    return dict(_rows(store, query, agent, even_announced))


def _rows(store: Path, sql: str, *values: object) -> list[tuple[str, str]]:
    if not store.exists():
        return []
    with closing(sqlite3.connect(f"{store.as_uri()}?mode=ro", uri=True, timeout=_BUSY_SECONDS)) as db:
        return db.execute(sql, values).fetchall()
