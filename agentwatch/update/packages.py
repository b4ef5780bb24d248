"""Installing a build's dependencies. Whichever way they come, each must match the hash that the release signs."""

import os
import shutil
import sys
import tempfile
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path

from agentwatch.errors import UpdateFailed
from agentwatch.program import users_home
from agentwatch.times import SECOND
from agentwatch.update import programs

LIB = "lib"
WHEELS = "wheels"  # Kept, so that an update fetches only those that changed.
PIP = (sys.executable, "-I", "-m", "pip")  # Without -I, a pip.py in the current folder would run.

# The user's settings choose the index, but not where the packages go. install-agentwatch.sh has these too.
_ONLY_THE_TARGET = ("--no-user", "--prefix=", "--root=/")
OUTSIDE_A_VENV = {"PIP_REQUIRE_VIRTUALENV": "0", "PIP_REQUIRE_VENV": "0"}
_SYSTEM_CERTIFICATES = {"UV_SYSTEM_CERTS": "1", "UV_NATIVE_TLS": "1"}  # The second is the name in older uv.


def install(folder: Path, requirements: Path, wheels: Mapping[str, bytes], uv: str | None, time_limit: int) -> None:
    """Unzip the wheels, which the caller has verified. If there are none, install from the package index."""
    (folder / WHEELS).mkdir(parents=True)
    for name, data in wheels.items():
        (folder / WHEELS / name).write_bytes(data)
        with zipfile.ZipFile(folder / WHEELS / name) as wheel:  # They need nothing more, and many a Python has no pip.
            wheel.extractall(folder / LIB)
    if not wheels:
        _install_from_index(folder, requirements, uv, time_limit)


def _install_from_index(folder: Path, requirements: Path, uv: str | None, time_limit: int) -> None:
    flags: list[str | Path] = ["--quiet", "--no-deps", "--require-hashes", "--only-binary", ":all:"]
    flags += ["--target", folder / LIB, "--requirement", requirements]
    deadline = time.monotonic() + time_limit / SECOND

    uv_said = ""
    if uv:
        command = [uv, "pip", "install", "--python", sys.executable, "--no-cache", "--link-mode", "copy", *flags]
        try:
            _run(command, folder, deadline, "With uv")
            return
        except UpdateFailed as error:  # A uv that is broken or too old must not end all updates.
            uv_said = f"{error.message} "
            shutil.rmtree(folder / LIB, ignore_errors=True)
    failure = f"Its packages cannot be installed. {uv_said}With pip"
    _run([*PIP, "install", *_ONLY_THE_TARGET, *flags], folder, deadline, failure)


def find_uv(root: Path) -> str | None:
    """Find uv, also in ~/.local/bin: it installs itself there, and an agent's PATH seldom has that folder."""
    return shutil.which("uv") or shutil.which("uv", path=(users_home() or root) / ".local/bin")


def _run(command: list[str | Path], folder: Path, deadline: float, failure: str) -> None:
    time_limit = max(0, int((deadline - time.monotonic()) * SECOND))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:  # Nothing is written outside the home.
        environ = {**_SYSTEM_CERTIFICATES, **os.environ, **OUTSIDE_A_VENV, "TMPDIR": scratch}
        programs.output_of(command, environ, time_limit, failure)
