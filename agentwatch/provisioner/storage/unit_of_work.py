"""What one transaction has read, and the rows that it has yet to write. `by_sets.py` fills both.

No caller has to know of either. Before any other statement runs, the rows that wait for its tables are written. If
it changes a table, what was read from that table is forgotten. So every statement sees all that came before it.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from sqlalchemy import Alias, ClauseElement, Column, Compiled, Connection, Select, Table
from sqlalchemy.sql import visitors
from sqlalchemy.sql.dml import UpdateBase

from agentwatch.provisioner.storage.tables import metadata

Values = tuple[Any, ...]
Answers = Iterable[Sequence[Any]]  # The rows for each of some keys. They may come only as they are read.
Waiting = dict[Values, Any]  # Rows by their keys. None stands for one that is to be deleted.
Pipeline = Callable[[Connection], AbstractContextManager[object]]

_MOST_KEYS = 10_000  # That one reader remembers. Receipts can name many more.


class Footprint(NamedTuple):
    """The names of the tables that a statement uses, and of those among them that it changes."""

    uses: frozenset[str]
    changes: frozenset[str] = frozenset()

    @classmethod
    def of(cls, statement: ClauseElement | None) -> "Footprint":
        if not isinstance(statement, Select | UpdateBase):  # Text, a savepoint or a migration's step.
            return cls(frozenset(metadata.tables), frozenset(metadata.tables))
        changed = _tables_in(statement.table) if isinstance(statement, UpdateBase) else frozenset()
        return cls(_tables_in(statement) | changed, changed)


class Reader(Protocol):
    uses: frozenset[str]
    outdated_by: frozenset[str]  # Tables whose waiting rows it knows nothing of.

    def read(self, db: Connection, keys: Sequence[Values]) -> Answers: ...


class RowWriter(Protocol):
    def write(self, db: Connection, waiting: Waiting) -> None: ...


class UnitOfWork:
    def __init__(self, db: Connection, pipeline: Pipeline) -> None:
        self._db, self._pipeline, self.dialect = db, pipeline, db.dialect.name
        self.driver: Any = db.connection.dbapi_connection  # For both drivers, its `execute` returns a cursor.
        self.wanted: dict[Reader, list[Values]] = {}
        self.remembered: dict[Reader, dict[Values, Any]] = {}
        self.waiting: dict[str, tuple[RowWriter, Waiting]] = {}  # By table.

    def waiting_for(self, table: str, writer: RowWriter) -> Waiting:
        """The rows that wait for a table, for a caller that is about to add one."""
        if table not in self.waiting:  # Otherwise those readers have forgotten already: to read again, they flush.
            self.waiting[table] = writer, {}
            self.remembered = {r: rows for r, rows in self.remembered.items() if table not in r.outdated_by}
        return self.waiting[table][1]

    def before(self, statement: Footprint) -> None:
        if not statement.uses.isdisjoint(self.waiting):
            self.flush(statement.uses)
        if statement.changes:
            self.remembered = {r: rows for r, rows in self.remembered.items() if r.uses.isdisjoint(statement.changes)}

    def fetch(self) -> None:
        """Read all that is wanted, in one round trip."""
        wanted, self.wanted = self.wanted, {}
        with self._pipeline(self._db):
            self._write({table for reader in wanted for table in reader.uses})
            lacking = [(reader, self._lacking(reader, keys)) for reader, keys in wanted.items()]
            asked = [(reader, keys, reader.read(self._db, keys)) for reader, keys in lacking if keys]
        for reader, keys, answers in asked:
            self.remembered[reader].update(zip(keys, answers, strict=True))

    def flush(self, tables: Collection[str] = metadata.tables) -> None:
        if self.waiting:
            with self._pipeline(self._db):
                self._write(tables)

    def _write(self, tables: Collection[str]) -> None:
        for table in [table for table in self.waiting if table in tables]:
            writer, rows = self.waiting.pop(table)
            writer.write(self._db, rows)

    def _lacking(self, reader: Reader, keys: Iterable[Values]) -> list[Values]:
        known = self.remembered.setdefault(reader, {})
        if len(known) > _MOST_KEYS:
            known.clear()
        return [key for key in dict.fromkeys(keys) if key not in known]


_OPEN: dict[Connection, UnitOfWork] = {}
work_of = _OPEN.__getitem__  # A post asks some fifty times.


@contextmanager
def during(db: Connection, pipeline: Pipeline) -> Iterator[None]:
    """Wrap the whole of a transaction, but for its commit."""
    _OPEN[db] = work = UnitOfWork(db, pipeline)
    try:
        yield
        work.flush()
    finally:
        del _OPEN[db]


@contextmanager
def savepoint(db: Connection) -> Iterator[None]:
    """Use this for `begin_nested`, which would write the waiting rows only once it is too late to undo them."""
    work = work_of(db)
    with db.begin_nested():
        try:
            yield
            work.flush()
        finally:
            work.waiting.clear()


def before_execute(db: Connection, cursor: object, sql: str, values: object, context: Any, is_many: bool) -> None:
    """For SQLAlchemy's event `before_cursor_execute`."""
    work = work_of(db)
    if work.waiting or work.remembered:
        work.before(_footprint_of(context.compiled))


@lru_cache(maxsize=500)  # As many as SQLAlchemy keeps.
def _footprint_of(compiled: Compiled | None) -> Footprint:
    return Footprint.of(compiled.statement if compiled else None)


def _tables_in(statement: ClauseElement) -> frozenset[str]:
    parts = (each.table if isinstance(each, Column) else each for each in visitors.iterate(statement))
    sources = (part.element if isinstance(part, Alias) else part for part in parts)
    return frozenset(source.name for source in sources if isinstance(source, Table))
