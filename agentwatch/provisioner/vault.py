"""Secrets at rest. The key is a file outside the database, so a leaked dump rings no doorbell."""

from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken

from agentwatch import files
from agentwatch.errors import Damaged

_WAY_OUT = "Copy the file from another host or a backup, or move it away and set each doorbell again."


class Vault:
    def __init__(self, key_file: Path) -> None:
        self._path = key_file

    def lock(self, secret: str) -> str:
        """Call inside a writing transaction, which keeps two first uses from making two keys."""
        if not self._path.exists():
            files.write_private(self._path, Fernet.generate_key() + b"\n")
        return self._fernet().encrypt(secret.encode()).decode()

    def unlock(self, locked: str) -> str:
        try:
            return self._fernet().decrypt(locked).decode()
        except InvalidToken as error:
            raise Damaged(f"{self._path} is not the key of a stored secret.", _WAY_OUT) from error

    def opens(self, locked: str) -> bool:
        try:
            self.unlock(locked)
        except Damaged:
            return False
        return True

    def _fernet(self) -> Fernet:
        try:
            return Fernet(files.decode(self._path.read_bytes()).strip())
        except (OSError, ValueError) as error:
            raise Damaged(f"{self._path} is missing or is not a key.", _WAY_OUT) from error
