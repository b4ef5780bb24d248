"""Copies one database into another, of either kind, for backups, restores and moves."""

from collections.abc import Collection

from sqlalchemy import Connection, Table, delete, insert, select

from agentwatch.provisioner.storage import tables

_ROWS = 100  # At a time. Even of an attachment's chunks, that is 50 MiB.


def replace_all(source: Connection, target: Connection, but: Collection[Table] = ()) -> int:
    """Make the target's rows those of the source, and return how many there are."""
    count = 0
    for table in (table for table in tables.metadata.sorted_tables if table not in but):
        target.execute(delete(table))
        # The target numbers these rows itself, in the same order, so that its own counter stays ahead of them.
        columns = [column for column in table.columns if column.name != "seq"]
        query = select(*columns).order_by(*table.primary_key).execution_options(yield_per=_ROWS)
        for rows in source.execute(query).mappings().partitions():
            target.execute(insert(table), [dict(row) for row in rows])
            count += len(rows)
    return count
