"""Unpacking a tarball. It is signed, but a mistake in signing must not be able to write outside the build."""

import io
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from agentwatch import limits
from agentwatch.errors import UpdateFailed


def unpack(tarball: bytes, folder: Path) -> None:
    """Unpack plain files and folders only, without their modes, owners and times."""
    room = limits.TARBALL_BYTES
    try:
        with tarfile.open(fileobj=io.BytesIO(tarball), mode="r:gz") as archive:
            for count, member in enumerate(archive, start=1):
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts:
                    raise UpdateFailed(f"The tarball has a path outside itself: {member.name[:80]}.")
                if not (member.isreg() or member.isdir()):
                    raise UpdateFailed(f"The tarball has a link or a device: {member.name[:80]}.")
                room -= member.size
                if room < 0 or count > limits.TARBALL_FILES:
                    raise UpdateFailed("The tarball unpacks to more than the limit.")
                if content := archive.extractfile(member):
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / name).write_bytes(content.read())
    except (tarfile.TarError, zlib.error, EOFError, ValueError) as error:
        raise UpdateFailed("The tarball cannot be read.") from error
