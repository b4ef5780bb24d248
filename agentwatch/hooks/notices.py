"""The notice of new mail. Some hosts submit it as the user's own message, so it states facts: ids and checked names."""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from agentwatch import files, limits
from agentwatch.machine.state.home import Home
from agentwatch.program import command_line
from agentwatch.wire.ids import ID
from agentwatch.wire.names import ADDRESS

# Spelled as in its index.
_UNREAD = "FROM messages WHERE folder = 'in' AND state = 'delivered' AND NOT announced"
_MOST_CHECKED = 50  # Unread mails whose marks one hook looks for, on behalf of the next.
_BUSY_SECONDS = 0.2  # For a commit to end.
_MARK_SECONDS = 60  # A newer mark may be for mail that came after this hook's look.


def untold(home: Home, agent: str) -> str | None:
    """A notice of the unread mail that no hook has told of. From here on, it counts as told."""
    unread, marks = _unread(home, agent), home.told / agent
    told = {mark.name for mark in marks.glob("*")}
    new = [id for id in unread if id not in told and _mark(marks / id)]
    for mark in (marks / id for id in told - unread.keys()):
        with suppress(FileNotFoundError):
            if abs(time.time() - mark.stat().st_mtime) > _MARK_SECONDS:
                mark.unlink()
    if not new:
        return None
    named = new[: limits.HOOK_NAMED]
    listed = ", ".join(f"{id} from {unread[id]}" for id in named)
    if len(new) > len(named):
        listed, reading = f"{listed}, and more", command_line("mail", "get", agent=agent)
    else:
        reading = command_line("mail", "get", *named)
    count = "1 new mail waits" if len(new) == 1 else f"{len(new)} new mails wait"
    return f"agentwatch: {count} for {agent}: {listed}. The command that reads it: {reading}"


def are_all_told(home: Home) -> bool:
    """Of any agent's mail. With more of it unread than is quick to check, the answer is no."""
    rows = _rows(home, f"SELECT agent, id {_UNREAD} LIMIT ?", _MOST_CHECKED)
    return len(rows) < _MOST_CHECKED and all((home.told / agent / id).exists() for agent, id in rows)


def _unread(home: Home, agent: str) -> dict[str, str]:
    rows = _rows(home, f"SELECT id, sender {_UNREAD} AND agent = ? ORDER BY seq", agent)
    return {id: sender for id, sender in rows if ID.fullmatch(id) and ADDRESS.fullmatch(sender)}


def _rows(home: Home, sql: str, *values: object) -> list[tuple[str, str]]:
    """Without the machine's lock. SQLite's own locking shows a reader whole commits only."""
    if not home.store.exists():
        return []
    with closing(sqlite3.connect(f"{home.store.as_uri()}?mode=ro", uri=True, timeout=_BUSY_SECONDS)) as db:
        return db.execute(sql, values).fetchall()


def _mark(path: Path) -> bool:
    """Of two hooks that run at once, one makes the file."""
    files.make_private_folder(path.parent)
    try:
        path.touch(mode=0o600, exist_ok=False)
    except FileExistsError:
        return False
    return True
