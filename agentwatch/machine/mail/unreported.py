"""Sends whose result was never printed. If one of them is typed again, it is the same mail and not a second.

Each is an empty file, named by the mail's id. Its command keeps it locked while it runs, and deletes it once the result
is out. So a file that nobody has locked is that of a command that died first.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agentwatch import files, limits
from agentwatch.machine.machine import Machine
from agentwatch.machine.state import lock
from agentwatch.machine.store import messages
from agentwatch.machine.store.messages import Message
from agentwatch.wire.ids import ID


class Unreported:
    """One command's send, with a mark for each of its mails. `take_over` and `begin` need the machine's lock."""

    def __init__(self) -> None:
        self._held: list[tuple[Path, int]] = []

    def take_over(self, machine: Machine, is_twin: Callable[[Message], bool]) -> Message | None:
        """The same mail, if a command that died has just sent it."""
        for path in machine.home.unreported.glob("*"):
            if not (ID.fullmatch(path.name) and self._is_orphan(path)):
                continue
            mail = messages.sent(machine.store, path.name)
            if mail is None or mail.reason or abs(machine.clock() - mail.sent_at) > limits.TWIN_WINDOW:
                _remove(path)
            elif is_twin(mail):
                return mail
            os.close(self._held.pop()[1])
        return None

    def begin(self, machine: Machine, id: str) -> None:
        """Mark the send, before its mail is committed."""
        files.make_private_folder(machine.home.unreported)
        self._hold(machine.home.unreported / id, os.O_CREAT | os.O_EXCL)
        files.sync(machine.home.unreported)

    def end(self) -> None:
        """Remove the marks. The result is printed by now, so no failure here may fail the command."""
        for path, _ in self._held:
            _remove(path)
        self.close()

    def close(self) -> None:
        while self._held:
            os.close(self._held.pop()[1])

    def _is_orphan(self, path: Path) -> bool:
        """Whether the mark's command has died. If so, this one has locked it now."""
        with suppress(FileNotFoundError):
            if self._hold(path) and path.exists():
                return True
            os.close(self._held.pop()[1])
        return False

    def _hold(self, path: Path, flags: int = 0) -> bool:
        self._held.append((path, descriptor := os.open(path, os.O_RDWR | flags, 0o600)))
        return lock.take(descriptor)


def _remove(mark: Path) -> None:
    with suppress(OSError):
        mark.unlink()
        files.sync(mark.parent)
