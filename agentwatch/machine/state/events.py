"""The event log: what this machine did, in ids, checked names, codes and counts. Never a text or a secret.

It is a file of its own, so that it can be read when the store cannot. It is a help and no record: it is not synced, and
a failure to write it stops nothing.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from agentwatch import limits
from agentwatch.machine.state.home import Home
from agentwatch.times import rfc3339
from agentwatch.wire.encoding import Json, to_json


class Event(NamedTuple):
    name: str
    facts: Json


def append(home: Home, now: int, events: Iterable[Event]) -> None:
    """Add events to the log, unless the home has no state folder."""
    lines = b"".join(to_json({"time": rfc3339(now), "event": name} | facts) + b"\n" for name, facts in events)
    if not lines:
        return
    with suppress(OSError):
        if home.events.exists() and home.events.stat().st_size >= limits.LOG_BYTES:
            home.events.replace(home.older_events)
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW  # A sandboxed command can write this folder.
        with os.fdopen(os.open(home.events, flags, 0o600), "ab", buffering=0) as log:
            log.write(lines)


def note(home: Home, now: int, name: str, **facts: object) -> None:
    append(home, now, [Event(name, facts)])


def read(home: Home) -> Iterator[Json]:
    """The logged events, oldest first. A line that a full disk cut short is skipped."""
    for path in (home.older_events, home.events):
        with suppress(FileNotFoundError), path.open("rb") as log:
            for line in log:
                with suppress(ValueError, RecursionError):
                    if isinstance(event := json.loads(line), dict) and {"time", "event"} <= event.keys():
                        yield event
