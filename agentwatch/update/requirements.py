"""A release's `requirements.txt`: hash-locked for pip and uv, with one comment line for each wheel that is served.

    # wheel: FILENAME LENGTH SHA256 PLATFORM...

The lines spare a machine the work of matching wheel tags, and so the need for pip. install-agentwatch.sh reads
them too.
"""

import os
import platform
import re
import sys
import sysconfig
from contextlib import suppress

from agentwatch.wire.release.downloads import Download

OLDEST_GLIBC = (2, 28)  # What the served wheels need.

_WHEEL = re.compile(r"^# wheel: ([\w.+-]+\.whl) (\d+) ([0-9a-f]{64}) (.+)$", re.MULTILINE)


def wheels(requirements: str) -> dict[str, list[Download]]:
    """The served wheels, by platform."""
    found: dict[str, list[Download]] = {}
    for name, length, sha256, platforms in _WHEEL.findall(requirements):
        for served in platforms.split():
            found.setdefault(served, []).append(Download(name, int(length), sha256))
    return found


def this_platform() -> str | None:
    """Such as `cpython-311-x86_64`. None unless this is Linux with a recent glibc and an ordinary Python."""
    with suppress(ValueError, OSError):
        glibc = tuple(map(int, re.findall(r"\d+", os.confstr("CS_GNU_LIBC_VERSION") or "")))
        if glibc >= OLDEST_GLIBC and sys.maxsize > 2**32 and not sysconfig.get_config_var("Py_GIL_DISABLED"):
            return f"{sys.implementation.cache_tag}-{platform.machine()}"
    return None
