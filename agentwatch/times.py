"""Times and durations are whole milliseconds; a time counts from 1970, in UTC."""

import time
from collections.abc import Callable

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

LAST_TIME = 253_402_300_799_999  # The end of the year 9999, past which RFC 3339 has no spelling.

Clock = Callable[[], int]


def system_clock() -> int:
    return time.time_ns() // 1_000_000


def rfc3339(moment: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment // SECOND))


def in_words(duration: int) -> str:
    """Rounded down, to a unit of which there are at least two."""
    units = (("day", DAY), ("hour", HOUR), ("minute", MINUTE))
    for name, unit in units:
        if duration >= 2 * unit:
            return f"{duration // unit} {name}s"
    return "a minute" if duration >= MINUTE else "under a minute"


def exactly(duration: int) -> str:
    """As a flag would take it, to the second."""
    units = (("d", DAY), ("h", HOUR), ("m", MINUTE))
    return next((f"{duration // unit}{name}" for name, unit in units if duration % unit == 0), f"{duration // SECOND}s")
