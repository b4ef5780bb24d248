"""Codex's shared daemon. It runs the commands of all its threads with the first one's variables, such as its pane.

A sandboxed command cannot see who started it, but a hook can. So while there is a daemon, a thread's pane is believed
only once a hook has found that thread running outside it.
"""

import os
from pathlib import Path

from agentwatch import files
from agentwatch.machine.state.home import Home

NO_PANE = "Codex may run this command in its shared daemon, which does not tell whose pane it is for."
WAY_OUT = "Start Codex with --no-daemon and trust its hooks, or put AGENTWATCH_AGENT=NAME before each command."

_MOST_ANCESTORS = 4  # Between a hook and Codex there are only shells.


def may_run(home: Home) -> bool:
    """Whether the command that has the home's variables may be one of the daemon's."""
    environ = home.environ
    folder = environ.get("CODEX_HOME") or f"{environ.get('HOME')}/.codex"
    has_daemon = os.path.lexists(f"{folder}/app-server-control/app-server-control.sock")
    return bool(environ.get("CODEX_THREAD_ID")) and has_daemon and not _mark(home).exists()


def look_from_hook(home: Home) -> None:
    """Mark the hook's thread if no daemon is among this process's parents."""
    if not may_run(home):
        return
    import subprocess

    pid = str(os.getppid())
    for _ in range(_MOST_ANCESTORS):
        parent, *words = subprocess.check_output(["ps", "-ww", "-o", "ppid=,args=", "-p", pid]).split()
        if b"app-server" in words:
            return
        if (pid := parent.decode()) == "0":
            break
    files.make_private_folder(home.codex_threads)
    _mark(home).touch()


def forget(home: Home) -> None:
    """The thread has ended, and may be resumed in the daemon."""
    _mark(home).unlink(missing_ok=True)


def _mark(home: Home) -> Path:
    thread = home.environ.get("CODEX_SESSION_ID") or home.environ.get("CODEX_THREAD_ID", "")  # A subagent's root.
    return home.codex_threads / f"of-{thread.encode()[-100:].hex()}"
