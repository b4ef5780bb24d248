"""Waiting for and ending a program that was started with `start_new_session`."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress

from agentwatch import limits
from agentwatch.times import SECOND

_LOOK_SECONDS = 0.05


def wait(
    child: "subprocess.Popen[bytes]", patience: float, unless: Callable[[], bool], grace: int = limits.STOP_GRACE
) -> int | None:
    """Its exit status. None if it had to be ended: for taking too long, or because `unless` came true."""
    deadline = time.monotonic() + patience / SECOND
    while time.monotonic() < deadline and not unless():
        with suppress(subprocess.TimeoutExpired):
            return child.wait(_LOOK_SECONDS)
    if child.poll() is not None:
        return child.returncode
    end(child, grace)
    return None


def end(child: "subprocess.Popen[bytes]", grace: int = limits.STOP_GRACE) -> None:
    """The whole group, since a command is often a shell with a pipeline."""
    if child.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGTERM)
            try:
                child.wait(grace / SECOND)
            except subprocess.TimeoutExpired:
                os.killpg(child.pid, signal.SIGKILL)
        child.wait()
