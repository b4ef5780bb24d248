"""A file that reserves disk space, so that `mail prune` has room for its journal on a full disk."""

import secrets
import shutil
from contextlib import suppress

from agentwatch import files, limits
from agentwatch.errors import DiskFull, FileFailed
from agentwatch.machine.machine import Machine


def keep(machine: Machine) -> None:
    """Create the file if that leaves room for mail. Its bytes are random, so that no file system compresses them."""
    path = machine.home.reserve
    if machine.is_diskless or path.exists() or shutil.disk_usage(path.parent).free < 4 * limits.RESERVE_BYTES:
        return
    with suppress(DiskFull, FileFailed):
        files.write_private(path, secrets.token_bytes(limits.RESERVE_BYTES))


def spend(machine: Machine) -> None:
    machine.home.reserve.unlink(missing_ok=True)
