"""The machine's time. After a freeze its own clock may be wrong by days, so the provisioner's corrects it."""

from pathlib import Path

from agentwatch import statefile
from agentwatch.times import LAST_TIME, SECOND, Clock

_TOLERANCE = 2 * SECOND  # More than an answer takes to arrive, so a good clock is left alone.


class CorrectedClock:
    def __init__(self, path: Path, system: Clock) -> None:
        self._path, self._system = path, system
        saved = statefile.read(path, lambda f: f.number("offset_ms", -LAST_TIME), "the next exchange makes it again")
        self._offset = self._saved = saved or 0

    def __call__(self) -> int:
        return max(0, min(self._system() + self._offset, LAST_TIME // 2))  # Whatever it is told, a storable time.

    def uncorrected(self) -> int:
        return self._system()

    @property
    def offset(self) -> int:
        return self._offset

    def correct(self, provisioners_time: int) -> None:
        offset = provisioners_time - self._system()
        if abs(offset - self._offset) > _TOLERANCE:
            self._offset = offset if abs(offset) > _TOLERANCE else 0

    def save(self) -> None:
        """Write the correction to its file. Call under the machine's lock."""
        if self._offset != self._saved:
            statefile.write(self._path, {"offset_ms": self._offset})
            self._saved = self._offset
