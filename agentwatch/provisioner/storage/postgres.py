"""PostgreSQL: any number of processes, which take turns machine by machine.

A writer first takes an advisory lock for each machine in its scope, in a fixed order. So no two deadlock, each sees
all that came before it, and the code above is the same as on SQLite.

Nothing outlasts a transaction: no lock and no setting. So a pooler may give each transaction another session.
"""

import json
import zlib
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, cast

import psycopg
import sqlalchemy
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Dialect, Table

from agentwatch import limits
from agentwatch.errors import AgentwatchError, DatabaseFailed, DiskFull, Usage
from agentwatch.provisioner.storage import announcements
from agentwatch.provisioner.storage.database import Database, Scope, Sql, driver_of
from agentwatch.provisioner.storage.set_sql import Insertion, key_of, quoted
from agentwatch.provisioner.storage.unit_of_work import Answers, Values

_LOCKS = 0x61677774  # "agwt": keeps our advisory locks apart from any other program's.
_EVERYTHING = -1
_MOST_LOCKS = 256  # PostgreSQL has room for a few thousand in all. A wider scope locks everything.
_ROWS_AT_ONCE = 100  # Even with the largest items, that is well within the 255 MB that one JSON value may have.

# Unless the URL says otherwise. They turn a host that vanished into an error within half a minute.
_TIME_LIMITS = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}
_TIME_LIMITS |= {"tcp_user_timeout": limits.DATABASE_WAIT}

_TIMEOUTS = f"""
    SET LOCAL lock_timeout = {limits.DATABASE_WAIT};
    SET LOCAL idle_in_transaction_session_timeout = {limits.DATABASE_STALL}
"""
_READING = f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; {_TIMEOUTS}"
_WRITING = f"""
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {_TIMEOUTS};
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'
"""
# A pooler greets each client with a process id of its own making, which is not the one that a query finds.
_BACKEND = "SELECT pg_backend_pid()"


