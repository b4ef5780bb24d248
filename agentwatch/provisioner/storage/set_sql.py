"""What both databases share of the SQL that writes a set of rows."""

from collections.abc import Sequence

from sqlalchemy import Table


def insert(table: Table, columns: Sequence[str], source: str, changing: Sequence[str]) -> str:
    """Insert the rows of `source`. With `changing`, a row that is there already gets those columns."""
    text = f"INSERT INTO {table.name} ({quoted(columns)}) {source}"
    changes = ", ".join(f'"{name}" = excluded."{name}"' for name in changing)
    return f"{text} ON CONFLICT ({quoted(key_of(table))}) DO UPDATE SET {changes}" if changes else text


def key_of(table: Table) -> list[str]:
    return table.primary_key.columns.keys()


def quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
