"""What the operator's commands share. They work on the database directly, whether or not the service runs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from sqlalchemy import Connection

from agentwatch import errors
from agentwatch.cli.core.invocation import Invocation
from agentwatch.provisioner.admin import withdrawals
from agentwatch.provisioner.admin.own_database import open_own
from agentwatch.provisioner.core import audit, settings
from agentwatch.provisioner.core.paths import DataPaths, data_paths
from agentwatch.provisioner.core.vault import Vault
from agentwatch.provisioner.machines import machines
from agentwatch.provisioner.storage.database import Database
from agentwatch.release.shelf import Shelf


def where(call: Invocation) -> DataPaths:
    return data_paths(call.args.data, call.args.database)


def vault(call: Invocation) -> Vault:
    return Vault(where(call).vault_key)


def shelf(call: Invocation) -> Shelf:
    return Shelf(where(call).releases)


def operator(call: Invocation) -> audit.Actor:
    return audit.operator(call.clock(), "command line")


@contextmanager
def opened(call: Invocation) -> Iterator[Database]:
    """Open the database, with a note if it may not be the one that the operator means."""
    with closing(open_own(where(call))) as database:
        if database.is_new:
            elsewhere = "If yours is elsewhere, give --data or --database."
            call.console.note(f"There was no provisioner, so {database.name} is new. {elsewhere}")
        with database.reading() as db:
            if target := _copied_to(call, db):
                call.console.note(f"This database was copied to {target}. If that one is meant, give --database.")
        yield database
        sync_withdrawals(call, database)
    for warning in shelf(call).warnings(call.clock()):
        call.console.note(warning)


@contextmanager
def reading(call: Invocation) -> Iterator[Connection]:
    with opened(call) as database, database.reading() as db:
        yield db


@contextmanager
def writing(call: Invocation) -> Iterator[Connection]:
    with opened(call) as database, database.writing() as db:
        yield db


def sync_withdrawals(call: Invocation, database: Database) -> None:
    """Record revocations in the data folder. A failure is only a note, since the command's work is committed."""
    folder, by = where(call).folder, audit.operator(call.clock(), "an earlier withdrawal")
    try:
        with database.reading() as db:
            is_in_step = withdrawals.are_in_sync(db, folder)
        if not is_in_step:
            with database.writing() as db:
                withdrawals.sync(db, folder, by)
    except (errors.DiskFull, errors.FileFailed) as error:
        call.console.note(f"{error.message} If the database is lost, a restore may not know of every revocation.")


def refuse_if_copied(call: Invocation, db: Connection) -> None:
    """Refuse a database that was copied to another, so that a forgotten unit or crontab does not go on using it."""
    if target := _copied_to(call, db):
        raise errors.Copied(f"{where(call).database} was copied to {target}.")


def require_used(call: Invocation, db: Connection) -> None:
    """Refuse a database that was never used. A job with the wrong user or --data would otherwise back up nothing."""
    if not machines.exist(db) and settings.url(db) is None:
        raise errors.Usage(
            f"The database for {where(call).folder} holds no provisioner.", "Check the user, --data and --database."
        )


def _copied_to(call: Invocation, db: Connection) -> str | None:
    """Where the default database was copied to. None if the operator named a database, which is then meant."""
    return None if where(call).is_database_named else settings.get(db, "copied_to")
