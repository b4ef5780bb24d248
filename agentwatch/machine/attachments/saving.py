"""Saving an attachment. It gets its name only once it is verified, stays inside the folder, and overwrites nothing."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from agentwatch import errors, file_errors, limits
from agentwatch.machine.attachments import spool
from agentwatch.machine.attachments.spool import OnProgress
from agentwatch.machine.net.client import Client
from agentwatch.machine.state.home import Home
from agentwatch.wire.attachments import Attachment, chunk_count, opened

_ENDING = re.compile(r"(?:\.tar)?\.(?:[a-z][a-z0-9]*|7z|3gp)$|$", re.IGNORECASE)  # Not the end of a version number.


class Saved(NamedTuple):
    path: Path
    was_there: bool


def save(home: Home, client: Client, attachment: Attachment, folder: Path, on_progress: OnProgress) -> Saved:
    for path in _names(folder, attachment.name):
        if _is_the_same(path, attachment):
            return Saved(path, was_there=True)
        if not os.path.lexists(path):
            break
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(prefix=".agentwatch-", dir=folder)
        try:
            with os.fdopen(descriptor, "wb") as stream:
                for chunk in opened(attachment, _chunks(home, client, attachment)):
                    stream.write(chunk)
                    on_progress("downloading", stream.tell(), attachment.size)
                stream.flush()
                os.fsync(descriptor)
            return Saved(Path(draft).replace(_reserved(folder, attachment.name)), was_there=False)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise file_errors.explain(error, folder) from error
    except errors.Malformed as error:
        hint = "Nothing of it was saved. Ask its sender to send it again."
        raise errors.AttachmentFailed(
            f"The attachment {attachment.name!r} is damaged: {error.message}.", hint
        ) from error


def _chunks(home: Home, client: Client, attachment: Attachment) -> Iterator[bytes]:
    with spool.copy_of(home, attachment.id, attachment.size) as copy:
        for number in range(chunk_count(attachment.size)):
            chunk = spool.chunk(copy, number) if copy else client.download(attachment.owner, attachment.id, number)
            if chunk is None:
                raise errors.AttachmentFailed(f"The provisioner does not hold the attachment {attachment.name!r}.")
            yield chunk


def _names(folder: Path, name: str) -> Iterator[Path]:
    """The names to try in turn: tool-1.4.tar.gz, tool-1.4-2.tar.gz, and so on."""
    name = os.fsdecode(name.encode())  # In UTF-8, whatever the locale.
    yield folder / name
    for number in count(2):
        yield folder / _ENDING.sub(rf"-{number}\g<0>", name, count=1)


def _reserved(folder: Path, name: str) -> Path:
    """Create an empty file under a free name, to be replaced later. This follows no symbolic link."""
    names = _names(folder, name)
    while True:
        with suppress(FileExistsError):
            (path := next(names)).touch(0o600, exist_ok=False)
            return path


def _is_the_same(path: Path, attachment: Attachment) -> bool:
    try:
        if path.is_symlink() or not path.is_file() or path.stat().st_size != attachment.size:
            return False
        digest = hashlib.sha256()
        with path.open("rb") as stream:
            while chunk := stream.read(limits.CHUNK_BYTES):
                digest.update(chunk)
    except OSError:
        return False
    return digest.hexdigest() == attachment.sha256
