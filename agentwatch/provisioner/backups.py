"""A whole provisioner in one file: a ZIP of its rows as a SQLite database, its vault key and its releases."""

import re
import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from agentwatch import errors, files
from agentwatch.provisioner import audit, passes, settings
from agentwatch.provisioner.audit import Actor
from agentwatch.provisioner.places import Places
from agentwatch.provisioner.storage import copying
from agentwatch.provisioner.storage.database import Database
from agentwatch.provisioner.storage.opening import open_database, sqlite_path
from agentwatch.provisioner.storage.sqlite import Sqlite
from agentwatch.release.shelf import Shelf
from agentwatch.times import rfc3339
from agentwatch.wire.releases import FILE_NAME

_ROWS = "provisioner.sqlite3"
_KEY = "vault.key"
_MEMBER = re.compile(rf"{re.escape(_ROWS)}|{re.escape(_KEY)}|releases/(wheels/)?{FILE_NAME.pattern}")


def back_up(where: Places, database: Database, file: Path) -> None:
    """The rows are of one moment, and no writer waits for them. Only an earlier backup is written over."""
    if file.is_dir() or (file.exists() and file.stat().st_size and not _is_backup(file)):
        raise errors.NotEmpty(f"{file} exists, and is not a backup.", "Choose another name for the file.")
    with _workshop(where) as work:
        with closing(Sqlite(work / _ROWS)) as copy, database.reading() as source, copy.writing() as target:
            copying.replace_all(source, target)
            passes.void_all(target, passes.SESSION)  # Or a restore would undo a logout.
        shelved = {path.relative_to(where.folder).as_posix(): path for path in where.releases.rglob("*")}
        members = {_ROWS: work / _ROWS, _KEY: where.vault_key} | shelved
        with files.replacing(file) as draft, zipfile.ZipFile(draft, "w", strict_timestamps=False) as archive:
            for name, path in members.items():
                if _MEMBER.fullmatch(name) and path.is_file():
                    archive.write(path, name)


def restore(where: Places, file: Path, by: Actor) -> Path | None:
    """Put the backup in the place of all that is there. Return where that was kept, if there was anything."""
    with _workshop(where) as work, closing(_unpack(file, work)) as backup:
        kept = _keep(where, by.now)
        with closing(open_database(where.database)) as current, backup.reading() as old, current.writing() as db:
            of_this_start = {name: settings.get(db, name) for name in ("listening", "allow_private")}
            url = settings.get(db, "url")
            copying.replace_all(old, db)
            for name, value in of_this_start.items():  # The service that runs keeps its flags.
                settings.put(db, name, value)
            if url:
                settings.set_url(db, url, by)
            settings.identity(db)
            audit.record(db, by, "restored", None, f"restored the backup {file.name!r}")
            _put_files(work, where)  # Before the commit, so that no process finds a secret without its key.
        return kept


def _unpack(file: Path, work: Path) -> Database:
    """All of it is checked before anything is replaced."""
    try:
        with zipfile.ZipFile(file) as archive:
            if not archive.getinfo(_ROWS).file_size:  # SQLite would take it for a new database.
                raise EOFError
            archive.extractall(work, [name for name in archive.namelist() if _MEMBER.fullmatch(name)])
        return Sqlite(work / _ROWS)
    except errors.NewerFormat:
        raise errors.NewerFormat(f"{file} was made by a newer agentwatch.") from None
    except (zipfile.BadZipFile, KeyError, EOFError, RuntimeError, zlib.error, sqlite3.Error, errors.Damaged) as error:
        raise errors.BadBackup(f"{file} is damaged, or is not a provisioner's backup.") from error


def _keep(where: Places, now: int) -> Path | None:
    """A restore asks no question, so it has to be one that can be undone."""
    stamp = re.sub(r"\W", "", rfc3339(now)) + f"-{now % 1000:03}"
    try:
        with closing(open_database(where.database)) as database:
            if database.is_new and not where.vault_key.exists() and not where.releases.exists():
                return None
            back_up(where, database, kept := where.folder / f"before-restore-{stamp}.zip")
            return kept
    except (errors.Damaged, errors.NewerFormat):
        if (path := sqlite_path(where.database)) is None:
            raise
    aside = path.with_name(f"before-restore-{stamp}.sqlite3")
    for ending in ("-wal", "-shm", ""):
        if (part := Path(f"{path}{ending}")).exists():
            part.rename(f"{aside}{ending}")
    return aside


def _put_files(work: Path, where: Places) -> None:
    if (work / _KEY).exists():
        files.write_private(where.vault_key, (work / _KEY).read_bytes())
    saved = Shelf(work / "releases")
    if saved.folder.exists() and not _is_ahead(Shelf(where.releases), saved):
        shutil.copytree(saved.folder, where.releases, dirs_exist_ok=True)


def _is_ahead(shelf: Shelf, saved: Shelf) -> bool:
    """Machines refuse a manifest that is older than one they have seen, so a later release has to stay."""
    try:
        here, before = shelf.manifests(), saved.manifests()
    except errors.Damaged:
        return False
    return any(
        old.key in here[channel].lineage
        and (here[channel].sequence, here[channel].expires_at) > (old.sequence, old.expires_at)
        for channel, old in before.items()
        if channel in here
    )


def _is_backup(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return _ROWS in archive.namelist()
    except zipfile.BadZipFile:
        return False


@contextmanager
def _workshop(where: Places) -> Iterator[Path]:
    """In the data folder: the system's temporary folder is often in memory, and too small."""
    files.make_private_folder(where.folder)
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=where.folder) as folder:
        yield Path(folder)
