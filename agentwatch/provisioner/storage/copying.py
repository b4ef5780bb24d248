"""All of one database into another, of either kind. Backups, restores and moves are made of this."""

from sqlalchemy import Connection, delete, insert, select

from agentwatch.provisioner.storage import tables

_ROWS = 200  # At a time. Even of the largest items, that is 64 MB.


def replace_all(source: Connection, target: Connection) -> int:
    """Make the target's rows those of the source, and return how many there are."""
    count = 0
    for table in tables.metadata.sorted_tables:
        target.execute(delete(table))
        # The target numbers these rows itself, in the same order, so that its own counter stays ahead of them.
        columns = [column for column in table.columns if column.name != "seq"]
        query = select(*columns).order_by(*table.primary_key).execution_options(yield_per=_ROWS)
        for rows in source.execute(query).mappings().partitions():
            target.execute(insert(table), [dict(row) for row in rows])
            count += len(rows)
    return count
