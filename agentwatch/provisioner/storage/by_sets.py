"""Reading and writing by sets, so that a group of requests costs about as many statements as one.

Code that judges a request asks for one row at a time, and gives one at a time. What it asks for has been loaded for
the whole group beforehand, and what it gives is written together afterwards. Loading is only a matter of speed: what
was not loaded is read when it is asked for.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

from sqlalchemy import Connection, Select, Table, select

from agentwatch.provisioner.storage.database import database_of
from agentwatch.provisioner.storage.prepared import Prepared, matching
from agentwatch.provisioner.storage.set_sql import Insertion, key_of
from agentwatch.provisioner.storage.unit_of_work import Answers, Values, Waiting, work_of
from agentwatch.wire.encoding import NOTHING

R = TypeVar("R", bound=Values)


class Lookup(Generic[R]):
    """A query whose answers a transaction remembers. A key has the values of the `bindparam`s that `by` names."""

    def __init__(self, query: Select[Any], row_type: type[R], *by: str, kept_up_with: Table | None = None) -> None:
        """With `kept_up_with`, whoever gives that table rows has to `remember` or `forget` the keys."""
        self._query, self._by = Prepared(query, row_type), by
        self.uses = self._query.footprint.uses
        self.outdated_by = self.uses - ({kept_up_with.name} if kept_up_with is not None else set())

    def load(self, db: Connection, keys: Iterable[Values]) -> None:
        """Have these keys read together with the next row that any lookup lacks."""
        if wanted := list(keys):
            work_of(db).wanted.setdefault(self, []).extend(wanted)

    def rows(self, db: Connection, *key: object) -> Sequence[R]:
        rows: Sequence[R] | None = work_of(db).remembered.get(self, NOTHING).get(key)
        if rows is None:
            self.load(db, [key])
            work_of(db).fetch()
            return self.rows(db, *key)
        return rows

    def rows_of_all(self, db: Connection, keys: Iterable[Values]) -> list[R]:
        distinct = dict.fromkeys(keys)
        self.load(db, distinct)
        return [row for key in distinct for row in self.rows(db, *key)]

    def first(self, db: Connection, *key: object) -> R | None:
        rows = self.rows(db, *key)
        return rows[0] if rows else None

    def remember(self, db: Connection, key: Values, rows: Sequence[R]) -> None:
        work_of(db).remembered.setdefault(self, {})[key] = rows

    def forget(self, db: Connection, *key: object) -> None:
        work_of(db).remembered.get(self, {}).pop(key, None)

    def read(self, db: Connection, keys: Sequence[Values]) -> Answers:
        return self._query.rows_for_each(db, self._by, keys)


class NewRows:
    """Adds rows to a table. A table has one `NewRows` or one `Rows`, which keeps its writes in order."""

    def __init__(self, table: Table, columns: Sequence[str]) -> None:
        self._table, self._insertion = table, Insertion(table, tuple(columns))

    def add(self, db: Connection, row: Values) -> None:
        waiting = work_of(db).waiting_for(self._table.name, self)
        waiting[len(waiting),] = row

    def write(self, db: Connection, waiting: Waiting) -> None:
        database_of(db).put_all(db, self._insertion, list(waiting.values()))


class Rows(Lookup[R]):
    """A table's rows by their primary key. Of a row that is put many times, only the last is written.

    That replaces the `changing` columns, so the transaction's scope has to have the row's machine.
    """

    def __init__(self, table: Table, row_type: type[R], changing: Sequence[str]) -> None:
        key, columns = key_of(table), tuple(table.columns.keys())
        assert key == columns[: len(key)]
        super().__init__(select(table).where(matching(table, *key)), row_type, *key, kept_up_with=table)
        self._table, self._insertion = table, Insertion(table, columns, tuple(changing))

    def put(self, db: Connection, row: R) -> None:
        key = row[: len(self._by)]
        work_of(db).waiting_for(self._table.name, self)[key] = row
        self.remember(db, key, [row])

    def delete(self, db: Connection, row: R) -> None:
        """For good: a row that is put with its key afterwards would count as a change of this one."""
        key = row[: len(self._by)]
        work_of(db).waiting_for(self._table.name, self)[key] = None
        self.remember(db, key, [])

    def write(self, db: Connection, waiting: Waiting) -> None:
        if gone := [key for key, row in waiting.items() if row is None]:
            database_of(db).delete_all(db, self._table, gone)
        if rows := list(filter(None, waiting.values())):
            database_of(db).put_all(db, self._insertion, rows)
