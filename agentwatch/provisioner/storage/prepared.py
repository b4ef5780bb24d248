"""Statements that nearly every request runs: built and compiled once, then handed straight to the driver.

SQLAlchemy takes many times as long to build and run a statement as SQLite takes to answer it. This way has no
lists for IN, and SQLite's booleans come back as 0 and 1. So all that is not on a request's usual path stays with
`db.execute`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar, overload

from sqlalchemy import BindParameter, ColumnElement, Connection, Select, Table, and_, bindparam
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.dml import UpdateBase

from agentwatch.provisioner.storage.database import Sql, database_of, driver_of
from agentwatch.provisioner.storage.unit_of_work import Answers, Footprint, Values, work_of

R = TypeVar("R")


def given(*names: str) -> dict[str, BindParameter[Any]]:
    """Bind parameters for these columns, each named as its column."""
    return {name: bindparam(name) for name in names}


def matching(table: Table, *names: str) -> ColumnElement[bool]:
    return and_(*(table.c[name] == value for name, value in given(*names).items()))


class Prepared(Generic[R]):
    """A compiled statement. Each run gives every `bindparam` by name; for a plain `insert`, that is every column."""

    @overload
    def __init__(self: "Prepared[None]", statement: Select[Any] | UpdateBase) -> None: ...

    @overload
    def __init__(self, statement: Select[Any], row_type: type[R]) -> None: ...

    def __init__(self, statement: Any, row_type: Any = None) -> None:
        """`rows` and `first` need a `row_type`: a named tuple with the selected columns, in their order."""
        if row_type and list(row_type._fields) != statement.selected_columns.keys():
            raise TypeError(f"{row_type.__name__} does not have the selected columns")
        self._statement, self.footprint = statement, Footprint.of(statement)
        self._as_row: Callable[[Values], R] = partial(tuple.__new__, row_type)
        self._compiled: dict[str, Sql] = {}  # By dialect.

    def rows(self, db: Connection, **values: object) -> list[R]:
        return list(map(self._as_row, self._execute(db, values).fetchall()))

    def rows_for_each(self, db: Connection, names: Sequence[str], keys: Sequence[Values]) -> Answers:
        """The rows for each key, which has the values of the parameters with these names."""
        found = database_of(db).select_each(db, self._ready(db), names, keys)
        return (list(map(self._as_row, rows)) for rows in found)

    def first(self, db: Connection, **values: object) -> R | None:
        return next(iter(self.rows(db, **values)), None)

    def column(self, db: Connection, **values: object) -> list[Any]:
        return [row[0] for row in self._execute(db, values).fetchall()]

    def change(self, db: Connection, **values: object) -> int:
        """Return how many rows changed."""
        return int(self._execute(db, values).rowcount)

    def change_each(self, db: Connection, runs: Sequence[dict[str, object]]) -> None:
        """Run it once for each set of values. They travel together."""
        if runs:
            sql = self._ready(db)
            driver_of(db).cursor().executemany(sql.text, list(map(sql.bound, runs)))

    def _execute(self, db: Connection, values: dict[str, object]) -> Any:
        sql = self._ready(db)
        return driver_of(db).execute(sql.text, sql.bound(values))

    def _ready(self, db: Connection) -> Sql:
        work = work_of(db)
        work.before(self.footprint)
        return self._compiled.get(work.dialect) or self._compile(db)

    def _compile(self, db: Connection) -> Sql:
        compiled = self._statement.compile(dialect=db.dialect)
        assert isinstance(compiled, SQLCompiler)
        constants = {name: value for name, value in compiled.params.items() if value is not None}
        return self._compiled.setdefault(db.dialect.name, Sql(compiled.string, constants, compiled.positiontup))
