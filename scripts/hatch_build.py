"""Give a package that pip builds the version that `release publish` gives the same files."""

import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))
sys.dont_write_bytecode = True  # Or the checkout could count as changed.

from agentwatch.release import source  # noqa: E402 (it needs none of the dependencies, which a build does not have)

VERSION, FILES = source.stamped(ROOT)


class Stamp(BuildHookInterface):
    def initialize(self, version, build_data):
        self._folder = tempfile.TemporaryDirectory()
        if version != "editable":  # That runs whatever the checkout has at the time.
            (file := Path(self._folder.name, "version.py")).write_bytes(FILES["version.py"])
            build_data["force_include"][str(file)] = "agentwatch/version.py"

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()
