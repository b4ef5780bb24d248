"""All that agentwatch asks of tmux."""

import os
import shlex
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentwatch import limits, program
from agentwatch.errors import TmuxFailed
from agentwatch.machine.state.agents import HOST_VARIABLES
from agentwatch.machine.state.sessions import Pane
from agentwatch.times import SECOND

_NAME_AN_AGENT = (
    *HOST_VARIABLES,
    "CODEX_SESSION_ID",
    "AGENTWATCH_AGENT",
    "AGENTWATCH_MAIL_IDS",
    "AGENTWATCH_MAIL_FROM",
)


class _Row(NamedTuple):
    """One line of tmux's listing, by tmux's own names. A pane has a row for each tmux session that shows it."""

    pid: str
    pane_id: str
    pane_pid: str
    pane_dead: str
    pane_dead_status: str
    pane_in_mode: str
    pane_input_off: str
    pane_synchronized: str
    session_last_attached: str
    session_activity: str  # A person's last key or attach. Neither output nor `send-keys` moves it.
    pane_current_command: str

    @property
    def last_key_at(self) -> int:
        return int(self.session_activity) * SECOND if self.session_last_attached else 0

    @property
    def is_attended(self) -> bool:
        """Whether a person may be using the pane. tmux does not say into which of a session's panes a key went."""
        was_typed_in = time.time() * SECOND - self.last_key_at <= limits.TYPING_PAUSE
        # In copy mode, or with input off, keys are lost without a word. Synchronized, they go to other panes too.
        modes = (self.pane_in_mode, self.pane_input_off, self.pane_synchronized)
        return was_typed_in or any(mode not in ("", "0") for mode in modes)


class PaneStatus(NamedTuple):
    pid: int  # Of the pane's first process.
    command: str
    is_attended: bool
    last_key_at: int  # A person's, in any pane of its tmux session; or their attaching. 0 if there was none.

    @property
    def foreground(self) -> str:
        """The process group that gets what is typed, and its program. Empty if that cannot be found out."""
        with suppress(OSError):
            return f"{int(Path(f'/proc/{self.pid}/stat').read_bytes().split(b') ')[-1].split()[5])} {self.command}"
        with suppress(OSError, ValueError):  # macOS has no /proc.
            ps = subprocess.run(["ps", "-o", "tpgid=", "-p", str(self.pid)], capture_output=True)
            return f"{int(ps.stdout)} {self.command}"
        return ""


class CursorLine(NamedTuple):
    styled: str  # With its escape sequences.
    column: int
    is_cursor_shown: bool


def statuses(panes: Iterable[Pane]) -> dict[Pane, PaneStatus]:
    """The status of each of the panes that is alive."""
    seen: dict[Pane, PaneStatus] = {}
    for pane, row in _rows(set(panes)):
        if row.pane_dead != "1":
            is_attended = row.is_attended or (pane in seen and seen[pane].is_attended)
            last_key_at = max(row.last_key_at, seen[pane].last_key_at if pane in seen else 0)
            seen[pane] = PaneStatus(int(row.pane_pid), row.pane_current_command, is_attended, last_key_at)
    return seen


def cursor_line(pane: Pane) -> CursorLine:
    place = _run("-S", pane.socket, "display", "-pt", pane.id, _format("cursor_x", "cursor_y", "cursor_flag"))
    column, row, flag = place.strip().split(":")
    styled = _run("-uS", pane.socket, "capture-pane", "-ep", "-S", row, "-E", row, "-t", pane.id)
    return CursorLine(styled.rstrip("\n"), int(column), flag == "1")


def lines_to_cursor(pane: Pane) -> list[str]:
    """The screen down to the cursor's line, or nothing if the cursor is hidden or the pane has gone."""
    place = ("display", "-pt", pane.id, _format("cursor_flag", "cursor_y"))
    done = _try("-uS", pane.socket, *place, ";", "capture-pane", "-pt", pane.id)
    cursor, *lines = done.stdout.decode(errors="replace").split("\n")
    is_shown, _, row = cursor.partition(":")
    return lines[: int(row) + 1] if is_shown == "1" else []


def exists(pane: Pane) -> bool:
    """Whether tmux has the pane. With `remain-on-exit`, a pane outlives its program."""
    return any(_rows({pane}))


