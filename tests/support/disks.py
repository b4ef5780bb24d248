"""A file system that is quick, and a real one that is small enough to fill."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.shell import need

_SHARED_MEMORY, _ROOM = "/dev/shm", 2 << 30


def in_memory():
    """A folder there, or None. In a container it is often too small, or may hold no programs."""
    if not os.access(_SHARED_MEMORY, os.W_OK):
        return None
    found = os.statvfs(_SHARED_MEMORY)
    return _SHARED_MEMORY if found.f_bavail * found.f_frsize >= _ROOM and not found.f_flag & os.ST_NOEXEC else None


class SmallDisk:
    """It is mounted in a namespace of its own. `enter` goes before a command that is to see it at `folder`."""

    def __init__(self, folder, pid):
        self.folder, self.outside = folder, Path(f"/proc/{pid}/root{folder}")
        self.enter = [need("nsenter"), f"--target={pid}", "--user", "--mount", "--preserve-credentials"]

    def fill(self):
        with suppress(OSError), (self.outside / "filler").open("ab", buffering=0) as filler:
            while filler.write(bytes(65536)):
                pass

    def free(self):
        (self.outside / "filler").unlink()


@contextmanager
def small_disk(folder):
    """Inside, it takes the place of that folder, with a copy of its files."""
    namespace = [need("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*namespace, "true"]).returncode:
        pytest.skip("needs unshare to be allowed")
    script = 'cd "$1" && mount -t tmpfs -o size=8m,mode=700 small "$1" && cp -a . "$1" && echo ready && read -r _'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*namespace, "sh", "-c", script, "sh", folder], **pipes) as keeper:
        assert keeper.stdout.readline() == b"ready\n"
        yield SmallDisk(folder, keeper.pid)
