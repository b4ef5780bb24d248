"""The data folder: the database, unless it is elsewhere, and the vault's key."""

import os
from pathlib import Path
from typing import NamedTuple

import platformdirs

from agentwatch.provisioner.database import Database
from agentwatch.provisioner.vault import Vault


class Folder(NamedTuple):
    path: Path
    database: Database
    vault: Vault


def open_folder(data: str | None, database_url: str | None) -> Folder:
    # The default is not "agentwatch": on Linux that is where the CLI is installed, and updates replace it.
    chosen = (
        data or os.environ.get("AGENTWATCH_PROVISIONER_DATA") or platformdirs.user_data_dir("agentwatch-provisioner")
    )
    path = Path(chosen).expanduser().absolute()
    return Folder(path, Database(database_url or f"sqlite:///{path / 'provisioner.sqlite3'}"), Vault(path))
