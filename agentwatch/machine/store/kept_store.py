"""A store that stays open between a program's calls, so that each need not compile its SQL again."""

import os
from contextlib import suppress
from pathlib import Path

from agentwatch.machine.store.database import Store


class KeptStore:
    """It holds no lock in between. If anyone has touched the file by then, it is opened and checked afresh."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._kept: list[tuple[Store, object]] = []  # One at most. Two threads cannot both pop it.

    def take(self) -> Store:
        with suppress(IndexError):
            store, as_it_was_left = self._kept.pop()
            if as_it_was_left == self._as_it_is(store):
                return store
            store.close()
        return Store(self._path)

    def put_back(self, store: Store) -> None:
        if not store.is_in_transaction and (as_it_is := self._as_it_is(store)):  # A failed rollback holds a lock.
            self._kept.append((store, as_it_is))
        else:
            store.close()

    def close(self) -> None:
        with suppress(IndexError):
            self._kept.pop()[0].close()

    def _as_it_is(self, store: Store) -> object:
        """None if the path no longer leads to the store. The process counts too: a fork must not use the connection."""
        with suppress(OSError):
            if os.path.samestat(file := self._path.stat(), store.opened_file):
                return os.getpid(), file.st_size, file.st_mtime_ns, file.st_ctime_ns
        return None
