"""Opening the database that belongs to a data folder."""

from agentwatch.errors import DatabaseMissing
from agentwatch.provisioner.admin import withdrawals
from agentwatch.provisioner.core.paths import DataPaths
from agentwatch.provisioner.storage.database import Database
from agentwatch.provisioner.storage.opening import open_database, sqlite_path


def open_own(paths: DataPaths) -> Database:
    """Open the data folder's database. One that was deleted or is not mounted is an error, and is not recreated."""
    traces = " and ".join(
        str(path) for path in (*paths.folder.glob(withdrawals.FILES), paths.vault_key) if path.exists()
    )
    way_out = f"{DatabaseMissing.hint} To start a new provisioner, move {traces} away."
    if traces and (path := sqlite_path(paths.database)) and not path.exists():
        raise DatabaseMissing(f"{path} is missing, though {paths.folder} has had a database.", way_out)
    database = open_database(paths.database)
    with database.reading() as db:
        is_lost = traces and withdrawals.is_blank(db)
    if is_lost:
        database.close()
        raise DatabaseMissing(f"{database.name} is empty, though {paths.folder} has had a database.", way_out)
    return database
