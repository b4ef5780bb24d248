"""Whether a session's agent is busy or idle, as its hook last said. Hooks take no lock, so each session has a file."""

import os
from contextlib import suppress
from typing import NamedTuple

from agentwatch import files
from agentwatch.errors import Damaged
from agentwatch.machine import statefile
from agentwatch.machine.home import Home
from agentwatch.machine.sessions import Session
from agentwatch.wire.encoding import to_json
from agentwatch.wire.fields import WORD, Fields


class Activity(NamedTuple):
    host: str
    conversation: str
    is_idle: bool
    foreground: int  # The process group that had the pane then. Any other would get the notice in the agent's place.
    at: int


def read(home: Home, session: Session) -> Activity | None:
    """A file that cannot be read says nothing, so nothing is typed. The next hook replaces it."""
    with suppress(Damaged, OSError):
        return statefile.read(home.activity / session.name, _parse, "")
    return None


def write(home: Home, session: Session, activity: Activity) -> None:
    """Hooks run side by side, so each has a draft of its own. After a crash no pane is left, so nothing is synced."""
    files.make_private_folder(home.activity)
    draft = home.activity / f".{session.name}.{os.getpid()}"
    try:
        draft.touch(mode=0o600)
        draft.write_bytes(to_json(activity._asdict()))
        draft.replace(home.activity / session.name)
    except OSError:
        draft.unlink(missing_ok=True)
        forget(home, session)  # Or a full disk would leave a busy agent marked idle.
        raise


def forget(home: Home, session: Session) -> None:
    (home.activity / session.name).unlink(missing_ok=True)


def _parse(f: Fields) -> Activity:
    return Activity(
        f.text("host", WORD), f.text("conversation"), f.flag("is_idle"), f.number("foreground"), f.number("at")
    )
