"""Codex's shared daemon. It runs the commands of all its threads with the first one's pane and AGENTWATCH_AGENT.

A sandboxed command cannot see who started it, but a hook can. So a thread's first hook writes down what it finds, and
while there is a daemon, commands go by that.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentwatch import files
from agentwatch.machine.state.home import Home, file_name

NO_PANE = "Codex may run this command in its shared daemon, which does not tell whose pane it is for."
WAY_OUT = "Start Codex with --no-daemon and trust its hooks, or put AGENTWATCH_AGENT=NAME before each command."

_OUTSIDE, _INSIDE = "outside", "inside, with the name "
_MOST_ANCESTORS = 4  # Between a hook and Codex there are only shells.
_CODEX = re.compile(r"(^|/)codex( |$)")


class _Process(NamedTuple):
    parent: int
    has_terminal: bool
    command: str

    @property
    def is_daemon(self) -> bool:
        return "app-server" in self.command.split()


def may_run(home: Home) -> bool:
    """Whether the command that has the home's variables may be one of the daemon's."""
    return _has_daemon(home) and _finding(home) != _OUTSIDE


def may_have_named(home: Home) -> bool | None:
    """Whether AGENTWATCH_AGENT has the daemon's own value. None if there is a daemon, and no hook has looked."""
    if not _has_daemon(home):
        return False
    return (
        None if (finding := _finding(home)) is None else finding == _INSIDE + home.environ.get("AGENTWATCH_AGENT", "")
    )


def look_from_hook(home: Home, *, again: bool) -> None:
    """Write down where the hook's thread runs. One that is resumed may run elsewhere, and needs a look `again`."""
    if _has_daemon(home) and (again or _finding(home) is None):
        inside = _INSIDE + home.environ.get("AGENTWATCH_AGENT", "")
        files.write_private(_path(home), os.fsencode(inside if _is_in_daemon(_processes()) else _OUTSIDE))


def forget(home: Home) -> None:
    _path(home).unlink(missing_ok=True)


def terminals() -> set[int]:
    """The processes through which people use the daemon, if that runs this one. Nothing says whose thread is whose."""
    if not _is_in_daemon(processes := _processes()):
        return set()
    codexes = {pid: each for pid, each in processes.items() if each.has_terminal and _CODEX.search(each.command)}
    return {pid for pid, each in codexes.items() if not (each.is_daemon or "--no-daemon" in each.command)}


def _has_daemon(home: Home) -> bool:
    folder = home.environ.get("CODEX_HOME") or f"{home.environ.get('HOME')}/.codex"
    is_codex = bool(home.environ.get("CODEX_THREAD_ID"))
    return is_codex and os.path.lexists(f"{folder}/app-server-control/app-server-control.sock")


def _finding(home: Home) -> str | None:
    with suppress(OSError):
        return os.fsdecode(_path(home).read_bytes())
    return None


def _path(home: Home) -> Path:
    thread = home.environ.get("CODEX_SESSION_ID") or home.environ.get("CODEX_THREAD_ID", "")  # A subagent's root.
    return home.codex_threads / f"of-{file_name(thread)}"


def _is_in_daemon(processes: dict[int, _Process]) -> bool:
    pid = os.getppid()
    for _ in range(_MOST_ANCESTORS):
        if (process := processes.get(pid)) is None or process.is_daemon:
            return process is not None
        pid = process.parent
    return False


def _processes() -> dict[int, _Process]:
    import subprocess

    listing = subprocess.check_output(["ps", "-ww", "-U", str(os.getuid()), "-o", "pid=,ppid=,tty=,args="])
    rows = re.findall(r"(?m)^ *(\d+) +(\d+) +(\S+) +(.*)", os.fsdecode(listing))
    return {int(pid): _Process(int(parent), "?" not in terminal, command) for pid, parent, terminal, command in rows}
