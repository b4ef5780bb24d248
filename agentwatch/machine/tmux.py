"""All that agentwatch asks of tmux."""

import os
import shlex
import subprocess
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentwatch import limits
from agentwatch.errors import TmuxFailed
from agentwatch.machine.agents import HOST_VARIABLES
from agentwatch.machine.sessions import Pane
from agentwatch.times import SECOND

_NOT_INHERITED = (*HOST_VARIABLES, "AGENTWATCH_AGENT", "AGENTWATCH_MAIL_IDS", "AGENTWATCH_MAIL_FROM")


class _Row(NamedTuple):
    """tmux's own names. A pane has a row for each tmux session that shows it."""

    pid: str
    pane_id: str
    pane_pid: str
    pane_dead: str
    pane_in_mode: str
    pane_input_off: str
    pane_synchronized: str
    window_active: str
    pane_active: str
    session_last_attached: str
    session_activity: str  # A person's last key or attach. Neither output nor `send-keys` moves it.

    @property
    def is_attended(self) -> bool:
        is_in_view = self.session_last_attached and self.window_active == self.pane_active == "1"
        was_typed_in = is_in_view and time.time() - int(self.session_activity) <= limits.TYPING_PAUSE / SECOND
        # In copy mode, or with input off, keys are lost without a word. Synchronized, they go to other panes too.
        return bool(was_typed_in) or {self.pane_in_mode, self.pane_input_off, self.pane_synchronized} - {""} != {"0"}


class Sight(NamedTuple):
    pid: int  # Of the pane's first process.
    is_attended: bool

    @property
    def foreground(self) -> int:
        """The process group that gets what is typed; 0 if that cannot be found out."""
        with suppress(OSError):
            return max(0, int(Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()[5]))
        with suppress(OSError, ValueError):  # macOS has no /proc.
            ps = subprocess.run(["ps", "-o", "tpgid=", "-p", str(self.pid)], capture_output=True)
            return max(0, int(ps.stdout))
        return 0


def look(panes: Iterable[Pane]) -> dict[Pane, Sight]:
    """Those of the panes that are alive."""
    wanted, seen = set(panes), dict[Pane, Sight]()
    for socket in {pane.socket for pane in wanted}:
        listing = _try("-S", socket, "list-panes", "-aF", _format(*_Row._fields))  # Empty if no server listens there.
        for line in listing.stdout.decode().splitlines():
            row = _Row(*line.split(":"))
            pane = Pane(socket, int(row.pid), row.pane_id)
            if pane in wanted and row.pane_dead != "1":
                seen[pane] = Sight(int(row.pane_pid), row.is_attended or (pane in seen and seen[pane].is_attended))
    return seen


def open_pane(name: str) -> Pane:
    """A tmux session in the current folder, on the server that plain `tmux` would use. It runs nothing yet."""
    made = _run("-u", "new-session", "-dP", "-s", name, "-F", _format("pid", "pane_id", "socket_path"), "cat", "-")
    server, id, socket = made.removesuffix("\n").split(":", 2)
    return Pane(socket, int(server), id)


def run_in(pane: Pane, command: Sequence[str]) -> None:
    """tmux reads a word that ends in `;` as its own, and gives a lone word to a shell. Neither happens to these."""
    _run("-S", pane.socket, "respawn-pane", "-k", "-t", pane.id, "/bin/sh", "-c", shlex.join(["exec", *command]))


def close(pane: Pane) -> None:
    if look([pane]):
        _run("-S", pane.socket, "kill-pane", "-t", pane.id)


def type_text(pane: Pane, text: str) -> None:
    _run("-S", pane.socket, "send-keys", "-t", pane.id, "-l", "--", text)


def press_enter(pane: Pane) -> None:
    _run("-S", pane.socket, "send-keys", "-t", pane.id, "Enter")


def _format(*names: str) -> str:
    return ":".join(f"#{{{name}}}" for name in names)


def _run(*words: str) -> str:
    done = _try(*words)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[:200]
        hint = "Choose another name, or run agentwatch session adopt NAME in its pane." if "duplicate" in said else None
        raise TmuxFailed(f"tmux refused: {said}.", hint)
    return done.stdout.decode(errors="replace")


def _try(*words: str) -> "subprocess.CompletedProcess[bytes]":
    # A server that this starts hands its environment to every later pane, which must not pass for this shell's agent.
    environ = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    try:
        return subprocess.run(
            ["tmux", *words],
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=limits.TMUX_DEADLINE / SECOND,
        )
    except subprocess.TimeoutExpired:
        raise TmuxFailed("tmux does not answer.", "Check whether its server is stopped.") from None
    except OSError as error:
        raise TmuxFailed(f"Cannot run tmux: {error.strerror}.") from error
