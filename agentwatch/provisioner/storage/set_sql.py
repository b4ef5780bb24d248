"""The SQL that writes a set of rows, as far as both databases share it."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Table


class Insertion(NamedTuple):
    table: Table
    columns: tuple[str, ...]
    changing: tuple[str, ...] = ()  # If there are any, a row that is there already gets these columns.

    def sql(self, source: str) -> str:
        """`source` is the clause that gives the rows."""
        text = f"INSERT INTO {self.table.name} ({quoted(self.columns)}) {source}"
        changes = ", ".join(f'"{name}" = excluded."{name}"' for name in self.changing)
        return f"{text} ON CONFLICT ({quoted(key_of(self.table))}) DO UPDATE SET {changes}" if changes else text


def key_of(table: Table) -> tuple[str, ...]:
    return tuple(table.primary_key.columns.keys())


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
