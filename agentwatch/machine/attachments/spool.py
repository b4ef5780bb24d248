"""The machine's own sealed copies of what it attaches, so that a queued send does not depend on the originals."""

import codecs
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from agentwatch import errors, files, limits
from agentwatch.deadlines import Deadline
from agentwatch.machine.state import keyfiles, lock
from agentwatch.machine.state.home import Home
from agentwatch.times import SECOND
from agentwatch.wire.attachments import (
    FOLDER_ENDING,
    SEALED_CHUNK_BYTES,
    Attachment,
    Sealer,
    file_name,
    new_id,
    sealed_size,
)
from agentwatch.wire.guards import SecretScanner

OnProgress = Callable[[str, int, int], None]  # What is being done, and how many bytes of how many.


class Piped(NamedTuple):
    """What comes on stdin, and the name that it gets."""

    name: str
    pieces: Iterator[bytes]


Source = Path | Piped


def seal(home: Home, sources: Sequence[Source], *, allow_secret: bool = False) -> tuple[Attachment, ...]:
    """Make a sealed copy of each file or folder. If one fails, none is kept."""
    if len(sources) > limits.ATTACHMENTS:
        raise errors.TooLarge(f"A mail has at most {limits.ATTACHMENTS} attachments.", "Attach a folder that has them.")
    if sum(_size(each) for each in sources if isinstance(each, Path)) > limits.ATTACHED_BYTES:
        raise _too_large()
    sealed: list[Attachment] = []
    try:
        for source in sources:
            room = limits.ATTACHED_BYTES - sum(each.size for each in sealed)
            sealed.append(_seal(home, source, room, allow_secret))
    except BaseException:
        discard(home, sealed)
        raise
    return tuple(sealed)


def duplicate(home: Home, attachments: Sequence[Attachment]) -> tuple[Attachment, ...]:
    """The same files under new ids, for another mail. An upload lives and ends with the one mail that names it."""
    twins = tuple(each._replace(id=new_id()) for each in attachments)
    try:
        for original, twin in zip(attachments, twins, strict=True):
            with files.replacing(home.spool / twin.id) as draft:
                shutil.copyfile(home.spool / original.id, draft)
    except BaseException:
        discard(home, twins)
        raise
    return twins


def discard(home: Home, attachments: Sequence[Attachment]) -> None:
    for attachment in attachments:
        with suppress(OSError):
            (home.spool / attachment.id).unlink()


@contextmanager
def copy_of(home: Home, id: str, size: int) -> Iterator[BinaryIO | None]:
    """Open the sealed copy of an attachment. None if it is gone, or not whole."""
    try:
        stream = (home.spool / id).open("rb")
    except FileNotFoundError:
        yield None
        return
    with stream:
        yield stream if os.fstat(stream.fileno()).st_size == sealed_size(size) else None


def chunk(stream: BinaryIO, number: int) -> bytes:
    stream.seek(number * SEALED_CHUNK_BYTES)
    return stream.read(SEALED_CHUNK_BYTES)


def claim(stream: BinaryIO, *, wait: bool) -> bool:
    """Lock a copy, so that two commands do not upload it at once. Closing the stream frees it."""
    deadline = Deadline(limits.LOCK_WAIT if wait else 0)
    while not (is_ours := lock.take(stream.fileno())) and not deadline.is_over:
        deadline.sleep(SECOND // 20)
    return is_ours


def _size(path: Path) -> int:
    try:
        facts = path.stat()
    except OSError as error:
        raise _unreadable(path, error) from error
    return 0 if stat.S_ISDIR(facts.st_mode) else facts.st_size


def _seal(home: Home, source: Source, room: int, allow_secret: bool) -> Attachment:
    keys = None if allow_secret else keyfiles.in_use(home)

    def guarded(what: str, pieces: Iterator[bytes]) -> Iterator[bytes]:
        return pieces if allow_secret else _without_secrets(SecretScanner(what, keys), pieces)

    def read(path: Path) -> Iterator[bytes]:
        if not allow_secret and path.resolve().parent == home.identity_key.parent.resolve():  # A mail may have asked.
            raise errors.SecretInText(f"Not sent: {path} holds a private key of agentwatch.")
        return guarded(str(path), _readable(path, files.pieces_of(path, limits.CHUNK_BYTES)))

    sealer, name, is_folder = Sealer(), _name(source.name), False
    if isinstance(source, Piped):
        whole = (chunk for chunk, _ in _chunks(source.pieces))  # A pipe may cut a byte order mark in two.
        pieces = guarded("stdin", _readable("stdin", whole))
    elif is_folder := source.is_dir():
        from agentwatch.machine.attachments import folders  # Most commands need no tarfile.

        name = file_name(_name(source.resolve().name if name == ".." else name or "folder") + FOLDER_ENDING)
        pieces = _readable(source, folders.packed(source, name.removesuffix(FOLDER_ENDING), read))
    else:
        pieces = read(source)
    with files.replacing(home.spool / sealer.id) as draft, draft.open("wb") as copy:
        for piece, is_last in _chunks(pieces):
            copy.write(sealer.seal(piece, is_last=is_last))
            if sealer.size > room:  # A pipe or a folder has no size beforehand, and a log may grow.
                raise _too_large()
    return sealer.attachment(name)._replace(is_folder=is_folder)


def _name(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _without_secrets(scanner: SecretScanner, pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Refuse any secret in a file. It is decoded as for --text-file, so both refuse the same bytes."""
    decoder = None
    for piece in pieces:
        decoder = decoder or codecs.getincrementaldecoder(files.encoding_of(piece))("replace")
        scanner.feed(decoder.decode(piece), is_last=False)
        yield piece
    scanner.feed("", is_last=True)


def _chunks(pieces: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """The same bytes in the sizes that `Sealer` takes, and whether each chunk is the last."""
    waiting, size = list[bytes](), 0
    for piece in pieces:
        while len(piece) > (room := limits.CHUNK_BYTES - size):
            yield b"".join([*waiting, piece[:room]] if room else waiting), False
            waiting, size, piece = [], 0, piece[room:]
        waiting.append(piece)
        size += len(piece)
    yield b"".join(waiting), True


def _readable(what: Path | str, pieces: Iterator[bytes]) -> Iterator[bytes]:
    try:
        yield from pieces
    except OSError as error:
        raise _unreadable(error.filename or what, error) from error


def _unreadable(path: Path | str, error: OSError) -> errors.BadAttachment:
    hint = error.hint if isinstance(error, files.NotAFile) else None
    return errors.BadAttachment(f"Cannot attach {path}: {error.strerror}.", hint)


def _too_large() -> errors.TooLarge:
    return errors.TooLarge(
        f"The attachments are larger than the limit of {limits.ATTACHED_BYTES // limits.MIB} MiB "
        f"({limits.ATTACHED_BYTES:,} bytes) for one mail.",
        "Compress them, or split them over several mails.",
    )
