"""The provisioner's database: opening it, bringing its schema up to date, and transactions."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import Connection, Row, event, exc

from agentwatch import files
from agentwatch.errors import Damaged, NewerFormat, Usage
from agentwatch.provisioner import tables

Record = Row[Any]

_BUSY_SECONDS = 30  # An operator's command and the service take turns at writing.
_WAY_OUT = "Stop the provisioner and restore the file from a backup; machines post again what it lacks."


class Database:
    def __init__(self, url: str) -> None:
        self.path = _sqlite_path(url)
        files.make_private_folder(self.path.parent)
        self.is_new = not self.path.exists()
        if self.is_new:
            self.path.touch(mode=0o600)  # SQLite gives its other files the same mode.
        self._engine = sqlalchemy.create_engine(
            sqlalchemy.URL.create("sqlite", database=str(self.path)),
            connect_args={"timeout": _BUSY_SECONDS},
            hide_parameters=True,
        )
        event.listen(self._engine, "connect", _configure)
        self._upgrade()

    def reading(self) -> AbstractContextManager[Connection]:
        """One consistent view, which blocks no writer."""
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[Connection]:
        """A transaction that is on disk when the block ends."""
        return self._transaction("BEGIN IMMEDIATE")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as db:
                db.exec_driver_sql(begin)
                yield db
        except exc.DBAPIError as error:
            if isinstance(error.orig, sqlite3.Error) and (
                known := files.explain_sqlite(error.orig, self.path, _WAY_OUT)
            ):
                raise known from error
            raise

    def _upgrade(self) -> None:
        with self.reading() as db:
            names = sqlalchemy.inspect(db).get_table_names()
            if names and "alembic_version" not in names:
                raise Damaged(f"{self.path} is not a provisioner's database.", _WAY_OUT)
            found = db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one() if names else ""
        if found > tables.REVISION:
            raise NewerFormat(f"{self.path} has schema {found}; this build knows up to {tables.REVISION}.")
        if found < tables.REVISION:
            from alembic import command, config  # Slow to import, and rarely needed.

            with self.writing() as db:
                alembic = config.Config(attributes={"connection": db})
                alembic.set_main_option("script_location", f"{__package__}:migrations")
                command.upgrade(alembic, "head")


def _sqlite_path(url: str) -> Path:
    path = url.removeprefix("sqlite:///")
    if path in (url, "", ":memory:"):
        raise Usage("--database takes the URL of a SQLite file.", "Write it as sqlite:////path/to/file.")
    return Path(path).absolute()


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # The driver would begin too late, and never for a read.
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")  # "Held" means on disk.
