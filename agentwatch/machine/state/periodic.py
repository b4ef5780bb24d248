"""Periodic work, done by whichever process finds it due. A small file, the stamp, has the time of the last try."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentwatch import statefile
from agentwatch.errors import Damaged, LockBusy
from agentwatch.machine.state import lock
from agentwatch.times import Clock
from agentwatch.wire.fields import Fields


class PeriodicTask(NamedTuple):
    stamp: Path
    period: int
    lock: Path

    def run_if_due(self, name: str, clock: Clock, work: Callable[[], None]) -> None:
        """Do the work if it is due and no other process has its lock."""
        if not is_recent(self.stamp, self.period, clock()):
            with suppress(LockBusy), lock.held(self.lock, name, time_limit=0):
                if not is_recent(self.stamp, self.period, clock()):
                    self.note_try(clock())  # First, so that a try that fails, hangs or is killed counts too.
                    work()

    def note_try(self, now: int) -> None:
        statefile.write(self.stamp, {"at": now})


def is_recent(stamp: Path, period: int, now: int, **about: str) -> bool:
    """Whether the last try is within the period.

    A stamp that is damaged, in the future or `about` another thing is not.
    """

    def is_current(fields: Fields) -> bool:
        at = fields.number("at")
        return at <= now < at + period and all(fields.optional_text(key) == value for key, value in about.items())

    try:
        return bool(statefile.read(stamp, is_current, ""))
    except (Damaged, OSError):
        return False
