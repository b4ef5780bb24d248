"""`agentwatch hook --wait`: a hook that stays in the background while its agent is idle, and wakes it for mail.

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

from agentwatch import files, limits
from agentwatch.errors import LockBusy, OutputFailed
from agentwatch.hooks.hosts import CLAUDE, CLOSES, CODEX, OPENS, PROMPTED, WAKE_STATUS, Event
from agentwatch.machine.state import claude_status, told
from agentwatch.machine.state.agents import Agents
from agentwatch.machine.state.home import Home
from agentwatch.times import SECOND, Clock


def run(home: Home, event: Event, clock: Clock) -> int:
    """Return the hook's exit status."""
    if event.is_of_a_subagent or home.is_tunnel or not home.mailbox.exists():  # There, the gateway wakes.
        return 0
    with suppress(OutputFailed), _Post(home, event.conversation) as post:
        if not (_can_be_woken(event) and _becomes_idle(event, post) and _agent(home, event)):
            return 0
        from agentwatch.hooks import idle_rings  # Most conversations have no agent, and never pay for its imports.

        while post.is_held():
            with suppress(LockBusy):
                is_new = event.moment == OPENS
                notice = idle_rings.wait(home, lambda: _agent(home, event), post.is_held, clock, is_new=is_new)
                return _wake(home, event, notice) if notice else 0
    return 0


class _Post:
    """The right to wait for a conversation: a file that has the pid of its newest waiter."""

    def __init__(self, home: Home, conversation: str) -> None:
        self._path, self._parent = home.waiters / conversation.encode()[-100:].hex(), os.getppid()
        self._output = select.poll()
        self._output.register(sys.stdout, select.POLLHUP)

    def __enter__(self) -> "_Post":
        files.make_private_folder(self._path.parent)
        draft = self._path.with_name(f".{os.getpid()}")
        draft.unlink(missing_ok=True)
        with draft.open("x") as file:
            file.write(str(os.getpid()))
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


def _agent(home: Home, event: Event) -> str | None:
    """The conversation's agent, unless that has gone on in another chat."""
    agents, shell = Agents(home.agents), event.shell(os.environ)
    found = agents.find(shell)
    if found and found.source == "conversation" and event.conversation not in (agents.chat_in_use(found.name) or ""):
        return None
    return found.name if found else None


def _wake(home: Home, event: Event, notice: str) -> int:
    if event.host == CLAUDE:
        os.write(sys.stderr.fileno(), notice.encode(errors="surrogateescape") + b"\n")
        return WAKE_STATUS
    queue = ["codex", "queue", "--thread", event.conversation, "--message", notice]
    try:
        seconds = limits.HOOK_TIMEOUT / SECOND
        subprocess.run(queue, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, check=True)
    except (OSError, subprocess.SubprocessError):  # Older versions have no such command. The next hook tells instead.
        if agent := _agent(home, event):
            told.forget(home, agent)
        raise
    return 0
