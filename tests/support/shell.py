"""Running the CLI with a home and an environment of its own."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from agentwatch.cli.main import run
from agentwatch.errors import BUG
from agentwatch.machine.state.home import Home
from agentwatch.times import system_clock

PROGRAM = str(Path(sys.executable).with_name("agentwatch"))
REPOSITORY = Path(__file__).parents[2]
MEMORY_CAP = 100_000_000
PATIENCE = 40  # Seconds. Only a failing test waits this long.


def need(program):
    return shutil.which(program) or pytest.skip(f"needs {program}")


def capped():
    """What to start a command under, for it to have no more than `MEMORY_CAP`."""
    return [need("prlimit"), f"--as={MEMORY_CAP}"]


def until(condition, patience=PATIENCE):
    """Wait until the condition gives a true value, and return that."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out.count("\n") == 1, self
        return json.loads(self.out)


def finish(process, stdin=None, patience=PATIENCE):
    out, err = process.communicate(stdin, timeout=patience)
    assert b"Traceback" not in (err or b""), err.decode()
    assert process.returncode != BUG or getattr(process, "may_crash", False), (out, err)
    return Result(process.returncode, (out or b"").decode(), (err or b"").decode())


class Shell:
    def __init__(self, home, **env):
        self.home = home
        self.env = {"HOME": str(home), **env}
        self.clock, self.connect, self.program = system_clock, None, PROGRAM
        self.children, self.may_crash = [], False

    def run(self, *words, stdin=b"", **env):
        """The whole CLI inside the test's process, which is ten times as quick. None unsets a variable."""
        with (
            tempfile.TemporaryFile("w+") as feed,
            tempfile.TemporaryFile("w+", newline="", encoding="utf-8") as out,
            tempfile.TemporaryFile("w+", newline="", encoding="utf-8") as err,
            self.environment(**env),
            mock.patch.multiple(sys, stdin=feed, stdout=out, stderr=err, argv=[PROGRAM]),
        ):
            os.pwrite(feed.fileno(), stdin, 0)
            status = run([str(word) for word in words], self.clock, self.connect)
            out.seek(0)
            err.seek(0)
            result = Result(status, out.read(), err.read())
        assert status != BUG or self.may_crash, Home(self.home).traceback.read_text()
        return result

    def environment(self, **env):
        """A block in which the test's process has this shell's variables."""
        return mock.patch.dict(os.environ, self._environment(env), clear=True)

    def start(self, *words, under=(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, **env):
        """The console script as a process of its own."""
        return self.launch([*under, self.program, *words], stdin, stdout, **env)

    def launch(self, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **env):
        streams = {"stdin": stdin, "stdout": stdout, "stderr": subprocess.PIPE}
        self.children.append(subprocess.Popen(command, env=self._environment(env), **streams))
        self.children[-1].may_crash = self.may_crash
        return self.children[-1]

    def spawn(self, *words, stdin=b"", **options):
        return finish(self.start(*words, **options), stdin)

    def imports(self, *words, **options):
        """The modules that a command loads."""
        result = self.spawn(*words, PYTHONPROFILEIMPORTTIME="1", **options)
        assert result.status == 0, result
        return set(re.findall(r"\| +([\w.]+)$", result.err, re.MULTILINE))

    def sh(self, line):
        """A printed command, in a bare shell that has no agent and no agentwatch on its PATH."""
        return finish(Shell(self.home).launch(["/bin/sh", "-c", line]))

    def ok(self, *words, **options):
        result = self.run(*words, **options)
        assert result.status == 0, result
        return result.out

    def json(self, *words, **options):
        return json.loads(self.ok("--json", *words, **options))

    def error(self, *words, status=1, **options):
        result = self.run("--json", *words, **options)
        assert result.status == status, result
        assert result.json["error"]["hint"]
        return result.json["error"]

    def close(self):
        for process in self.children:
            if process.poll() is None:
                process.kill()
                process.wait()

    def _environment(self, changes):
        return {name: value for name, value in (self.env | changes).items() if value is not None}
