"""The machine's own sealed copies of what it attaches, so that a queued send does not depend on the originals."""

import codecs
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from agentwatch import errors, files, limits
from agentwatch.deadlines import Deadline
from agentwatch.machine.state import keyfiles, lock
from agentwatch.machine.state.home import Home
from agentwatch.times import SECOND
from agentwatch.wire.attachments import SEALED_CHUNK_BYTES, Attachment, Sealer, sealed_size
from agentwatch.wire.guards import SecretScanner

OnProgress = Callable[[str, int, int], None]  # What is being done, and how many bytes of how many.


def seal(home: Home, paths: Sequence[Path], *, allow_secret: bool = False) -> tuple[Attachment, ...]:
    """Make a sealed copy of each file. If one fails, none is kept."""
    if len(paths) > limits.ATTACHMENTS:
        raise errors.TooLarge(f"A mail has at most {limits.ATTACHMENTS} attachments.", "Pack them into one archive.")
    if sum(map(_size, paths)) > limits.ATTACHED_BYTES:
        raise _too_large()
    sealed: list[Attachment] = []
    try:
        for path in paths:
            room = limits.ATTACHED_BYTES - sum(each.size for each in sealed)
            sealed.append(_seal(home, path, room, allow_secret))
    except BaseException:
        discard(home, sealed)
        raise
    return tuple(sealed)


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
    if stat.S_ISDIR(facts.st_mode):
        raise errors.BadAttachment(f"{path} is a folder.", "Pack it first, for example with tar -czf.")
    return facts.st_size


def _seal(home: Home, path: Path, room: int, allow_secret: bool) -> Attachment:
    sealer, pieces = Sealer(), _pieces(path) if allow_secret else _guarded_pieces(home, path)
    with files.replacing(home.spool / sealer.id) as draft, draft.open("wb") as copy:
        for piece, is_last in pieces:
            copy.write(sealer.seal(piece, is_last=is_last))
            if sealer.size > room:  # A pipe has no size beforehand, and a log may grow.
                raise _too_large()
    return sealer.attachment(os.fsencode(path.name).decode(errors="replace"))


def _guarded_pieces(home: Home, path: Path) -> Iterator[tuple[bytes, bool]]:
    """Read a file and refuse any secret in it. It is decoded as for --text-file, so both refuse the same bytes."""
    if path.resolve().parent == home.identity_key.parent.resolve():  # A mail may have asked for it.
        raise errors.SecretInText(f"Not sent: {path} holds a private key of agentwatch.")
    scanner, decoder = SecretScanner(str(path), keyfiles.in_use(home)), None
    for piece, is_last in _pieces(path):
        decoder = decoder or codecs.getincrementaldecoder(files.encoding_of(piece))("replace")
        scanner.feed(decoder.decode(piece), is_last=is_last)
        yield piece, is_last


def _pieces(path: Path) -> Iterator[tuple[bytes, bool]]:
    try:
        pieces = files.pieces_of(path, limits.CHUNK_BYTES)
        piece = next(pieces, b"")
        for following in pieces:
            yield piece, False
            piece = following
        yield piece, True
    except OSError as error:
        raise _unreadable(path, error) from error


def _unreadable(path: Path, error: OSError) -> errors.BadAttachment:
    hint = error.hint if isinstance(error, files.NotAFile) else None
    return errors.BadAttachment(f"Cannot attach {path}: {error.strerror}.", hint)


def _too_large() -> errors.TooLarge:
    return errors.TooLarge(
        f"The attachments are larger than the limit of {limits.ATTACHED_BYTES // limits.MIB} MiB "
        f"({limits.ATTACHED_BYTES:,} bytes) for one mail.",
        "Compress them, or split them over several mails.",
    )
