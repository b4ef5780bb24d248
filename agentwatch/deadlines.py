"""Time limits for a command that waits, on a clock that cannot jump."""

import time

from agentwatch import limits
from agentwatch.times import SECOND

_FIRST_PAUSE = SECOND // 4


class Deadline:
    def __init__(self, limit: int) -> None:
        self._deadline = time.monotonic() + limit / SECOND
        self._pause = _FIRST_PAUSE

    @property
    def left(self) -> int:
        return max(0, round((self._deadline - time.monotonic()) * SECOND))

    @property
    def is_over(self) -> bool:
        return self.left == 0

    def sleep(self, pause: int) -> None:
        time.sleep(min(pause, self.left) / SECOND)

    def back_off(self) -> None:
        """Sleep, and twice as long the next time."""
        self.sleep(self._pause)
        self._pause = min(2 * self._pause, limits.POLL_FALLBACK)

    def recover(self) -> None:
        self._pause = _FIRST_PAUSE


class Stopwatch:
    """Counts the time in which this process ran. It has to be looked at more often than `limits.FREEZE`."""

    def __init__(self) -> None:
        self.elapsed = 0.0
        self._last = time.monotonic(), time.time()

    def was_stopped(self) -> bool:
        """Whether the process was stopped since the last look.

        A frozen VM may stop the monotonic clock, so both count.
        """
        last, self._last = self._last, (time.monotonic(), time.time())
        steady, wall = ((now - before) * SECOND for now, before in zip(self._last, last, strict=True))
        self.elapsed += steady if steady < limits.FREEZE else 0
        return max(steady, wall) >= limits.FREEZE