class Postgres(Database):
    way_out = "Give the URL of an empty database, or of one that a provisioner has used."

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)  # libpq reads it, so it means what it means to psql.
        except (psycopg.ProgrammingError, UnicodeError):
            raise Usage(  # libpq's own words would quote the password.
                "The database's URL cannot be read.",
                "Write it as postgresql://USER@HOST/NAME, with any special character percent-encoded.",
            ) from None
        if "@" in f"{given.get('host')}{given.get('port')}{given.get('dbname')}":
            raise Usage("The database's URL has a stray @.", "In a password, write @ as %40 and / as %2F.")
        self._options: dict[str, Any] = {"application_name": "agentwatch"} | _TIME_LIMITS | given
        port = f":{given['port']}" if "port" in given else ""
        name = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"
        engine = sqlalchemy.create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            pool_pre_ping=True,  # After a restart of PostgreSQL, the first request already works.
            pool_size=limits.DATABASE_READERS + 1,
            max_overflow=0,
            use_native_hstore=False,
            hide_parameters=True,
        )
        super().__init__(name, engine)

    def select_each(self, db: Connection, query: Sql, names: Sequence[str], keys: Sequence[Values]) -> Answers:
        """In one statement, which runs the query for each key in turn."""
        values = query.constants | {"keys": _as_json(keys)}
        return _by_key(driver_of(db).execute(_for_each_key(query.text, tuple(names)), values), len(keys))

    def put_all(self, db: Connection, insertion: Insertion, rows: Sequence[Values]) -> None:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            driver_of(db).execute(_inserting(db.dialect, insertion), [_as_json(rows[start : start + _ROWS_AT_ONCE])])

    def delete_all(self, db: Connection, table: Table, keys: Sequence[Values]) -> None:
        key = key_of(table)
        sql = f"DELETE FROM {table.name} WHERE ({quoted(key)}) IN ({_rows_of_json(db.dialect, table, key)})"
        driver_of(db).execute(sql, [_as_json(keys)])

    def pipeline(self, db: Connection) -> AbstractContextManager[object]:
        return cast(psycopg.Connection[Values], driver_of(db)).pipeline()

    def announce(self, db: Connection, boxes: Collection[str]) -> None:
        if boxes:
            announcements.announce(db, boxes)

    async def announcements(self) -> AsyncIterator[str | None]:
        try:
            connecting = psycopg.AsyncConnection.connect(autocommit=True, prepare_threshold=None, **self._options)
            async with await connecting as connection:
                is_direct = await (await connection.execute(_BACKEND)).fetchone() == (connection.info.backend_pid,)
                async for box in (announcements.heard if is_direct else announcements.polled)(connection):
                    yield box
        except psycopg.Error as error:
            raise self._explain(error) or error from None

    def _connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(**self._options)
        if connection.execute(_BACKEND).fetchone() != (connection.info.backend_pid,):
            connection.prepare_threshold = None  # A prepared statement belongs to one session.
        connection.commit()
        return connection

    def _begin_reading(self, db: Connection) -> None:
        db.exec_driver_sql(_READING)

    def _begin_writing(self, db: Connection, scope: Scope) -> None:
        if scope is None or len(scope) > _MOST_LOCKS:
            db.exec_driver_sql(f"{_WRITING}; SELECT pg_advisory_xact_lock({_LOCKS}, {_EVERYTHING})")
            return
        numbers = ",".join(map(str, sorted({zlib.crc32(machine.encode()) >> 1 for machine in scope})))
        shared = f"SELECT pg_advisory_xact_lock_shared({_LOCKS}, {_EVERYTHING})"
        own = f"SELECT count(pg_advisory_xact_lock({_LOCKS}, number)) FROM unnest('{{{numbers}}}'::int[]) AS number"
        db.exec_driver_sql(f"{_WRITING}; {shared}; {own}")

    def _explain(self, error: BaseException | None) -> AgentwatchError | None:
        if isinstance(error, psycopg.errors.DiskFull):
            return DiskFull("The disk of PostgreSQL is full.")
        is_refusal = isinstance(error, psycopg.errors.InsufficientPrivilege | psycopg.errors.InvalidSchemaName)
        if not is_refusal and not isinstance(error, psycopg.OperationalError | psycopg.InternalError):
            return None
        words = str(error).strip().partition("\n")[0].rstrip(".")
        if "statement pooling" in words:
            return DatabaseFailed(f"Cannot use {self.name}: {words}.", "In pgbouncer, set pool_mode = transaction.")
        return DatabaseFailed(f"Cannot use {self.name}: {words}.")


@cache
def _for_each_key(query: str, names: tuple[str, ...]) -> str:
    """SQLAlchemy has cast each parameter to its type. The offset keeps the planner from reading a whole table."""
    for place, name in enumerate(names):
        query = query.replace(f"%({name})s", f"(wanted.key ->> {place})")
    keys = "jsonb_array_elements(%(keys)s::jsonb) WITH ORDINALITY AS wanted (key, place)"
    return f"SELECT wanted.place, found.* FROM {keys}, LATERAL (SELECT * FROM ({query}) AS one OFFSET 0) AS found"


def _by_key(cursor: psycopg.Cursor[Values], keys: int) -> Answers:
    found: list[list[Values]] = [[] for _ in range(keys)]
    for row in cursor.fetchall():
        found[row[0] - 1].append(row[1:])
    yield from found


@cache
def _inserting(dialect: Dialect, insertion: Insertion) -> str:
    return insertion.sql(_rows_of_json(dialect, insertion.table, insertion.columns))


def _rows_of_json(dialect: Dialect, table: Table, columns: Sequence[str]) -> str:
    values = (f"(given ->> {place})::{table.c[name].type.compile(dialect)}" for place, name in enumerate(columns))
    return f"SELECT {', '.join(values)} FROM jsonb_array_elements(%s::jsonb) AS given"


def _as_json(rows: Sequence[Values]) -> str:
    """So one prepared statement serves for any number of rows. The driver takes far longer over arrays."""
    return json.dumps(rows, default=lambda data: f"\\x{data.hex()}")
