"""One part's folder and processes. Every program gets a home in that folder, and addresses on loopback only."""

import socket
import subprocess
import sys
import time
from functools import cached_property
from pathlib import Path

import certifi
import trustme

from tests.support.shell import PATIENCE, until


class Stage:
    def __init__(self, folder, ending):
        self.folder, self.ending = folder, ending
        authority = trustme.CA()
        self.certificate, self.bundle = folder / "server.pem", folder / "bundle.pem"
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.certificate)
        self.authority = folder / "authority.pem"
        authority.cert_pem.write_to_path(self.authority)
        # The whole public bundle, since loading that is a good part of a real command's time.
        self.bundle.write_bytes(Path(certifi.where()).read_bytes() + authority.cert_pem.bytes())

    @cached_property
    def python(self):
        """With nothing installed, so that no package slows its start."""
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.folder / "bare"], check=True)
        return self.folder / "bare/bin/python"

    def user(self, name, **variables):
        (home := self.folder / name).mkdir()
        path = f"{Path(sys.executable).resolve().parent}:/usr/bin:/bin"
        return User(self, {"HOME": str(home), "PATH": path, "SSL_CERT_FILE": str(self.bundle), **variables})


class User:
    def __init__(self, stage, env):
        self.stage, self.env, self.home = stage, env, Path(env["HOME"])

    def start(self, *command, **streams):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        return subprocess.Popen(list(map(str, command)), env=self.env, cwd=self.home, text=True, **streams)

    def run(self, *command, stdin=""):
        return finish(self.start(*command), stdin)

    def time(self, *command, stdin="", prints=""):
        started = time.perf_counter()
        output = self.run(*command, stdin=stdin)
        took = time.perf_counter() - started
        assert prints in output, output
        return took

    def serve(self, port, *command):
        with (self.home / "log").open("a") as log:
            process = self.start(*command, stdout=log, stderr=log)
        self.stage.ending.callback(process.wait, PATIENCE)
        self.stage.ending.callback(process.terminate)
        until(lambda: process.poll() is not None or _is_open(port))
        assert process.poll() is None, (self.home / "log").read_text()
        return process


def finish(process, stdin=""):
    output, errors = process.communicate(stdin)  # With a time limit, Python would poll for the exit.
    assert process.returncode == 0, (process.args, output, errors)
    return output


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def _is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
