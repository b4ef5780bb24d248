"""A folder as one tar archive, and back.

The archive has names, contents and the executable bit, in sorted order, so one folder always gives the same bytes.
It is not compressed, so it cannot unpack to more than its size. `tarfile` only encodes and decodes single headers:
its own extraction follows links, and has no filters in some versions of Python 3.10 and 3.11.
"""

import os
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from agentwatch import errors, limits
from agentwatch.wire.attachments import file_name

_BLOCK = tarfile.BLOCKSIZE
_GIT = ".git"  # The secret guard cannot see into its history, and git runs what its config names.
_PACK_IT_YOURSELF = "Take it out, or pack the folder with tar -czf and attach that."


def packed(folder: Path, root: str, read: Callable[[Path], Iterable[bytes]]) -> Iterator[bytes]:
    """The archive, in pieces of any size. Its members are under `root`, and `read` gives a file's content."""
    for path, facts in _listed(folder):
        is_file = stat.S_ISREG(facts.st_mode)
        member = tarfile.TarInfo(_as_utf8("/".join((root, *path.relative_to(folder).parts))))
        member.type, member.size = (tarfile.REGTYPE, facts.st_size) if is_file else (tarfile.DIRTYPE, 0)
        member.mode = 0o644 if is_file and not facts.st_mode & stat.S_IXUSR else 0o755
        yield member.tobuf(tarfile.GNU_FORMAT, "utf-8")
        size = 0
        for piece in read(path) if is_file else ():
            size += len(piece)
            yield piece
        if size != member.size:
            raise errors.BadAttachment(f"{path} changed while it was read.", "Send it once nothing writes to it.")
        yield bytes(-size % _BLOCK)
    yield bytes(2 * _BLOCK)


def unpack(archive: BinaryIO, folder: Path) -> None:
    """Write the archive's members into an empty folder. Raise `Malformed` for any that `packed` would not make.

    No link is ever made, so a name with no `..` in it cannot lead outside.
    """
    made: set[tuple[str, ...]] = set()
    for count, member in enumerate(_members(archive)):
        if count > limits.FOLDER_ENTRIES:
            raise errors.Malformed(f"it has over {limits.FOLDER_ENTRIES:,} files and folders")
        parts = _safe_parts(member.name)
        if (parts[:-1] not in made) if made else (len(parts) > 1 or not member.isdir()):
            raise errors.Malformed(f"{_quoted(member.name)} is in none of its folders")
        path = folder.joinpath(*parts[1:])
        try:
            if member.isdir():
                path.mkdir(0o700, exist_ok=not made)
                made.add(parts)
            else:
                _write(archive, member, path)
        except FileExistsError:
            raise errors.Malformed(f"two of its files would have the name {_quoted(member.name)}") from None


def _listed(folder: Path) -> list[tuple[Path, os.stat_result]]:
    """The folder and all that is in it, each folder before its content."""
    found, unread = [(folder, folder.stat())], [folder]
    while unread:
        for path in sorted(unread.pop().iterdir(), key=os.fsencode):
            if path.name == _GIT:
                continue
            facts, inside = path.lstat(), path.relative_to(folder)
            if stat.S_ISDIR(facts.st_mode):
                unread.append(path)
            elif not stat.S_ISREG(facts.st_mode):
                what = "a symbolic link" if stat.S_ISLNK(facts.st_mode) else "a pipe, a socket or a device"
                raise errors.BadAttachment(f"Cannot attach {folder}: {inside} in it is {what}.", _PACK_IT_YOURSELF)
            if _is_too_deep(inside.parts):
                raise errors.BadAttachment(f"Cannot attach {folder}: the path {inside} is too long.", _PACK_IT_YOURSELF)
            if len(found) > limits.FOLDER_ENTRIES:
                raise errors.TooLarge(
                    f"{folder} has over {limits.FOLDER_ENTRIES:,} files and folders.",
                    "Attach a part of it, or pack it with tar -czf and attach that.",
                )
            found.append((path, facts))
    return found


def _members(archive: BinaryIO) -> Iterator[tarfile.TarInfo]:
    """Each is yielded with the stream at its content, which the caller reads."""
    while any(block := _exactly(archive, _BLOCK)):
        member = _header(block)
        if member.type == tarfile.GNUTYPE_LONGNAME and member.size <= limits.CHUNK_BYTES:
            name = _exactly(archive, member.size + -member.size % _BLOCK).partition(b"\0")[0]
            member = _header(_exactly(archive, _BLOCK))
            member.name = name.decode(errors="replace")
        if member.type != tarfile.REGTYPE and not (member.isdir() and member.size == 0):
            raise errors.Malformed(f"{_quoted(member.name)} is neither a plain file nor a folder")
        yield member
        _exactly(archive, -member.size % _BLOCK)


def _header(block: bytes) -> tarfile.TarInfo:
    try:
        member = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
    except tarfile.HeaderError:
        raise errors.Malformed("it is not a tar archive") from None
    if member.size < 0:
        raise errors.Malformed("a file in it has a negative size")
    return member


def _safe_parts(name: str) -> tuple[str, ...]:
    """As for a single file's name, except that a leading dot stays."""
    given = name.removesuffix("/").split("/")
    parts = [file_name("_" + part.replace("\\", "_"))[1:] for part in given]
    if {"", ".", ".."} & set(parts):
        raise errors.Malformed(f"the name {_quoted(name)} does not stay inside the folder")
    if _is_too_deep(parts[1:]):
        raise errors.Malformed(f"the path {_quoted(name)} is too long")
    return tuple(os.fsdecode(("_git" if _is_git(part) else part).encode()) for part in parts)


def _is_git(name: str) -> bool:
    """Some file systems ignore case and joiners."""
    return name.replace("\u200c", "").replace("\u200d", "").lower() == _GIT


def _is_too_deep(parts: Iterable[str]) -> bool:
    path = "/".join(parts).encode(errors="replace")
    return len(path) > limits.FOLDER_PATH_BYTES


def _write(archive: BinaryIO, member: tarfile.TarInfo, path: Path) -> None:
    mode = 0o700 if member.mode & stat.S_IXUSR else 0o600
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
        while left := member.size - stream.tell():
            stream.write(_exactly(archive, min(left, limits.CHUNK_BYTES)))


def _exactly(archive: BinaryIO, size: int) -> bytes:
    if len(data := archive.read(size)) < size:
        raise errors.Malformed("it is cut short")
    return data


def _as_utf8(name: str) -> str:
    """The name's own bytes, whatever the locale."""
    return name.encode(errors="surrogateescape").decode(errors="surrogateescape")


def _quoted(name: str) -> str:
    return repr(name[:100])
