"""Where a provisioner keeps things."""

import os
from pathlib import Path
from typing import NamedTuple

import platformdirs


class Places(NamedTuple):
    folder: Path
    database: str  # A URL, which may hold a password.
    releases: Path
    vault_key: Path
    is_database_named: bool  # By the operator. Otherwise it is the default one.


def places(data: Path | None, database_url: str | None) -> Places:
    # The default is not "agentwatch": on Linux that is where the CLI is installed, and updates replace it.
    chosen = (
        data or os.environ.get("AGENTWATCH_PROVISIONER_DATA") or platformdirs.user_data_dir("agentwatch-provisioner")
    )
    folder = Path(chosen).absolute()
    url = database_url or os.environ.get("AGENTWATCH_PROVISIONER_DATABASE", "").strip()
    default = f"sqlite:///{folder / 'provisioner.sqlite3'}"
    return Places(folder, url or default, folder / "releases", folder / "vault.key", is_database_named=bool(url))
