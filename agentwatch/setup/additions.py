"""Settings that we add to a host's file, and the record by which they are taken out again.

A hook shows whose it is. `network_access = true` does not: the user may have set it, and then it has to stay.
"""

import copy
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agentwatch import statefile
from agentwatch.setup.settings_file import SettingsFile
from agentwatch.wire.fields import UNICODE, Fields


class Addition(NamedTuple):
    keys: tuple[str, ...]
    value: Any
    is_item: bool = False  # One more in a list.
    replaced: bool | None = None

    def is_in(self, file: SettingsFile) -> bool:
        present = file.get(*self.keys)
        return isinstance(present, list) and self.value in present if self.is_item else bool(present == self.value)

    def is_ruled_out(self, file: SettingsFile) -> bool:
        """Whether the user has set it to something else than a switch, such as "deny"."""
        present = file.get(*self.keys)
        return not (self.is_item or self.is_in(file) or present is None or isinstance(present, bool))

    def add_to(self, file: SettingsFile) -> "Addition":
        if self.is_item:
            file.ensure(self.keys, list[Any]()).append(self.value)
            return self
        parent = file.ensure(self.keys[:-1], dict[str, Any]())
        before, parent[self.keys[-1]] = parent.get(self.keys[-1]), copy.deepcopy(self.value)
        return self._replace(replaced=before if isinstance(before, bool) else None)

    def take_from(self, file: SettingsFile) -> None:
        """Undo it, unless the user has changed it since."""
        if not self.is_in(file):
            return
        if self.is_item:
            file.get(*self.keys).remove(self.value)
            file.delete_if_empty(*self.keys)
        elif self.replaced is None:
            file.delete(*self.keys)
        else:
            file.get(*self.keys[:-1])[self.keys[-1]] = self.replaced


class Needs(NamedTuple):
    additions: list[Addition]
    allowed: list[str]  # The same in words: the folders, and then the host.
    notes: list[str]


def items(keys: tuple[str, ...], values: list[str]) -> list[Addition]:
    return [Addition(keys, value, is_item=True) for value in values]


class Record:
    """`setup.json`: what was added to which file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._added = statefile.read(path, _parse, "what setup has allowed in sandboxes then stays allowed") or {}
        self._saved = dict(self._added)

    def of(self, file: SettingsFile) -> list[Addition]:
        return self._added.get(str(file.path), [])

    def without_ours(self, file: SettingsFile) -> SettingsFile:
        """A copy that has only the user's own settings."""
        theirs = copy.deepcopy(file)
        for addition in reversed(self.of(file)):
            addition.take_from(theirs)
        return theirs

    def apply(self, file: SettingsFile, wanted: Sequence[Addition]) -> None:
        """Add what is wanted and missing. Take out what we added before and is not wanted any more."""
        kept: list[Addition] = []
        for earlier in reversed(self.of(file)):
            if earlier._replace(replaced=None) in wanted and earlier.is_in(file):
                kept.insert(0, earlier)
            else:
                earlier.take_from(file)
        self._added[str(file.path)] = kept + [each.add_to(file) for each in wanted if not each.is_in(file)]

    def save(self) -> None:
        added = {file: additions for file, additions in self._added.items() if additions}
        if added != self._saved:
            rows = [
                {"file": file, **each._asdict(), "value": json.dumps(each.value)}
                for file, additions in added.items()
                for each in additions
            ]
            statefile.write(self._path, {"added": rows})
            self._saved = added


def _parse(fields: Fields) -> dict[str, list[Addition]]:
    added: dict[str, list[Addition]] = {}
    for row in fields.children("added"):
        replaced = row.flag("replaced") if "replaced" in row else None
        addition = Addition(
            row.texts("keys", UNICODE, most=10), json.loads(row.text("value")), row.flag("is_item"), replaced
        )
        added.setdefault(row.text("file"), []).append(addition)
    return added
