"""Commands as real processes that cost little to start: each is forked from one that has done the imports."""

import ctypes
import gc
import multiprocessing
import os
import runpy
import sys
import tempfile
import threading
from multiprocessing import connection
from pathlib import Path

from agentwatch.cli.main import run
from agentwatch.errors import BUG
from tests.support.shell import PATIENCE, PROGRAM, Result

_HANDLERS = (
    *("provisioner.serve", "gateway.serve", "mail.send", "mail.read", "mail.inbox", "mail.wait"),
    *("links.link", "setup.register", "setup.update", "core.roles"),
)
_LIBRARIES = ("httpx", "httpcore", "encodings.idna", "sqlalchemy.dialects.sqlite", "sqlalchemy.dialects.postgresql")
_SET_PTRACER, _ANY_PTRACER = 0x59616D61, ctypes.c_ulong(-1)

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        *(__name__, "tests.support.shifted", "agentwatch.connector.site", "agentwatch.provisioner.storage.postgres"),
        *(f"agentwatch.cli.{name}" for name in _HANDLERS),
        *_LIBRARIES,
        "tests.support.rehearsal",
    ]
)
_REAPING = threading.Lock()  # A start collects the status of each fork that has ended, which only one thread may do.


def start(target, *arguments):
    with _REAPING:
        (process := FORKS.Process(target=target, args=arguments)).start()
    return process


class Fork:
    """The command begins at `finish`, so that a tracer can attach first.

    `bootstrap` is that of an installed build to run as. The code is still the checkout's.
    """

    def __init__(self, shell, *words, bootstrap=None, **env):
        self._folder = tempfile.TemporaryDirectory()
        self._outputs = [Path(self._folder.name, name) for name in ("out", "err")]
        waiting, self._gate = FORKS.Pipe()
        with waiting:
            self._process = start(_main, bootstrap, [*map(str, words)], shell.env | env, self._outputs, waiting)
        self._gate.recv()
        self.pid = self._process.pid

    def finish(self):
        self._gate.close()
        if not connection.wait([self._process.sentinel], 3 * PATIENCE):
            self._process.kill()
        with self._folder, _REAPING:
            result = Result(self._process.exitcode, *(path.read_text("utf-8") for path in self._outputs))
        assert "Traceback" not in result.err, result.err
        assert result.status != BUG, result
        return result


def settle_in(env):
    """What a new fork does first."""
    gc.freeze()  # Or the first collection would copy every page that the fork shares.
    gc.set_threshold(100_000)  # Collections would take a good part of the tests' time.
    os.environ.clear()
    os.environ.update(env)
    if sys.platform == "linux":  # Some systems let only a parent trace a process.
        ctypes.CDLL(None).prctl(_SET_PTRACER, _ANY_PTRACER, 0, 0, 0)


def _main(bootstrap, words, env, outputs, gate):
    settle_in(env)
    sys.argv, sys.dont_write_bytecode = [PROGRAM, *words], True
    for descriptor, path in enumerate(outputs, start=1):
        with path.open("w") as file:
            os.dup2(file.fileno(), descriptor)
    gate.send("ready")
    gate.poll(None)
    if bootstrap:
        runpy.run_path(str(bootstrap))  # It exits.
    sys.exit(run(words))
