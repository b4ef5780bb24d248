"""Files: written whole or not at all, read as editors save them, and named when they fail."""

import codecs
import errno
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentwatch import limits
from agentwatch.errors import AgentwatchError, Damaged, DiskFull, FileFailed, LockBusy, Malformed, NotEmpty

_FAULT_IN_THE_SQL = re.compile(
    r"no such |no column named|syntax error|ambiguous|values (were|for)|incomplete input|unrecognized token|misuse of"
)
_CHECK_THE_DISK = "Check the disk and its free space, then run the command again."


def typed_path(typed: str) -> Path:
    """As a shell would have read it. A unit file, a variable and a URL leave the tilde in."""
    return Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111 (pathlib's raises for an unknown user)


def make_private_folder(folder: Path) -> None:
    """Create the folder, and whichever of its parents are missing, with mode 0700."""
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(folder.parent)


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
    return FileFailed(f"Cannot use {path}: {words}.", _CHECK_THE_DISK if "I/O error" in words else None)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        os.close(descriptor)
