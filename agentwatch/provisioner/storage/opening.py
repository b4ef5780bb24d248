"""Opens the database that a URL names."""

import re
from pathlib import Path

from agentwatch.errors import Usage
from agentwatch.files import typed_path
from agentwatch.provisioner.storage.database import Database
from agentwatch.provisioner.storage.sqlite import Sqlite

_POSTGRES = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)  # Also as SQLAlchemy's users write it.


def open_database(url: str) -> Database:
    """Open the database, creating or upgrading its tables as needed."""
    if path := sqlite_path(url):
        return Sqlite(path)
    if scheme := _POSTGRES.match(url):
        from agentwatch.provisioner.storage.postgres import Postgres  # Needs the `postgres` extra.

        return Postgres("postgresql://" + url[scheme.end() :])
    raise Usage(
        "The database's URL is neither PostgreSQL's nor that of a SQLite file.",
        "Write it as postgresql://USER@HOST/NAME or sqlite:////path/to/file.",
    )


def sqlite_path(url: str) -> Path | None:
    path = url.removeprefix("sqlite:///")
    if path in (url, "", ":memory:"):
        return None
    if re.search(r"\?\w+=", path) or path.startswith("file:"):
        raise Usage("A SQLite URL takes no parameters.", "Write it as sqlite:////path/to/file.")
    return typed_path(path)
