"""Running a command for mail, one run at a time. Ids that come meanwhile merge into the next."""

import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import islice

from agentwatch import limits, processes


class Runs:
    def __init__(
        self, command: Sequence[str], environ: Mapping[str, str], stdout: int, tell: Callable[[str], None]
    ) -> None:
        self._command, self._environ, self._stdout, self._tell = command, environ, stdout, tell
        self._waiting: dict[str, None] = {}  # In the order in which they came.
        self._changed = threading.Condition()
        self._child: subprocess.Popen[bytes] | None = None

    def add(self, ids: Sequence[str]) -> None:
        with self._changed:
            self._waiting.update(dict.fromkeys(ids))
            self._changed.notify()

    def run_forever(self) -> None:
        """Whatever ends this, such as Ctrl-C, also ends the run in hand."""
        try:
            while True:
                self._run(self._next())
        finally:
            if self._child:
                processes.end(self._child)

    def _next(self) -> list[str]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            ids = list(islice(self._waiting, limits.LISTENER_IDS))
            for id in ids:
                del self._waiting[id]
        return ids

    def _run(self, ids: list[str]) -> None:
        """A failed run is not repeated here: mail that stays unread rings again."""
        environ = {**self._environ, "AGENTWATCH_MAIL_IDS": " ".join(ids)}
        try:
            self._child = processes.start(self._command, environ, self._stdout)
        except OSError as error:
            self._tell(f"cannot run {self._command[0]}: {error.strerror}")
        else:
            self._tell(f"the run for {len(ids)} mail ended with status {self._child.wait()}")
