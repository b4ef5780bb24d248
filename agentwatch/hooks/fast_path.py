"""The fast path for most hooks, which come after every tool call and find nothing new.

A hook that has looked records that no agent has mail to be told of. That stays true until the store changes or the next
pull is due. Meanwhile only an event after which the agent has forgotten its notices can matter. Importing even `json`
or `limits` here would take longer than all else.
"""

import os
import select
import time

_FILE = ".cache/agentwatch/hook-calm"  # Under the home folder.
_HEAD_BYTES = 28  # SQLite's header, through its count of commits. A file's time can be too coarse.
_STDIN_SECONDS = 2
EVENT_BYTES = 8 << 20  # An event can hold a tool's whole result, such as a screenshot.
_FORGETFUL_EVENTS = (b'essionStart"', b'reCompact"')  # Hosts differ in the case of the first letter.


def is_open() -> bool:
    """Whether the hook can exit without looking for mail."""
    try:
        with open(_path(), "rb") as file:
            since, until, state, store = file.read().split(b" ", 3)
        return float(since) <= time.time() < float(until) and state == state_of(os.fsdecode(store))
    except (OSError, ValueError):
        return False


def open_until(store: str, state: bytes, until: float) -> None:
    """Let later hooks exit early while the store stays in `state`, which must be from before the look.

    A file that is torn or lost only costs another look, so nothing is synced.
    """
    with open(os.open(_path(), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600), "wb") as file:
        file.write(b"%f %f %s %s" % (time.time(), until, state, os.fsencode(store)))


def state_of(store: str) -> bytes:
    with open(store, "rb", buffering=0) as file:
        return f"{os.fstat(file.fileno()).st_mtime_ns}:{file.read(_HEAD_BYTES).hex()}".encode()


def read_event(stdin: int = 0) -> bytes:
    """Read to the end, or just past the limit, since a host may report an error if its pipe closes early."""
    data, deadline = bytearray(), time.monotonic() + _STDIN_SECONDS
    try:
        while (left := deadline - time.monotonic()) > 0 and select.select([stdin], [], [], left)[0]:
            if not (piece := os.read(stdin, 1 << 16)):
                break
            data += piece
            if len(data) > EVENT_BYTES:
                break
    except OSError:
        return b""
    return bytes(data)


def can_matter(event: bytes) -> bool:
    return any(name in event for name in _FORGETFUL_EVENTS)


def _path() -> str:
    """The path of the record, in the home that `program.home_folder` would find."""
    return os.path.join(os.path.expanduser(os.environ.get("AGENTWATCH_HOME", "").strip() or "~"), _FILE)
