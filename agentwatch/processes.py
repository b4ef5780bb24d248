"""Running another program in a process group of its own, so that all of it can be ended."""

import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from agentwatch import errors, limits
from agentwatch.times import SECOND

_LOOK_SECONDS = 0.05
_FIRST_LINE_BYTES = 4 * limits.KIB


def find(program: str) -> str:
    """The path of a program that a user named. Raise if it plainly could not be started."""
    found = shutil.which(program)
    if found is None:
        if os.sep in program and shutil.which(program, os.F_OK):
            raise errors.Usage(f"{program!r} is not executable.", f"Run: chmod +x {shlex.quote(program)}")
        raise errors.Usage(f"{program!r} is not a program.", "Give its path. For a shell line: -- sh -c 'LINE'")
    _check_script(found)
    return found


def _check_script(path: str) -> None:
    """For these faults of a script's first line, the system would only say that there is no such file."""
    try:
        with Path(path).open("rb") as file:
            line = file.readline(_FIRST_LINE_BYTES)
    except OSError:  # A program need not be readable.
        return
    if not line.startswith(b"#!"):
        return
    if line.endswith(b"\r\n"):
        hint = f"Save it with LF line ends, or run: perl -pi -e 's/\\r$//' {shlex.quote(path)}"
        raise errors.Usage(f"{path!r} has Windows line ends (CRLF), so its #! line names no program.", hint)
    interpreter = os.fsdecode(next(iter(line[2:].split()), b""))
    if interpreter.startswith(os.sep) and not shutil.which(interpreter):
        hint = "Install it, or correct the script's first line."
        raise errors.Usage(f"The #! line of {path!r} names {interpreter!r}, which is not a program.", hint)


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
