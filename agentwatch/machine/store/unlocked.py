"""Read-only queries for hooks, which never wait for the machine's lock. SQLite shows a reader whole commits only."""

import sqlite3
from contextlib import closing
from pathlib import Path

_UNANNOUNCED = "FROM messages WHERE folder = 'in' AND state = 'delivered' AND NOT announced"  # Spelled as in its index.
_BUSY_SECONDS = 0.2  # For a commit to end.


def unannounced(store: Path, limit: int) -> list[tuple[str, str]]:
    """The agent and the id of unread mail that `wait mail` has not listed."""
    return _rows(store, f"SELECT agent, id {_UNANNOUNCED} LIMIT ?", limit)


def unannounced_senders(store: Path, agent: str) -> dict[str, str]:
    """The sender of each such mail to one agent, by id and oldest first."""
    return dict(_rows(store, f"SELECT id, sender {_UNANNOUNCED} AND agent = ? ORDER BY seq", agent))


def _rows(store: Path, sql: str, *values: object) -> list[tuple[str, str]]:
    if not store.exists():
        return []
    with closing(sqlite3.connect(f"{store.as_uri()}?mode=ro", uri=True, timeout=_BUSY_SECONDS)) as db:
        return db.execute(sql, values).fetchall()
