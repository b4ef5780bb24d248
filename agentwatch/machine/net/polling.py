"""Waiting for the box to grow, without the lock."""

import time

from agentwatch import limits
from agentwatch.deadlines import Deadline
from agentwatch.errors import Unreachable
from agentwatch.machine.net.client import Client
from agentwatch.times import SECOND
from agentwatch.wire.http.exchange import Cursor
from agentwatch.wire.http.listening import Listener


class Poller:
    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._polled_from: Cursor | None = Cursor(0, "")

    def wait(self, client: Client, cursor: Cursor | None, listener: Listener) -> bool:
        """Return when an exchange is worth making, and say whether the provisioner answered.

        A poll that ends early and for nothing was cut by a proxy, or answered by a faulty provisioner. Then the
        wait falls back to asking, at longer and longer intervals.
        """
        made_progress, self._polled_from = cursor != self._polled_from, cursor
        poll_time, started = min(self._deadline.left, limits.LONG_POLL), time.monotonic()
        try:
            is_due = client.wait(cursor, listener, poll_time)
        except Unreachable:
            is_due = None
        lasted = (time.monotonic() - started) * SECOND
        if (is_due and made_progress) or lasted >= min(poll_time, limits.POLL_FALLBACK):
            self._deadline.recover()
        elif not is_due or lasted < SECOND:
            self._deadline.back_off()
        return is_due is not None
