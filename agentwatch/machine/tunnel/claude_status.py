"""The status that Claude Code keeps in a file for each of its processes. No hook runs after Esc, but this changes."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from agentwatch.errors import Malformed
from agentwatch.wire.fields import Fields


class Status(NamedTuple):
    is_idle: bool
    at: int


def path_in(environ: Mapping[str, str]) -> str:
    """The file of the process that runs a hook, or nothing if it does not say."""
    pid, folder = environ.get("CLAUDE_PID", ""), environ.get("CLAUDE_CONFIG_DIR") or f"{environ.get('HOME')}/.claude"
    return f"{folder}/sessions/{pid}.json" if pid.isdecimal() else ""


def read(path: str, conversation: str) -> Status | None:
    """None if the file says nothing of that conversation. Its format is not documented, so that is no error."""
    try:
        told = Fields.parse(Path(path).read_bytes())
        status = Status(told.text("status") in ("idle", "shell"), told.number("statusUpdatedAt"))
        return status if told.text("sessionId") == conversation else None
    except (OSError, Malformed):
        return None
