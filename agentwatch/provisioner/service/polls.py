"""Long polls that are parked in this process."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_CROWD = 500  # Boxes. With fewer, hardly two polls would begin in one turn.
_TURN_SECONDS = 0.1


class Poll:
    def __init__(self, is_over: bool) -> None:
        self.woken = asyncio.Event()
        self.has_grown = False  # Its box has, for certain. Any other waking is only a reason to look.
        self.is_over, self.hung_up = is_over, False
        self.has_run_out = False

    def run_out(self) -> None:
        self.has_run_out = True
        self.end()

    def end(self, *, hung_up: bool = False) -> None:
        self.is_over, self.hung_up = True, self.hung_up or hung_up
        self.woken.set()


class Polls:
    def __init__(self) -> None:
        self._parked: dict[str, set[Poll]] = {}
        self._is_closed = False

    @contextmanager
    def parked(self, *boxes: str) -> Iterator[Poll]:
        """Register a poll on some boxes. Do so before looking at them, or a post in between is missed."""
        poll = Poll(is_over=self._is_closed)
        for box in set(boxes):
            self._parked.setdefault(box, set()).add(poll)
        try:
            yield poll
        finally:
            for box in set(boxes):
                self._parked[box].remove(poll)
                if not self._parked[box]:
                    del self._parked[box]

    async def take_turn(self, poll: Poll) -> None:
        """In a crowd, let new polls go to the writer at the same moments, so that they share a transaction."""
        if len(self._parked) >= _CROWD:
            loop = asyncio.get_running_loop()
            timer = loop.call_later(-loop.time() % _TURN_SECONDS, poll.woken.set)
            await poll.woken.wait()
            poll.woken.clear()
            timer.cancel()

    def wake(self, boxes: Iterable[str]) -> bool:
        """Wake the polls of boxes that this process has just added to. Return whether there were any."""
        polls = list(self._of(boxes))
        for poll in polls:
            poll.has_grown = True
            poll.woken.set()
        return bool(polls)

    def hint(self, box: str | None) -> None:
        """Make the polls of a box, or of all, look again.

        Another process's news can come after the entries are pulled.
        """
        for poll in self._of(self._parked if box is None else [box]):
            poll.woken.set()

    def close(self) -> None:
        self._is_closed = True
        for poll in self._of(self._parked):
            poll.end()

    def count(self) -> int:
        return len(set(self._of(self._parked)))

    def _of(self, boxes: Iterable[str]) -> Iterator[Poll]:
        return (poll for box in boxes for poll in self._parked.get(box, ()))
