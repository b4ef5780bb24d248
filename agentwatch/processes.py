"""Ending a program that was started with `start_new_session`."""

import os
import signal
import subprocess
from contextlib import suppress

from agentwatch import limits
from agentwatch.times import SECOND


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
