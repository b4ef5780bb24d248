"""Where a provisioner keeps things."""

import os
from pathlib import Path
from typing import NamedTuple

import platformdirs


class Places(NamedTuple):
    folder: Path
    database: str  # A URL.
    releases: Path


def places(data: Path | None, database_url: str | None) -> Places:
    # The default is not "agentwatch": on Linux that is where the CLI is installed, and updates replace it.
    chosen = (
        data or os.environ.get("AGENTWATCH_PROVISIONER_DATA") or platformdirs.user_data_dir("agentwatch-provisioner")
    )
    folder = Path(chosen).absolute()
    return Places(folder, database_url or f"sqlite:///{folder / 'provisioner.sqlite3'}", folder / "releases")
