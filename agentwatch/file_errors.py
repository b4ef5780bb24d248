"""Turning the errors of the file system and of SQLite into ours, which name the file and say what to do."""

import errno
import os
import re
import shlex
import sqlite3
import stat
from contextlib import suppress
from pathlib import Path

from agentwatch.errors import AgentwatchError, Damaged, DiskFull, FileFailed, LockBusy
from agentwatch.program import current_folder

_FAULT_IN_THE_SQL = re.compile(
    r"no such |no column named|syntax error|ambiguous|values (were|for)|incomplete input|unrecognized token|misuse of"
)
_CHECK_THE_DISK = "Check the disk and its free space, then run the command again."
DENIED = (errno.EROFS, errno.EACCES, errno.EPERM)
_OWN_FOLDERS = (".config/agentwatch", ".local/state/agentwatch", ".cache/agentwatch")  # Under a machine's home.


def explain(error: OSError, path: Path | None = None) -> AgentwatchError:
    """Turn an `OSError` into our error. `path` names the file if the error does not."""
    where = path or error.filename or "a file"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFull(f"The disk is full: cannot write {where}.")
    if error.errno == errno.ENOENT and not (path or error.filename):
        try:
            current_folder()
        except FileFailed as deleted:
            return deleted
    if error.errno in DENIED and isinstance(name := path or error.filename, str | Path):
        return _denied(error, Path(name))
    hint = _CHECK_THE_DISK if error.errno == errno.EIO else None
    return FileFailed(f"Cannot use {where}: {error.strerror or error}.", hint)


def explain_sqlite(error: sqlite3.Error, path: Path, way_out: str) -> AgentwatchError | None:
    """Turn SQLite's error into ours, or None if it can only be a bug. Python 3.10 gives only words, and no codes."""
    words = str(error)
    if words.startswith("no such module"):
        return FileFailed("This Python's SQLite has no FTS5, which a search needs.", "Install with another Python.")
    if type(error) is sqlite3.DatabaseError or words.startswith(("Could not decode", "unsupported")):
        return Damaged(f"{path} is damaged: {words.partition(' with text')[0]}.", way_out)
    if not isinstance(error, sqlite3.OperationalError) or _FAULT_IN_THE_SQL.search(words):
        return None
    if "disk is full" in words:
        return explain(OSError(errno.ENOSPC, words), path)
    if "locked" in words:
        return LockBusy(f"Another program keeps {path} locked.")
    if words.startswith(("attempt to write a readonly", "unable to open")) and (denial := _denial(path, words)):
        return explain(denial)
    return FileFailed(f"Cannot use {path}: {words}.", _CHECK_THE_DISK if "I/O error" in words else None)


def _denial(database: Path, words: str) -> OSError | None:
    """Find the refused access that SQLite does not name.

    Nothing is opened, since closing drops this process's locks.
    """
    beside = (Path(f"{database}{ending}") for ending in ("", "-journal", "-wal", "-shm"))
    with suppress(OSError):
        for path in (database.parent, *beside):
            if path.exists() and not os.access(path, os.R_OK | os.W_OK):
                number = errno.EROFS if os.statvfs(path).f_flag & os.ST_RDONLY else errno.EACCES
                return OSError(number, os.strerror(number), str(path))
    return OSError(errno.EACCES, words, str(database)) if "readonly" in words else None  # A sandbox can fool `access`.


def _denied(error: OSError, path: Path) -> FileFailed:
    """Tell another user's file, which `chown` mends, from a sandbox, which shows no reason."""
    cause = error.strerror or error
    obstacles = {} if error.errno == errno.EROFS else _obstacles(path)
    foreign = next((each for each, facts in obstacles.items() if _is_another_users(facts)), None)
    owned = f" {foreign} belongs to {_user(obstacles[foreign].st_uid)}." if foreign else ""
    place = _place_in_a_home(path)
    if place is None:
        return FileFailed(f"Cannot use {path}: {cause}.{owned}")
    home, folder = place
    if foreign and home in foreign.parents:
        own = [home / name for name in _OWN_FOLDERS if os.path.lexists(home / name)]  # One `sudo` leaves files in all.
        words = ["-R", os.geteuid(), *own] if foreign.is_relative_to(folder) else [os.geteuid(), foreign]
        hint = f"Run the command as that user, or take the files back: sudo chown {shlex.join(map(str, words))}"
        return FileFailed(f"Cannot use {folder}: {cause}.{owned}", hint)
    is_closed = any(~facts.st_mode & 0o600 for each, facts in obstacles.items() if each.is_relative_to(folder))
    return FileFailed(
        f"Cannot use {folder}: {cause}.{owned}",
        (f"Give its files their modes back: chmod -R u+rwX {shlex.quote(str(folder))}; or, in" if is_closed else "In")
        + f" a sandbox, allow writing to {', '.join(str(home / name) for name in _OWN_FOLDERS)}: "
        "Codex has sandbox_workspace_write.writable_roots, and Claude Code sandbox.filesystem.allowWrite. "
        "To allow only what mail needs, run outside the sandbox: agentwatch setup. "
        "Or set AGENTWATCH_HOME to a writable folder outside any repository, for every command, and give it an "
        f"identity or a copy of this machine: tar -C {shlex.quote(str(home))} -cf - {' '.join(_OWN_FOLDERS[:2])} "
        '| tar -C "$AGENTWATCH_HOME" -xpf -',
    )


def _place_in_a_home(path: Path) -> tuple[Path, Path] | None:
    """The home, and the folder of agentwatch's under it, that the path is in."""
    for folder in (path, *path.parents):
        for name in filter(folder.match, _OWN_FOLDERS):
            return folder.parents[name.count("/")], folder
    return None


def _obstacles(path: Path) -> dict[Path, os.stat_result]:
    """The file, and the nearest folder above it that can be seen: those whose owners and modes may be in the way."""
    found = {}
    for each in (path, *path.parents):
        with suppress(OSError):
            found[each] = each.stat()
            if stat.S_ISDIR(found[each].st_mode):
                break
    return found


def _is_another_users(facts: os.stat_result) -> bool:
    return facts.st_uid != os.geteuid() and not facts.st_mode & stat.S_IWOTH


def _user(uid: int) -> str:
    return f"user {uid}" if uid else "root"
