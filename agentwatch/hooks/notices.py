"""The notice of new mail. Some hosts submit it as the user's own message, so it states facts: ids and checked names."""

import time
from contextlib import suppress
from pathlib import Path

from agentwatch import files, limits
from agentwatch.machine.state import told
from agentwatch.machine.state.home import Home
from agentwatch.machine.store import unlocked
from agentwatch.program import command_line
from agentwatch.wire.ids import ID
from agentwatch.wire.names import ADDRESS

_MOST_CHECKED = 50  # Unread mails whose marks one hook looks for, on behalf of the next.
_MARK_SECONDS = 60  # A newer mark may be for mail that came after this hook's look.


def untold(home: Home, agent: str, *, anew: bool = False) -> str | None:
    """Word a notice of the unread mail that no hook has told of, and mark that mail as told.

    With `anew`, the agent has lost what it was told, by a hook or by a wait.
    """
    if anew:
        told.forget(home, agent)
    unread, marks = _unread(home, agent, anew=anew), home.told / agent
    marked = {mark.name for mark in told.marks(home, agent)}
    new = [id for id in unread if id not in marked and _mark(marks / id)]
    for mark in (marks / id for id in marked - unread.keys()):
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


def reminder(agent: str | None = None, *, only_of_questions: bool) -> str:
    """A notice with nothing that a sender chose, not even an id. In a session's pane, no `agent` need be named."""
    who = agent or "this session"
    if only_of_questions:
        listing = command_line("mail", "inbox", "--unanswered", agent=agent)
        return f"agentwatch: a question that {who} read has no answer. The command that lists it: {listing}"
    return f"agentwatch: mail waits for {who}. The command that reads it: {command_line('mail', 'get', agent=agent)}"


def are_all_told(home: Home) -> bool:
    """Whether every agent has been told of all its unread mail. False if there is too much to check quickly."""
    rows = unlocked.unannounced(home.store, _MOST_CHECKED)
    return len(rows) < _MOST_CHECKED and all((home.told / agent / id).exists() for agent, id in rows)


def _unread(home: Home, agent: str, *, anew: bool) -> dict[str, str]:
    senders = unlocked.unread_senders(home.store, agent, even_announced=anew)
    return {id: sender for id, sender in senders.items() if ID.fullmatch(id) and ADDRESS.fullmatch(sender)}


def _mark(path: Path) -> bool:
    """Create the mark and return whether it is new. Of two hooks that run at once, only one gets True."""
    files.make_private_folder(path.parent)
    try:
        path.touch(mode=0o600, exist_ok=False)
    except FileExistsError:
        return False
    return True
