"""A file that only takes up room. Deleting mail needs a journal, which a full disk has no room for without it."""

import secrets
import shutil
from contextlib import suppress

from agentwatch import files, limits
from agentwatch.errors import DiskFull, FileFailed
from agentwatch.machine.machine import Machine


def keep(machine: Machine) -> None:
    """It is made only where that leaves room for mail. Its bytes are random, so that no file system packs them."""
    path = machine.home.reserve
    if machine.is_diskless or path.exists() or shutil.disk_usage(path.parent).free < 4 * limits.RESERVE_BYTES:
        return
    with suppress(DiskFull, FileFailed):
        files.write_private(path, secrets.token_bytes(limits.RESERVE_BYTES))


def spend(machine: Machine) -> None:
    machine.home.reserve.unlink(missing_ok=True)
