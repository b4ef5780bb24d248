"""Whether a session's agent is busy or idle, as its hooks last said.

One pane can have several conversations, since an agent can run another as a tool. Hooks take no lock, so each
conversation has a file of its own.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentwatch import files
from agentwatch.errors import Malformed
from agentwatch.machine.state import claude_status
from agentwatch.machine.state.home import Home, file_name
from agentwatch.machine.state.sessions import Session
from agentwatch.wire.encoding import to_json
from agentwatch.wire.fields import WORD, Fields


class Activity(NamedTuple):
    host: str
    conversation: str
    is_idle: bool
    foreground: str  # The program that had the pane then. Any other would get the notice in the agent's place.
    at: int
    prompted_at: int = 0
    status_file: str = ""  # Claude Code's.


def read(home: Home, session: Session) -> Activity | None:
    """The activity of a busy conversation if there is one, and otherwise the latest."""
    return max(of_all(home, session), key=lambda doing: (not doing.is_idle, doing.at), default=None)


def last_prompt_at(home: Home, session: Session) -> int:
    """The time of the latest prompt in any of the session's conversations, or 0."""
    return max((doing.prompted_at for doing in of_all(home, session)), default=0)


def of_all(home: Home, session: Session) -> Iterator[Activity]:
    """The activity of each conversation. A file that cannot be read is skipped, and the next hook replaces it."""
    for path in home.activity.glob(f"{session.name}.*"):
        with suppress(Malformed, OSError):
            f = Fields.parse(path.read_bytes())
            state = f.text("host", WORD), f.text("conversation"), f.flag("is_idle"), f.text("foreground")
            times = f.number("at"), f.optional_number("prompted_at") or 0
            yield _corrected(Activity(*state, *times, f.optional_text("status_file") or ""))


def write(home: Home, session: Session, activity: Activity) -> None:
    """Replace the conversation's file.

    Hooks run side by side, so each has a draft of its own. After a crash no pane is left, so nothing is synced.
    """
    files.make_private_folder(home.activity)
    draft = home.activity / f".{os.getpid()}"
    try:
        draft.touch(mode=0o600)
        draft.write_bytes(to_json(activity._asdict()))
        draft.replace(_path(home, session, activity.conversation))
    except OSError:
        draft.unlink(missing_ok=True)
        forget(home, session)  # Or a full disk would leave a busy agent marked idle.
        raise


def forget(home: Home, session: Session, conversation: str | None = None) -> None:
    every = home.activity.glob(f"{session.name}.*")
    for path in every if conversation is None else [_path(home, session, conversation)]:
        path.unlink(missing_ok=True)


def _corrected(doing: Activity) -> Activity:
    """Take Claude Code's own word for a turn that it has ended since the last hook."""
    status = (
        None if doing.is_idle or not doing.status_file else claude_status.read(doing.status_file, doing.conversation)
    )
    return doing._replace(is_idle=True) if status and status.is_idle and status.at > doing.at else doing


def _path(home: Home, session: Session, conversation: str) -> Path:
    return home.activity / f"{session.name}.{file_name(conversation)}"
