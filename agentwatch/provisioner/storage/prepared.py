"""Statements that nearly every request runs: built and compiled once, then handed straight to the driver.

SQLAlchemy takes many times as long to build and run a statement as SQLite takes to answer it. This way has no
lists for IN, and SQLite's booleans come back as 0 and 1. So all that is not on a request's usual path stays with
`db.execute`.
"""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar, overload

from sqlalchemy import BindParameter, ColumnElement, Connection, Select, Table, and_, bindparam
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.dml import UpdateBase

from agentwatch.provisioner.storage.database import driver_of

R = TypeVar("R")


def given(*names: str) -> dict[str, BindParameter[Any]]:
    """Bind parameters for these columns, each named as its column."""
    return {name: bindparam(name) for name in names}


def matching(table: Table, *names: str) -> ColumnElement[bool]:
    return and_(*(table.c[name] == value for name, value in given(*names).items()))


class _Compiled(NamedTuple):
    sql: str
    constants: dict[str, object]
    order: Sequence[str] | None  # Of the values, for a driver that takes them by position.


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
        self._statement = statement
        self._row_type: Callable[..., R] = row_type
        self._compiled: dict[str, _Compiled] = {}  # By dialect.

    def rows(self, db: Connection, **values: object) -> list[R]:
        return [self._row_type(*row) for row in self._execute(db, values).fetchall()]

    def first(self, db: Connection, **values: object) -> R | None:
        rows = self._execute(db, values).fetchall()
        return self._row_type(*rows[0]) if rows else None

    def column(self, db: Connection, **values: object) -> list[Any]:
        return [row[0] for row in self._execute(db, values).fetchall()]

    def change(self, db: Connection, **values: object) -> int:
        """Return how many rows changed."""
        return int(self._execute(db, values).rowcount)

    def _execute(self, db: Connection, values: dict[str, object]) -> Any:
        sql, constants, order = self._compiled.get(db.dialect.name) or self._compile(db)
        values |= constants
        return driver_of(db).execute(sql, values if order is None else [values[name] for name in order])

    def _compile(self, db: Connection) -> _Compiled:
        compiled = self._statement.compile(dialect=db.dialect)
        assert isinstance(compiled, SQLCompiler)
        constants = {name: value for name, value in compiled.params.items() if value is not None}
        return self._compiled.setdefault(db.dialect.name, _Compiled(compiled.string, constants, compiled.positiontup))
