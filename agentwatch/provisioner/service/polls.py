"""Long polls that are parked in this process."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class Polls:
    def __init__(self) -> None:
        self._parked: dict[str, set[asyncio.Event]] = {}
        self.is_closed = False

    @contextmanager
    def parked(self, box: str) -> Iterator[asyncio.Event]:
        """An event that is set when the box grows. Park first and look afterwards, or a post slips between."""
        event = asyncio.Event()
        self._parked.setdefault(box, set()).add(event)
        try:
            yield event
        finally:
            self._parked[box].remove(event)
            if not self._parked[box]:
                del self._parked[box]

    def wake(self, boxes: Iterable[str]) -> None:
        for box in boxes:
            for event in self._parked.get(box, ()):
                event.set()

    def wake_all(self) -> None:
        self.wake(self._parked)

    def close(self) -> None:
        self.is_closed = True
        self.wake_all()

    def count(self) -> int:
        return sum(map(len, self._parked.values()))