def open_pane(name: str) -> Pane:
    """Open an idle pane in the tmux session of that name, on the server that plain `tmux` would use."""
    rest = ("-dP", "-F", _format("pid", "pane_id", "socket_path"), "cat", "-")
    for way in (("new-session", "-s", name), ("new-window", "-t", f"={name}:")):
        if (done := _try("-u", *way, *rest)).returncode == 0:
            made = done.stdout.decode(errors="replace")
            break
    else:  # A server that was just ending has gone by now.
        made = _run("-u", "new-session", "-s", name, *rest)
    server, id, socket = made.removesuffix("\n").split(":", 2)
    return Pane(socket, int(server), id)


def run_in(pane: Pane, directory: str, command: Sequence[str]) -> None:
    """Replace what runs in the pane. The command is shell-quoted, since tmux reads a `#` or a last `;` as its own."""
    # The pane has its server's environment, and the server may have been started for another home.
    home = program.home_variable().get(program.HOME_VARIABLE)
    setting = ["export", f"{program.HOME_VARIABLE}={home}"] if home else ["unset", program.HOME_VARIABLE]
    script = " && ".join(map(shlex.join, (setting, ["cd", directory], ["exec", *command])))
    _run("-S", pane.socket, "respawn-pane", "-k", "-t", pane.id, "/bin/sh", "-c", script)


def keep_after_exit(pane: Pane) -> None:
    _run("-S", pane.socket, "set-option", "-p", "-t", pane.id, "remain-on-exit", "on")


def stop_keeping(pane: Pane) -> str | None:
    """If its program has failed by now, return the last that it printed. A pane whose program has ended is closed."""
    if statuses([pane]):
        _try("-S", pane.socket, "set-option", "-pu", "-t", pane.id, "remain-on-exit")
        return None
    # A pane can be dead before tmux has its exit status. The end of any other child makes it fetch that.
    _try("-S", pane.socket, "run-shell", "true")
    row = next((row for _, row in _rows({pane})), None)
    if row is None:
        return None
    screen = _run("-uS", pane.socket, "capture-pane", "-pJ", "-S", "-", "-t", pane.id)
    close(pane)
    said = " ".join(screen.rpartition("Pane is dead")[0].split())[-300:]
    return None if row.pane_dead_status == "0" else said or "nothing"


def close(pane: Pane) -> None:
    if exists(pane):
        _run("-S", pane.socket, "kill-pane", "-t", pane.id)


def type_text(pane: Pane, text: str) -> None:
    _run("-S", pane.socket, "send-keys", "-t", pane.id, "-l", "--", text)


def press_enter(pane: Pane) -> None:
    _run("-S", pane.socket, "send-keys", "-t", pane.id, "Enter")


def _rows(wanted: set[Pane]) -> Iterator[tuple[Pane, _Row]]:
    for socket in {pane.socket for pane in wanted}:
        listing = _try("-uS", socket, "list-panes", "-aF", _format(*_Row._fields))  # Empty if no server listens there.
        for line in listing.stdout.decode(errors="replace").split("\n"):
            if len(values := line.split(":", len(_Row._fields) - 1)) == len(_Row._fields):
                row = _Row(*values)
                if (pane := Pane(socket, int(row.pid), row.pane_id)) in wanted:
                    yield pane, row


def _format(*names: str) -> str:
    return ":".join(f"#{{{name}}}" for name in names)


def _run(*words: str) -> str:
    done = _try(*words)
    if done.returncode:
        raise TmuxFailed(f"tmux refused: {done.stderr.decode(errors='replace').strip()[:200]}.")
    return done.stdout.decode(errors="replace")


def _try(*words: str) -> "subprocess.CompletedProcess[bytes]":
    # A server that this starts hands its environment to every later pane, which must not pass for this shell's agent.
    environ = {name: value for name, value in os.environ.items() if name not in _NAME_AN_AGENT}
    try:
        return subprocess.run(
            ["tmux", *words],
            env=environ | program.home_variable(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=limits.TMUX_DEADLINE / SECOND,
        )
    except subprocess.TimeoutExpired:
        raise TmuxFailed("tmux does not answer.", "Check whether its server is stopped.") from None
    except OSError as error:
        raise TmuxFailed(f"Cannot run tmux: {error.strerror}.") from error
