"""One settings file of a host. Its data is changed in memory, and its text is then edited only where that differs."""

import codecs
import os
from pathlib import Path
from typing import Any, TypeVar

from agentwatch import files
from agentwatch.errors import Damaged, FileFailed
from agentwatch.setup.formats.changes import rewritten
from agentwatch.setup.formats.jsonc import Jsonc
from agentwatch.setup.formats.toml import Toml

T = TypeVar("T")

_SAYS_NOTHING = ("", "{}", '{"version":1}')  # Without its white space.


class SettingsFile:
    def __init__(self, path: Path) -> None:
        self.path, self._kind = path, Toml if path.suffix == ".toml" else Jsonc
        try:
            self._stored = stored = self._read()
            self._text = "\ufeff" * stored.startswith(codecs.BOM_UTF8) + files.decode(stored)
            self._document = self._kind(self._text)
            self.data: dict[str, Any] = self._document.data
        except UnicodeDecodeError:
            raise self._unusable("it is not UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise self._unusable(str(error)) from None
        if not isinstance(self.data, dict):
            raise self._unusable("it is not an object")

    def get(self, *keys: str) -> Any:
        """The value under those keys, or None."""
        value: Any = self.data
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def ensure(self, keys: tuple[str, ...], empty: T) -> T:
        """The object or the list under those keys, which is added if it is missing."""
        parent = self.ensure(keys[:-1], dict[str, Any]()) if keys[1:] else self.data
        value = parent.setdefault(keys[-1], empty)
        if not isinstance(value, type(empty)):
            raise self._unusable(f"{'.'.join(keys)} is not {'a list' if empty == [] else 'an object'}")
        return value

    def delete(self, *keys: str) -> None:
        if isinstance(parent := self.get(*keys[:-1]), dict) and keys[-1] in parent:
            del parent[keys[-1]]
            self.delete_if_empty(*keys[:-1])

    def delete_if_empty(self, *keys: str) -> None:
        """An empty list or object goes too, unless the user has a comment in it."""
        if keys and not self.get(*keys) and not self._document.has_comments(keys):
            self.delete(*keys)

    def new_text(self) -> str | None:
        """The text that holds the data, or None if the file does already."""
        try:
            text = rewritten(self._kind, self._text, self.data)
        except ValueError as error:
            raise self._unusable(str(error)) from None
        if text == self._text:
            return None
        return "" if "".join(text.split()) in _SAYS_NOTHING and not self.path.is_symlink() else text

    def require_writable(self) -> None:
        real = self.path.resolve()
        if not all(os.access(each, os.W_OK) for each in (real, real.parent) if each.exists()):
            raise FileFailed(f"{real} is read-only.", "It was left alone. Make it writable, and try again.")
        if self._read() != self._stored:  # A running host writes some itself, and a large one takes seconds to edit.
            raise FileFailed(f"Another program has just changed {self.path}.", "It was left alone. Try again.")

    def _read(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""

    def _unusable(self, cause: str) -> Damaged:
        return Damaged(f"{self.path} cannot be used: {cause}.", "It was left alone. Mend it, and try again.")
