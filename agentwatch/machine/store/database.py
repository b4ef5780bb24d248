"""The machine's SQLite store: opening it, and transactions. Use it only under the machine's lock."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from agentwatch import file_errors, files, limits
from agentwatch.errors import Damaged, NewerFormat
from agentwatch.machine.state.events import Event
from agentwatch.machine.store import schema
from agentwatch.times import in_words

_RECOVERY = (
    f"Restore it from a backup, or move it away: the next command reads the last {in_words(limits.HOLD)} of mail "
    "again, but what was still queued is lost."
)


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.events: list[Event] = []  # For the log, once the transaction that they happened in is committed.
        with self._explained():
            if not path.exists():
                _create(path)
            self.opened_file, self._db = path.stat(), _connect(path)
            try:
                self._check()
                _upgrade(self._db)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._db.close()

    @cached_property
    def real_path(self) -> Path:
        return self._path.resolve()

    @property
    def is_in_transaction(self) -> bool:
        return self._db.in_transaction

    def rows(self, sql: str, *values: object) -> list[sqlite3.Row]:
        with self._explained():
            return self._db.execute(sql, values).fetchall()

    def value(self, sql: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, *values)
        return rows[0][0] if rows else None

    def change(self, sql: str, *values: object) -> int:
        """Return how many rows changed."""
        with self._explained():
            return self._db.execute(sql, values).rowcount

    def insert(
        self, table: str, on_conflict: Literal["ABORT", "IGNORE", "REPLACE"] = "ABORT", /, **row: object
    ) -> bool:
        """Insert a row by column name, so that a later build can add columns. Return whether it was written."""
        columns, marks = ", ".join(f'"{name}"' for name in row), ", ".join("?" * len(row))
        return self.change(f"INSERT OR {on_conflict} INTO {table} ({columns}) VALUES ({marks})", *row.values()) > 0

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.change("BEGIN IMMEDIATE")
        self.events = []
        try:
            yield
            self.change("COMMIT")
        except BaseException:
            with suppress(sqlite3.Error):
                self._db.rollback()
            raise

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.change("SAVEPOINT step")
        noted = len(self.events)
        try:
            yield
        except Exception:
            if self.is_in_transaction:  # A fault of the disk can end the whole transaction.
                self.change("ROLLBACK TO step")
                self.change("RELEASE step")
            del self.events[noted:]
            raise
        self.change("RELEASE step")

    def get(self, name: str) -> str | None:
        """Read a value from the `meta` table."""
        value: str | None = self.value("SELECT value FROM meta WHERE name = ?", name)
        return value

    def put(self, name: str, value: str) -> None:
        if self.get(name) != value:  # A transaction that changes nothing costs no sync.
            self.insert("meta", "REPLACE", name=name, value=value)

    def drop(self, name: str) -> None:
        if self.get(name) is not None:
            self.change("DELETE FROM meta WHERE name = ?", name)

    def note(self, event: str, **facts: object) -> None:
        """Record an event, to be logged once the transaction is committed."""
        self.events.append(Event(event, facts))

    def define(self, name: str, function: Callable[[str], str]) -> None:
        """Make a Python function callable from SQL."""
        self._db.create_function(name, 1, function)

    def verify(self) -> None:
        """Raise `Damaged` if any page is damaged. It takes a second or so for a large store."""
        if (finding := self.value("PRAGMA quick_check(1)")) != "ok":
            raise Damaged(f"{self._path} is damaged: {finding.splitlines()[-1][:200]}.", _RECOVERY)

    def _check(self) -> None:
        if self.value("PRAGMA application_id") != schema.APPLICATION_ID:
            raise Damaged(f"{self._path} is damaged: it is not an agentwatch store.", _RECOVERY)
        if self._path.stat().st_size < self.value("PRAGMA page_count") * self.value("PRAGMA page_size"):
            raise Damaged(f"{self._path} is damaged: it was cut short.", _RECOVERY)
        if int(self.get("oldest_reader") or 0) > max(schema.STEPS):
            raise NewerFormat(f"{self._path} was written by a newer agentwatch, in a form that this one cannot read.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if known := file_errors.explain_sqlite(error, self._path, _RECOVERY):
                raise known from error
            if isinstance(error, sqlite3.OperationalError) and (missing := _missing_column(self._path)):
                raise Damaged(f"{self._path} is damaged: it has no {missing}.", _RECOVERY) from error
            raise


def _missing_column(path: Path) -> str | None:
    """Name a column that a store of its version should have and lacks. None means the statement is at fault."""
    with closing(sqlite3.connect(":memory:")) as model, closing(sqlite3.connect(path)) as db:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        model.executescript("".join(step for number, step in schema.STEPS.items() if number <= version))
        return min(_columns(model) - _columns(db), default=None)


def _columns(db: sqlite3.Connection) -> set[str]:
    query = "SELECT t.name || '.' || c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    return {name for (name,) in db.execute(query)}


def _create(path: Path) -> None:
    """Create the store atomically, so that an empty file can only mean damage."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as model, files.replacing(path) as draft:
        model.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
        _upgrade(model)
        with closing(sqlite3.connect(draft)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            model.backup(copy)
        # A journal left by the store that was here before would be played into this one.
        path.with_name(path.name + "-journal").unlink(missing_ok=True)


def _connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)  # The lock lets in one at a time.
    db.row_factory = sqlite3.Row
    # The default rollback journal, not WAL: WAL needs shared memory, which is unsafe on the file systems
    # of sandboxes (gVisor, 9p, virtiofs). Emptying the journal is the commit: removing it would need a sync of the
    # folder, which some shares refuse.
    db.execute("PRAGMA journal_mode = TRUNCATE")
    db.execute("PRAGMA synchronous = EXTRA")
    db.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the drive's cache.
    db.execute("PRAGMA secure_delete = ON")  # What is pruned leaves the file. Builds of SQLite differ in the default.
    db.execute("PRAGMA foreign_keys = ON")
    return db


def _upgrade(db: sqlite3.Connection) -> None:
    (done,) = db.execute("PRAGMA user_version").fetchone()
    for number, step in schema.STEPS.items():
        if number > done:
            db.executescript(f"BEGIN IMMEDIATE; {step} PRAGMA user_version = {number}; COMMIT;")
