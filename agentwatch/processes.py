"""Running another program in a process group of its own, so that all of it can be ended."""

import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from agentwatch import errors, limits
from agentwatch.times import SECOND

_LOOK_SECONDS = 0.05


def find(program: str) -> str:
    """The path of a program that a user named."""
    found = shutil.which(program)
    if found is None:
        raise errors.Usage(f"{program!r} is not a program.", "Give its path. For a shell line: -- sh -c 'LINE'")
    return found


def start(
    command: Sequence[str],
    environ: Mapping[str, str],
    out: int,
    err: int | None = None,
    folder: str | None = None,
    stdin: int = subprocess.DEVNULL,
) -> "subprocess.Popen[bytes]":
    """Start the program with no shell, and by default no stdin. The streams are descriptors."""
    return subprocess.Popen(
        command, cwd=folder, env=environ, stdin=stdin, stdout=out, stderr=err, start_new_session=True
    )


def wait(child: "subprocess.Popen[bytes]", unless: Callable[[], bool], grace: int = limits.STOP_GRACE) -> int | None:
    """Wait for the exit status. None if the program had to be ended, because `unless` came true."""
    try:
        with _tied_to_this_process(child):
            while not unless():
                with suppress(subprocess.TimeoutExpired):
                    return child.wait(_LOOK_SECONDS)
            return child.poll()
    finally:
        end(child, grace)


def end(child: "subprocess.Popen[bytes]", grace: int = limits.STOP_GRACE) -> None:
    """End the whole process group, since a command is often a shell with a pipeline."""
    if child.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGTERM)
            try:
                child.wait(grace / SECOND)
            except subprocess.TimeoutExpired:
                os.killpg(child.pid, signal.SIGKILL)
        child.wait()


@contextmanager
def _tied_to_this_process(child: "subprocess.Popen[bytes]") -> Iterator[None]:
    """End the child if this process is killed, by a shell that sees a pipe close. Nothing else would limit it."""
    command = ["/bin/sh", "-c", 'read -r _ || kill -s KILL -- "-$0"', str(child.pid)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True) as guard:
        try:
            yield
        finally:
            guard.communicate(b"\n")
