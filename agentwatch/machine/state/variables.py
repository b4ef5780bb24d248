"""Secrets that a run is given in a variable, or in a file that a variable names."""

from collections.abc import Mapping
from typing import NamedTuple

from agentwatch import errors, files, limits

_MOST_BYTES = 64 * limits.KIB


class SecretVariable(NamedTuple):
    name: str
    error: type[errors.AgentwatchError]

    @property
    def file_name(self) -> str:
        return f"{self.name}_FILE"

    def is_set(self, environ: Mapping[str, str]) -> bool:
        """An empty variable counts as unset: that is how CI passes a missing secret."""
        return any(environ.get(name, "").strip() for name in (self.name, self.file_name))

    def read(self, environ: Mapping[str, str]) -> tuple[str, str] | None:
        """The secret's text, and words for where it is from."""
        secret, file = (environ.get(name, "").strip() for name in (self.name, self.file_name))
        if secret and file:
            raise self.error(f"Both {self.name} and {self.file_name} are set.", "Set one of them.")
        if file:
            return self._read_file(file), f"The file that {self.file_name} names"
        return (secret, self.name) if secret else None

    def _read_file(self, file: str) -> str:
        """No error quotes the file's name, since a user may have put the secret itself there."""
        try:
            return files.decode(next(files.pieces_of(files.typed_path(file), _MOST_BYTES), b""))
        except UnicodeDecodeError:
            return ""
        except OSError as error:
            hint = f"It takes a file's name. The secret itself goes into {self.name}."
            raise self.error(f"Cannot read the file that {self.file_name} names: {error.strerror}.", hint) from None


IDENTITY = SecretVariable("AGENTWATCH_IDENTITY", errors.BadIdentity)
TEAM_TOKEN = SecretVariable("AGENTWATCH_TEAM_TOKEN", errors.BadToken)
