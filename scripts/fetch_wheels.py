"""Fetch the wheels that a release serves into a folder, for `--wheels DIR`."""

import sys
from pathlib import Path

from agentwatch.release import wheels

if __name__ == "__main__":
    wheels.gather((Path(__file__).parents[1] / "releases/requirements.txt").read_text(), Path(sys.argv[1]))
