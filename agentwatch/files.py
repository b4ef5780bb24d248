"""Files: written whole or not at all, read as editors save them, and named when they fail."""

import codecs
import errno
import os
import re
import select
import shlex
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentwatch import limits
from agentwatch.errors import AgentwatchError, Damaged, DiskFull, FileFailed, LockBusy, Malformed, NotEmpty
from agentwatch.times import SECOND

_FAULT_IN_THE_SQL = re.compile(
    r"no such |no column named|syntax error|ambiguous|values (were|for)|incomplete input|unrecognized token|misuse of"
)
_CHECK_THE_DISK = "Check the disk and its free space, then run the command again."
_DENIED = (errno.EROFS, errno.EACCES, errno.EPERM)
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP)
_OWN_FOLDERS = (".config/agentwatch", ".local/state/agentwatch", ".cache/agentwatch")  # Under a machine's home.


class NotAFile(OSError):
    """What a flag names would never give an end to read to."""

    hint = "Name a file, or a pipe that a command writes to, as with <(COMMAND)."

    def __init__(self, what: str) -> None:
        super().__init__(errno.ENXIO, f"it is {what}")


def typed_path(typed: str) -> Path:
    """As a shell would have read it. A unit file, a variable and a URL leave the tilde in."""
    try:
        return Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111 (pathlib's raises for an unknown user)
    except FileNotFoundError as error:
        raise explain(error) from error


def pieces_of(path: Path, size: int) -> Iterator[bytes]:
    """A file or a pipe that the user named, in pieces of that size. Only the last is shorter, and none is empty."""
    facts = path.stat()
    if stat.S_ISSOCK(facts.st_mode):
        raise NotAFile("a socket")
    if (stat.S_ISCHR(facts.st_mode) or stat.S_ISBLK(facts.st_mode)) and not path.samefile(os.devnull):
        raise NotAFile("a device")
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as stream:
        start = _start_of_pipe(stream.fileno()) if stat.S_ISFIFO(facts.st_mode) else b""
        os.set_blocking(stream.fileno(), True)
        while piece := start + stream.read(size - len(start)):
            yield piece
            if len(piece) < size:
                return
            start = b""


def _start_of_pipe(descriptor: int) -> bytes:
    """What had to be read to learn that the pipe has a writer, or had one."""
    if select.select([descriptor], [], [], limits.PIPE_WAIT / SECOND)[0]:
        return b""
    try:
        start = os.read(descriptor, 1)
    except BlockingIOError:  # It has a writer, who takes its time.
        return b""
    if not start:
        raise NotAFile("a pipe that nobody writes to")
    return start


def make_private_folder(folder: Path) -> None:
    """Create the folder, and whichever of its parents are missing, with mode 0700."""
    try:
        if not folder.is_dir():
            make_private_folder(folder.parent)
            folder.mkdir(mode=0o700, exist_ok=True)
            sync(folder.parent)
    except OSError as error:
        if error.errno in _DENIED:
            error.filename = str(folder)  # By a parent's name, `explain` could not tell whose folder it is.
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield an empty file of mode 0600 that takes the place of `path`, durably, if the block succeeds.

    The draft has a fixed name, so that kills leave one at most. The caller holds a lock.
    """
    make_private_folder(path.parent)
    draft = path.with_name(path.name + ".new")
    try:
        draft.unlink(missing_ok=True)
        draft.touch(mode=0o600, exist_ok=False)
        yield draft
        sync(draft)
        draft.replace(path)
        sync(path.parent)
    except OSError as error:
        raise explain(error, path) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_private(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)


def write_new(path: Path, data: bytes) -> None:
    """A private file in a folder of the user's, which replaces nothing and follows no link."""
    try:
        path.touch(mode=0o600, exist_ok=False)
    except FileExistsError:
        raise NotEmpty(f"{path} exists.", "Remove it, or choose another name.") from None
    try:
        path.write_bytes(data)
        sync(path)
    except OSError as error:
        path.unlink()
        raise explain(error, path) from error


def written_at(path: Path) -> int:
    """To notice a change by. It is 0 for a file that is not there."""
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0


def read_state(path: Path) -> str:
    """The text of a small file of ours."""
    if path.stat().st_size > limits.STATE_BYTES:
        raise Malformed(f"it is past the limit of {limits.STATE_BYTES // limits.MIB} MiB")
    return decode(path.read_bytes())


def decode(data: bytes) -> str:
    """UTF-8, or UTF-16 after a byte order mark. The mark is dropped and line ends are kept."""
    return data.decode(encoding_of(data)).removeprefix("\ufeff")  # Unlike utf-8-sig, this reports true offsets.


def encoding_of(start: bytes) -> str:
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"


def explain(error: OSError, path: Path | None = None) -> AgentwatchError:
    where = path or error.filename or "a file"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFull(f"The disk is full: cannot write {where}.")
    if error.errno == errno.ENOENT and not (path or error.filename) and _is_current_folder_gone():
        return FileFailed("The current folder was deleted.", "Change to a folder that exists, or give a full path.")
    if error.errno in _DENIED and isinstance(name := path or error.filename, str | Path):
        return _denied(error, Path(name))
    hint = _CHECK_THE_DISK if error.errno == errno.EIO else None
    return FileFailed(f"Cannot use {where}: {error.strerror or error}.", hint)


def explain_sqlite(error: sqlite3.Error, path: Path, way_out: str) -> AgentwatchError | None:
    """None for an error that can only be a bug. Python 3.10 gives no error codes, only SQLite's words."""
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
    """The refusal that SQLite keeps to itself. Nothing is opened, since closing it would drop this process's locks."""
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
        "Or set AGENTWATCH_HOME to a writable folder outside any repository, for every command. That is an "
        f"unregistered machine until you copy {_OWN_FOLDERS[0]} and {_OWN_FOLDERS[1]} into it, or give an identity.",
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


def _is_current_folder_gone() -> bool:
    try:
        Path.cwd()
    except FileNotFoundError:
        return True
    return False


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno in _CANNOT_SYNC and path.is_dir():  # Some shares have no such thing. Their server keeps names.
            return
        error.filename = str(path)
        raise
    finally:
        os.close(descriptor)
