"""Fetch the wheels that a release serves into a folder, for `--wheels DIR`, and those of each earlier release."""

import sys
import tarfile
from pathlib import Path

from agentwatch.release import wheels

ROOT = Path(__file__).parents[1]

if __name__ == "__main__":
    for locked in (ROOT / "releases").glob("requirements*.txt"):
        wheels.gather(locked.read_text(), Path(sys.argv[1]))
    for fixture in (ROOT / "tests/compatibility/fixtures").glob("*.tar.xz"):
        with tarfile.open(fixture) as archive:
            for member in (each for each in archive if "/releases/requirements-" in each.name):
                wheels.gather(archive.extractfile(member).read().decode(), Path(sys.argv[1]))
