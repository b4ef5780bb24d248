"""Fetch the wheels that a release serves into a folder, for `--wheels DIR`."""

import sys
from pathlib import Path

from agentwatch.release import wheels

if __name__ == "__main__":
    for locked in (Path(__file__).parents[1] / "releases").glob("requirements*.txt"):
        wheels.gather(locked.read_text(), Path(sys.argv[1]))
