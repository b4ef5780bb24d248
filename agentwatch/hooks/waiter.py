"""`agentwatch waiter`: a hook that stays in the background while its agent is idle, and wakes it for mail.

The host starts one at each change of a conversation's state, and the newest ends the one before it.
"""

import os
import select
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from agentwatch import files, limits, program
from agentwatch.deadlines import Deadline
from agentwatch.errors import LockBusy, OutputFailed
from agentwatch.hooks.hosts import CLAUDE, CLOSES, CODEX, OPENS, PROMPTED, WAKE_STATUS, Event
from agentwatch.machine.state import claude_status, codex_daemon, shells, told
from agentwatch.machine.state.agents import Agents
from agentwatch.machine.state.home import Home, file_name
from agentwatch.times import SECOND, Clock


def run(home: Home, event: Event, clock: Clock) -> int:
    """Return the hook's exit status. `home` has the variables of the conversation's shell."""
    if event.is_of_a_subagent or home.is_tunnel or not home.mailbox.exists():  # There, the gateway wakes.
        return 0
    with _Post(home, event.conversation) as post:
        if (
            _can_be_woken(event)
            and _becomes_idle(event, post)
            and (found := shells.agent_of(home, Agents(home.agents)))
        ):
            notice = _wait(home, event, post, clock)
            return _wake(home, event, found.name, notice) if notice else 0
    return 0


class _Post:
    """The right to wait for a conversation: a file that has the pid of its newest waiter."""

    def __init__(self, home: Home, conversation: str) -> None:
        self._path, self._parent = home.waiters / file_name(conversation), os.getppid()
        self._output = select.poll()
        self._output.register(sys.stdout, select.POLLHUP)

    def __enter__(self) -> "_Post":
        files.make_private_folder(self._path.parent)
        draft = self._path.with_name(f".{os.getpid()}")
        draft.unlink(missing_ok=True)
        files.write_new(draft, str(os.getpid()).encode())
        draft.replace(self._path)
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_ours():
            self._path.unlink(missing_ok=True)

    def is_held(self) -> bool:
        """False too once the host has died, or has ended the shell between it and this process."""
        return self._is_ours() and os.getppid() == self._parent and not self._output.poll(0)

    def _is_ours(self) -> bool:
        with suppress(FileNotFoundError):
            return self._path.read_text() == str(os.getpid())
        return False


def _can_be_woken(event: Event) -> bool:
    if event.moment == CLOSES or os.environ.get("AGENTWATCH_NO_WAKE", "").strip() not in ("", "0"):
        return False
    if event.host == CLAUDE:  # `claude -p` does not exit while such a hook runs.
        return os.environ.get("CLAUDE_CODE_ENTRYPOINT", "cli") == "cli"
    return event.host == CODEX and shutil.which("codex") is not None


def _becomes_idle(event: Event, post: _Post) -> bool:
    """A turn that fails or is interrupted has no Stop, so the waiter of its prompt watches for that."""
    if event.is_idle or event.host != CLAUDE:
        return bool(event.is_idle)
    path, began = claude_status.path_in_hook(os.environ), time.monotonic()
    while post.is_held() and Path(path).exists():
        status = claude_status.read(path, event.conversation)
        # Just after a prompt, the file may still tell of the time before it.
        is_current = event.moment != PROMPTED or time.monotonic() - began > limits.WAITER_SETTLING / SECOND
        if status and status.is_idle and is_current:
            return True
        time.sleep(limits.GATEWAY_TICK / SECOND)
    return False


def _wait(home: Home, event: Event, post: _Post, clock: Clock) -> str | None:
    from agentwatch.hooks.idle_rings import IdleChat  # Most conversations have no agent, and never pay for its imports.

    if program.is_installed():  # Any command checks for an update, but in a sandbox none can.
        quiet = subprocess.DEVNULL
        subprocess.Popen(
            [*program.invocation(), "logs"], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
        )
    terminals = codex_daemon.terminals() if event.host == CODEX else set()
    chat = IdleChat(home, lambda: post.is_held() and all(map(_is_alive, terminals)), is_new=event.moment == OPENS)
    while _outlasts_closings(terminals, post):
        with suppress(LockBusy, OutputFailed):
            return chat.wait(clock)
    return None


def _outlasts_closings(terminals: set[int], post: _Post) -> bool:
    """Drop the Codex terminals that have closed, and return whether this conversation is still open.

    A thread outlives its terminal by a minute, and must not be woken then. Its end then ends this process.
    """
    pause = Deadline(0)
    while post.is_held():
        if closed := {pid for pid in terminals if not _is_alive(pid)}:
            terminals -= closed
            if not terminals:
                return False
            pause = Deadline(limits.CODEX_THREAD_LINGERS)
        if pause.is_over:
            return True
        pause.sleep(limits.GATEWAY_TICK)
    return False


def _is_alive(pid: int) -> bool:
    with suppress(OSError):
        os.kill(pid, 0)
        return True
    return False


def _wake(home: Home, event: Event, agent: str, notice: str) -> int:
    if event.host == CLAUDE:
        os.write(sys.stderr.fileno(), notice.encode(errors="surrogateescape") + b"\n")
        return WAKE_STATUS
    queue = ["codex", "queue", "--thread", event.conversation, "--message", notice]
    try:
        seconds = limits.HOOK_TIMEOUT / SECOND
        subprocess.run(queue, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, check=True)
    except (OSError, subprocess.SubprocessError):  # Older versions have no such command. The next hook tells instead.
        told.forget(home, agent)
        raise
    return 0
