"""The marks of the mail that hooks have told an agent of: one empty file for each."""

from pathlib import Path

from agentwatch.machine.state.home import Home
from agentwatch.wire.ids import ID


def marks(home: Home, agent: str) -> list[Path]:
    """Only what is named like a mark. A sandboxed command could make the folder a link to any other."""
    return [path for path in (home.told / agent).glob("*") if ID.fullmatch(path.name)]


def forget(home: Home, agent: str) -> None:
    """Have the next hook tell of all the agent's unread mail again."""
    for mark in (*marks(home, agent), home.hook_calm):
        mark.unlink(missing_ok=True)
