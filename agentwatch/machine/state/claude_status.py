"""The file that Claude Code keeps for each of its processes. It shows an Esc, for which no hook runs.

Its format is not documented, so one that cannot be read is no error.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from agentwatch.errors import Malformed
from agentwatch.wire.fields import Fields


class Status(NamedTuple):
    is_idle: bool
    at: int


def path_of(pid: object, environ: Mapping[str, str]) -> str:
    folder = environ.get("CLAUDE_CONFIG_DIR") or f"{environ.get('HOME')}/.claude"
    return f"{folder}/sessions/{pid}.json"


def path_in_hook(environ: Mapping[str, str]) -> str:
    return path_of(environ.get("CLAUDE_PID"), environ)


def read(path: str, conversation: str) -> Status | None:
    """None if the file says nothing of that conversation."""
    try:
        told = Fields.parse(Path(path).read_bytes())
        status = Status(told.text("status") in ("idle", "shell"), told.number("statusUpdatedAt"))
        return status if told.text("sessionId") == conversation else None
    except (OSError, Malformed):
        return None


def conversation(path: str) -> str | None:
    """The id that the process has now."""
    try:
        told = Fields.parse(Path(path).read_bytes())
        namespace = Path("/proc/self/ns/pid")  # Containers that share the folder have the same pids.
        is_ours = not namespace.exists() or str(namespace.readlink()) in told.text("pidDomain")
        return told.text("sessionId") if is_ours else None
    except (OSError, Malformed):
        return None
