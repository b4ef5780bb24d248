"""JSON, with the comments and trailing commas that some hosts allow."""

import json
import re
from typing import Any

from agentwatch.setup.formats import values
from agentwatch.setup.formats.changes import Change, Keys

_GAP = r"(?:[\s\ufeff]|//[^\r\n]*(?![^\r\n])|/\*(?:[^*]|\*(?!/))*\*/)*"
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_SYNTAX = values.Syntax(
    gap=re.compile(_GAP),
    key=re.compile(f"({_STRING}){_GAP}:{_GAP}"),
    scalar=re.compile(rf"{_STRING}|-?[0-9][0-9eE.+-]*|true|false|null"),
    comment="/[/*]",
    read_key=lambda key: (json.loads(key),),
    read_scalar=json.loads,
)
_INDENT = re.compile(r'^([ \t]+)"', re.MULTILINE)


class Jsonc:
    def __init__(self, text: str) -> None:
        if (start := values.expect(_SYNTAX.gap, text, 0).end()) == len(text):
            text += "\n" * bool(text.strip()) + "{}\n"
            start = len(text) - len("{}\n")
        self._text, self._root = text, values.read(_SYNTAX, text, start)
        if (end := values.expect(_SYNTAX.gap, text, self._root.end).end()) < len(text):
            raise values.invalid(text, end)
        self.data = self._root.data

    def edited(self, change: Change) -> str:
        text, root = self._text, self._root
        if not text[root.start + 1 : root.end - 1].strip():  # An empty file has no layout to follow.
            whole = self._write(0, {change.keys[0]: change.value}, values.line_end(text))
            return text[: root.start] + whole + text[root.end :]
        return values.edited(text, root, change, self._write)

    def has_comments(self, keys: Keys) -> bool:
        return values.has_comments(_SYNTAX, self._text, self._root, keys)

    def _write(self, key: str | int, value: Any, lead: str | None) -> str:
        indent = found[1] if (found := _INDENT.search(self._text)) else "  "
        written = json.dumps(value, indent=lead and indent, ensure_ascii=False).replace("\n", lead or "")
        return written if isinstance(key, int) else f"{json.dumps(key, ensure_ascii=False)}: {written}"
