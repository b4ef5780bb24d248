"""SQLite: one file, one writer at a time, and one process that serves."""

import asyncio
import os
import shutil
import sqlite3
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import closing, suppress
from functools import cache
from operator import itemgetter
from pathlib import Path

import sqlalchemy
from sqlalchemy import Connection, Engine, Table, event

from agentwatch import file_errors, files, limits, logs
from agentwatch.errors import AgentwatchError, Damaged, DatabaseFailed
from agentwatch.provisioner.storage import shrinking
from agentwatch.provisioner.storage.database import Database, Scope, Sql, driver_of
from agentwatch.provisioner.storage.set_sql import Insertion, key_of, quoted
from agentwatch.provisioner.storage.unit_of_work import Answers, Values
from agentwatch.times import SECOND

_OLDEST = (3, 35)  # The first with RETURNING and DROP COLUMN.


class Sqlite(Database):
    way_out = "Stop the provisioner, and run agentwatch provisioner restore FILE; machines post again what it lacks."

    def __init__(self, path: Path, is_scratch: bool = False) -> None:
        """A scratch database has no journal, which would double its size."""
        if sqlite3.sqlite_version_info < _OLDEST:
            raise DatabaseFailed(
                f"This Python has SQLite {sqlite3.sqlite_version}, and a provisioner needs 3.35 or later.",
                "Install agentwatch with a Python that has a newer one, as those of `uv python install` do. "
                "PostgreSQL, with --database URL, needs it only for backups.",
            )
        self.path = path
        files.make_private_folder(path.parent)
        if not path.exists():
            self._create()
        elif not path.stat().st_size:  # SQLite would take it for a new database.
            raise Damaged(f"{path} is damaged: it is empty.", self.way_out)
        # A connection empties its cache when another has written. So the writer has one to itself.
        readers, writer = (_engine(path, threads, is_scratch) for threads in (limits.DATABASE_READERS, 1))
        super().__init__(str(path), readers, writer)

    def select_each(self, db: Connection, query: Sql, names: Sequence[str], keys: Sequence[Values]) -> Answers:
        """One by one, since nothing has to travel."""
        execute, constants = driver_of(db).cursor().execute, tuple(query.constants.values())
        in_order = _ordering((*names, *query.constants), tuple(query.order or ()))
        return [execute(query.text, in_order(key + constants)).fetchall() for key in keys]

    def put_all(self, db: Connection, insertion: Insertion, rows: Sequence[Values]) -> None:
        driver_of(db).executemany(_inserting(insertion), rows)

    def delete_all(self, db: Connection, table: Table, keys: Sequence[Values]) -> None:
        key = key_of(table)
        driver_of(db).executemany(f"DELETE FROM {table.name} WHERE ({quoted(key)}) = {_places(key)}", keys)

    def announce(self, db: Connection, boxes: Collection[str]) -> None:
        """Do nothing: with SQLite, only one process serves."""

    async def announcements(self) -> AsyncIterator[str | None]:
        yield await asyncio.Future()  # None ever comes.

    def shrink(self) -> bool:
        with self._transaction(self._engine) as db:  # It begins none in SQLite, where VACUUM could not run in one.
            try:
                return shrinking.step(driver_of(db), shutil.disk_usage(self.path.parent).free)
            except sqlite3.OperationalError as error:  # A full temporary folder must not pass for a full disk.
                logs.warning("not_shrunk", cause=str(error))
                return False

    def _create(self) -> None:
        """Create the file with its first page written, so that an empty file can only mean damage."""
        with tempfile.NamedTemporaryFile(dir=self.path.parent) as draft:  # SQLite's other files take its mode, 0600.
            try:
                with closing(sqlite3.connect(draft.name)) as db:
                    shrinking.prepare(db)
                    db.execute("PRAGMA user_version = 0")
            except sqlite3.Error as error:
                raise self._explain(error) or error from None
            with suppress(FileExistsError):  # Another process was quicker.
                os.link(draft.name, self.path)

    def _begin_reading(self, db: Connection) -> None:
        driver_of(db).execute("BEGIN")

    def _begin_writing(self, db: Connection, scope: Scope) -> None:
        driver_of(db).execute("BEGIN IMMEDIATE")

    def _explain(self, error: BaseException | None) -> AgentwatchError | None:
        return file_errors.explain_sqlite(error, self.path, self.way_out) if isinstance(error, sqlite3.Error) else None


@cache
def _ordering(given: tuple[str, ...], wanted: tuple[str, ...]) -> Callable[[Values], Values]:
    """A function that puts values with the `given` names into the `wanted` order."""
    return tuple if given == wanted else itemgetter(*map(given.index, wanted))


@cache
def _inserting(insertion: Insertion) -> str:
    return insertion.sql(f"VALUES {_places(insertion.columns)}")


def _places(columns: Sequence[str]) -> str:
    return f"({', '.join('?' * len(columns))})"


def _engine(path: Path, threads: int, is_scratch: bool) -> Engine:
    engine = sqlalchemy.create_engine(
        sqlalchemy.URL.create("sqlite", database=str(path)),
        connect_args={"timeout": limits.DATABASE_WAIT / SECOND},
        pool_size=threads,  # Or some would be opened for each use.
        hide_parameters=True,
    )
    event.listen(engine, "connect", _configure_scratch if is_scratch else _configure)
    return engine


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # The driver would begin too late, and never for a read.
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")  # "Held" means on disk.
    connection.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the drive's cache.
    connection.execute(f"PRAGMA journal_size_limit = {2 * limits.SHRINK_STEP}")  # Or the log keeps its largest size.


def _configure_scratch(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode = OFF")
