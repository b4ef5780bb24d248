"""Watching a process's system calls, and making one of them fail."""

import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.shell import PATIENCE, need

WRITES = ("write", "writev", "pwrite64", "ftruncate")
SYNCS = ("fsync", "fdatasync")
RENAMES = ("rename", "renameat", "renameat2")
UNLINKS = ("unlink", "unlinkat")  # Removing its journal is how SQLite commits.
MKDIRS = ("mkdir", "mkdirat")
SENDS = ("sendto", "sendmsg")

# With "?", a call may be one that this architecture lacks.
_TRACED = ",".join(f"?{name}" for name in (*WRITES, *SYNCS, *RENAMES, *UNLINKS, *MKDIRS, *SENDS, "openat"))
_LINE = re.compile(r"(?:\d+ +)?(\w+)\((.*)\) += (.*)")


class Call(NamedTuple):
    name: str
    arguments: str
    result: str

    @property
    def file(self):
        """What its first argument is open on."""
        return _unescaped(re.match(r"\d+<(.*?)>", self.arguments)[1])

    @property
    def paths(self):
        return [_unescaped(path) for path in re.findall(r'"(.*?)"', self.arguments)]


@contextmanager
def tracing(pid, *options):
    """Yield a list, which has the process's calls once the block is over, in the order in which they returned."""
    with tempfile.NamedTemporaryFile("r") as log:
        command = [need("strace"), "-y", f"--trace={_TRACED}", "--status=!detached", "--signal=none", *options]
        command.append("--quiet=exit")
        with subprocess.Popen([*command, "-o", log.name, "-p", str(pid)], stderr=subprocess.PIPE) as tracer:
            try:
                assert b"attached" in (line := tracer.stderr.readline()), line
                yield (calls := [])
            finally:
                tracer.terminate()
                tracer.wait(PATIENCE)
        calls += (Call(*match.groups()) for line in _whole(log) if (match := _LINE.match(line)))


def _whole(lines):
    """strace breaks a call's line in two if it has news of another thread meanwhile."""
    begun = {}
    for line in lines:
        thread = line.partition(" ")[0]
        if line.endswith(" <unfinished ...>\n"):
            begun[thread] = line.removesuffix(" <unfinished ...>\n")
        elif resumed := re.match(r"\d+ +<\.\.\. \w+ resumed>(.*)", line):
            yield begun.pop(thread, "") + resumed[1]
        else:
            yield line


def unsynced(calls, folder):
    """The files and folders under `folder` that a power cut after these calls could set back."""
    dirty = set()
    for call in calls:
        if call.result.startswith("-1"):
            continue
        if call.name in WRITES:
            dirty.add(call.file)
        elif call.name in SYNCS:
            dirty.discard(call.file)
        elif call.name in RENAMES:
            old, new = call.paths
            dirty = {new if path == old else path for path in dirty} | {new.parent}
        elif call.name in (*UNLINKS, *MKDIRS) or "O_EXCL" in call.arguments[-40:]:
            dirty = dirty - {call.paths[0]} | {call.paths[0].parent}
    return {path for path in dirty if path.is_relative_to(folder)}


def _unescaped(text):
    return Path(text.encode().decode("unicode_escape").encode("latin-1").decode())
