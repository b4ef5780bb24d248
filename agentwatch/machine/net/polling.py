"""Waiting for the box to grow, without the lock."""

import time

from agentwatch import limits
from agentwatch.deadlines import Deadline
from agentwatch.errors import Unreachable
from agentwatch.machine.net.client import Client
from agentwatch.times import SECOND
from agentwatch.wire.http.exchange import Position
from agentwatch.wire.http.listening import Listener, Worker


class Poller:
    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._polled_from: Position | None = None

    def wait(self, client: Client, position: Position, listener: Listener | Worker) -> bool:
        """Return when an exchange is worth making, and say whether the provisioner answered.

        A poll that ends early and for nothing was cut by a proxy, or answered by a faulty provisioner. Then the
        wait falls back to asking, at longer and longer intervals.
        """
        # A job that another worker took first leaves no trace here.
        made_progress = position != self._polled_from or isinstance(listener, Worker)
        self._polled_from = position
        poll_time, started = min(self._deadline.left, limits.LONG_POLL), time.monotonic()
        try:
            is_due = client.wait(position.cursor, listener, poll_time, position.feeds)
        except Unreachable:
            is_due = None
        lasted = (time.monotonic() - started) * SECOND
        if (is_due and made_progress) or lasted >= min(poll_time, limits.POLL_FALLBACK):
            self._deadline.recover()
        elif not is_due or lasted < SECOND:
            self._deadline.back_off()
        return is_due is not None
