"""Running other programs during an update. None may read the command's stdin or write to its stdout."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from agentwatch.errors import UpdateFailed
from agentwatch.times import SECOND


def output_of(command: Sequence[str | Path], environ: Mapping[str, str], time_limit: int, failure: str) -> str:
    """Raise `UpdateFailed`, with `failure` and the program's last words, unless it ends well and in time."""
    try:
        done = subprocess.run(
            command, env=environ, stdin=subprocess.DEVNULL, capture_output=True, timeout=time_limit / SECOND
        )
    except subprocess.TimeoutExpired:
        raise UpdateFailed(f"{failure}: it took too long.") from None
    except OSError as error:
        raise UpdateFailed(f"{failure}: {error.strerror}.") from error
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].strip()
        raise UpdateFailed(f"{failure}: {last_line[:200].rstrip('.') or f'exit {done.returncode}'}.")
    return done.stdout.decode(errors="replace")
