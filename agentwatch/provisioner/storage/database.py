"""The interface of a database: transactions, schema upgrades, and notifications between processes."""

import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy
from sqlalchemy import Connection, Engine, Table, event, exc

from agentwatch import limits
from agentwatch.errors import AgentwatchError, Damaged, DiskFull, FileFailed, NewerFormat
from agentwatch.provisioner.storage import tables, unit_of_work
from agentwatch.provisioner.storage.set_sql import Insertion
from agentwatch.provisioner.storage.unit_of_work import Answers, Values, work_of
from agentwatch.times import SECOND

# The machines whose rows a transaction may change. None is all of them, and the provisioner's own rows too.
Scope = Collection[str] | None


class Sql(NamedTuple):
    """A statement, compiled for one driver."""

    text: str
    constants: dict[str, object]
    order: Sequence[str] | None  # Of the values, for a driver that takes them by position.

    def bound(self, values: dict[str, object]) -> dict[str, object] | list[object]:
        values = values | self.constants
        return values if self.order is None else [values[name] for name in self.order]


def driver_of(db: Connection) -> Any:
    """The driver's own connection. For both drivers, its `execute` returns a cursor."""
    return work_of(db).driver


def database_of(db: Connection) -> "Database":
    found: Database = db.get_execution_options()["database"]
    return found


class Database(ABC):
    way_out: str  # What to do if it is damaged.
    _full_until = 0.0

    def __init__(self, name: str, engine: Engine, for_writing: Engine | None = None) -> None:
        self.name = name  # It is for messages, and holds no password.
        self._engine, self._for_writing = engine, for_writing or engine
        for each in {self._engine, self._for_writing}:
            each.update_execution_options(database=self)
            event.listen(each, "before_cursor_execute", unit_of_work.before_execute)
        try:
            self.is_new = self._upgrade()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A read-only transaction with one consistent view. It blocks no writer."""
        with self._transaction(self._engine) as db:
            self._begin_reading(db)
            yield db

    @contextmanager
    def writing(self, scope: Scope = None) -> Iterator[Connection]:
        """A transaction that is on disk when the block ends. No other runs meanwhile whose scope overlaps."""
        with self._transaction(self._for_writing) as db:
            self._begin_writing(db, scope)
            yield db
        self._full_until = 0.0

    def is_disk_full(self) -> bool:
        """Whether the disk is full. For PostgreSQL, this is known only from a write that has just failed."""
        file = self._engine.url.database if self._engine.name == "sqlite" else None
        has_no_room = file is not None and shutil.disk_usage(Path(file).parent).free < limits.LEAST_FREE_DISK
        return has_no_room or time.monotonic() < self._full_until

    def explain(self, error: Exception) -> AgentwatchError | None:
        """Translate a database failure into our own error. Return None for any other exception."""
        return self._explain(error.orig if isinstance(error, exc.DBAPIError) else error)

    def pipeline(self, db: Connection) -> AbstractContextManager[object]:
        """Make one round trip of the calls of `select_each`, `put_all` and `delete_all`. Answers come after it."""
        return nullcontext()

    def shrink(self) -> bool:
        """Give some free space back to the disk, where that needs asking for. Return whether more may be left."""
        return False

    def close(self) -> None:
        self._engine.dispose()
        self._for_writing.dispose()

    @abstractmethod
    def select_each(self, db: Connection, query: Sql, names: Sequence[str], keys: Sequence[Values]) -> Answers:
        """The query's rows for each key, which has the values of the parameters with these names."""

    @abstractmethod
    def put_all(self, db: Connection, insertion: Insertion, rows: Sequence[Values]) -> None:
        """Insert rows, in their order."""

    @abstractmethod
    def delete_all(self, db: Connection, table: Table, keys: Sequence[Values]) -> None:
        """Delete the rows with these primary keys."""

    @abstractmethod
    def announce(self, db: Connection, boxes: Collection[str]) -> None:
        """Have the commit tell the other processes that these boxes grew."""

    @abstractmethod
    def announcements(self) -> AsyncIterator[str | None]:
        """The boxes that other processes announce. None means that any may have been missed."""

    @abstractmethod
    def _begin_reading(self, db: Connection) -> None: ...

    @abstractmethod
    def _begin_writing(self, db: Connection, scope: Scope) -> None: ...

    @abstractmethod
    def _explain(self, error: BaseException | None) -> AgentwatchError | None:
        """None for an error that is not the driver's, or can only be a bug."""

    @contextmanager
    def _transaction(self, engine: Engine) -> Iterator[Connection]:
        try:
            with engine.begin() as db, unit_of_work.during(db, self.pipeline):
                yield db
        except Exception as error:
            known = self.explain(error)
            if isinstance(known, DiskFull) or (isinstance(known, FileFailed) and self.is_disk_full()):
                self._full_until = time.monotonic() + limits.DISK_FULL_MEMORY / SECOND
                raise DiskFull(f"The disk is full: cannot write {self.name}.") from error
            if known:
                raise known from error
            raise

    def _upgrade(self) -> bool:
        """Bring the schema up to date, and return whether the database was empty."""
        with self.reading() as db:
            names = set(sqlalchemy.inspect(db).get_table_names())
            if names and not names >= {"alembic_version", tables.boxes.name}:
                raise Damaged(f"{self.name} is not a provisioner's database.", self.way_out)
            found = db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one() if names else ""
        if found > tables.REVISION:
            raise NewerFormat(f"{self.name} has schema {found}; this build knows up to {tables.REVISION}.")
        if found == tables.REVISION and (lacking := tables.metadata.tables.keys() - names):
            raise Damaged(f"{self.name} is damaged: it has no table {min(lacking)}.", self.way_out)
        if found < tables.REVISION:
            from alembic import command, config  # Slow to import, and rarely needed.

            with self.writing() as db:  # Alembic looks again, so processes that start together migrate once.
                alembic = config.Config(attributes={"connection": db})
                alembic.set_main_option("script_location", f"{__package__}:migrations")
                command.upgrade(alembic, "head")
        return not names
