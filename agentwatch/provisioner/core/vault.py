"""Secrets at rest. The key is a file outside the database, so a leaked dump rings no doorbell and opens no mail."""

from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken
from sqlalchemy import Connection, select

from agentwatch import files
from agentwatch.errors import Damaged
from agentwatch.provisioner.storage.tables import alert_hooks, assistant_keys, doorbells

WAY_OUT = (
    "Copy the file from another host or a backup. "
    "If it is lost, move it away, remove every doorbell and the alert webhook, reset the assistant connector, "
    "and set them up again."
)


class Vault:
    def __init__(self, key_file: Path) -> None:
        self._path = key_file

    def lock(self, db: Connection, secret: str) -> str:
        """Encrypt a secret. `db` is a writing transaction, so that hosts which share it cannot use different keys."""
        if stored := _any_secret(db):
            self.unlock(stored)
        elif not self._path.exists():
            files.write_private(self._path, Fernet.generate_key() + b"\n")
        return self._fernet().encrypt(secret.encode()).decode()

    def unlock(self, locked: str) -> str:
        try:
            return self._fernet().decrypt(locked).decode()
        except InvalidToken as error:
            raise Damaged(f"{self._path} is not the key of the stored secrets.", WAY_OUT) from error

    def opens(self, locked: str) -> bool:
        try:
            self.unlock(locked)
        except Damaged:
            return False
        return True

    def fits(self, db: Connection) -> bool:
        stored = _any_secret(db)
        return stored is None or self.opens(stored)

    def _fernet(self) -> Fernet:
        try:
            return Fernet(files.decode(self._path.read_bytes()).strip())
        except PermissionError as error:
            raise Damaged(f"This user may not read {self._path}.", "Give the file to the service's user.") from error
        except (OSError, ValueError) as error:
            raise Damaged(f"{self._path} is missing or is not a key.", WAY_OUT) from error


def _any_secret(db: Connection) -> str | None:
    stored = (db.scalar(select(table.c.secret).limit(1)) for table in (doorbells, alert_hooks, assistant_keys))
    return next(filter(None, stored), None)
