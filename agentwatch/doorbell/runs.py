"""Running a command for mail or for a queue, one run at a time. Ids that come meanwhile merge into the next."""

import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import islice

from agentwatch import limits, processes
from agentwatch.doorbell.ring import is_queue
from agentwatch.program import RUN_VARIABLE


class Runs:
    def __init__(
        self,
        command: Sequence[str],
        environ: Mapping[str, str],
        stdout: int,
        tell: Callable[[str], None],
        give_back: Callable[[str, Sequence[str]], None],
    ) -> None:
        """`give_back` gets the name and the ids of each run that does not end well."""
        self._command, self._environ, self._stdout = command, environ, stdout
        self._tell, self._give_back = tell, give_back
        self._waiting: dict[str, None] = {}  # In the order in which they came.
        self._changed = threading.Condition()

    def add(self, ids: Sequence[str]) -> None:
        with self._changed:
            self._waiting.update(dict.fromkeys(ids))
            self._changed.notify()

    def run_forever(self) -> None:
        """Start runs as mail comes. An exception, such as Ctrl-C, also stops the current run."""
        while True:
            self._run(self._next())

    def _next(self) -> list[str]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            mail = (id for id in self._waiting if not is_queue(id))
            first = next(iter(self._waiting))  # A queue gets a run of its own.
            ids = [first] if is_queue(first) else list(islice(mail, limits.LISTENER_IDS))
            for id in ids:
                del self._waiting[id]
        return ids

    def _run(self, ids: list[str]) -> None:
        """Run the command once. After a failure its mail becomes unread and rings again, so no retry is needed."""
        name, status = secrets.token_hex(8), None
        queue, ids = (ids[0], []) if is_queue(ids[0]) else ("", ids)
        environ = {**self._environ, "AGENTWATCH_MAIL_IDS": " ".join(ids), "AGENTWATCH_QUEUE": queue, RUN_VARIABLE: name}
        try:
            child = processes.start(self._command, environ, self._stdout)
        except OSError as error:
            self._tell(f"cannot run {self._command[0]}: {error.strerror}")
            return
        try:
            status = child.wait()
        finally:
            processes.end(child)
            if status != 0:
                self._give_back(name, ids)
        self._tell(f"the run for {queue or f'{len(ids)} mail'} ended with status {status}")
