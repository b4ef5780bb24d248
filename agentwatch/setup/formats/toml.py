"""TOML. Only its structure, booleans and one-line strings are read, since nothing else is ever changed."""

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

from agentwatch.setup.formats import values
from agentwatch.setup.formats.changes import GONE, Change, Keys

_BARE = re.compile(r"[A-Za-z0-9_-]+")
_STRING = r""""(?:[^"\\\n]|\\.)*"|'[^'\n]*'"""
_LONG_STRING = r'''"""(?:[^\\]|\\[\s\S])*?"{3,5}|''' + r"""'''[\s\S]*?'{3,5}"""
_NUMBER_OR_TIME = r"[+-]?(?:inf|nan|[0-9][\w:.+-]*(?: [0-9]{2}:[\w:.+-]+)?)"
_PART = re.compile(f"{_BARE.pattern}|{_STRING}")
_KEY = rf"[ \t]*((?:{_PART.pattern})(?:[ \t]*\.[ \t]*(?:{_PART.pattern}))*)[ \t]*"
_HEADER = re.compile(rf"\[\[{_KEY}\]\]|\[{_KEY}\]")
_LINE_END = re.compile(r"[ \t]*(#[^\r\n]*)?(\r?\n|\Z)")


class _Unread(NamedTuple):
    text: str


def _read_scalar(token: str) -> Any:
    if token[0] == "'" and not token.startswith("'''"):
        return token[1:-1]
    with suppress(ValueError):
        return json.loads(token, strict=False)
    return _Unread(token)


def _read_key(key: str) -> tuple[str, ...]:
    return tuple(part if _BARE.fullmatch(part) else str(_read_scalar(part)) for part in _PART.findall(key))


_SYNTAX = values.Syntax(
    gap=re.compile(r"(?:[\s\ufeff]|#[^\r\n]*)*"),
    key=re.compile(rf"{_KEY}=[ \t]*"),
    scalar=re.compile(f"{_LONG_STRING}|{_STRING}|true|false|{_NUMBER_OR_TIME}"),
    comment="#",
    read_key=_read_key,
    read_scalar=_read_scalar,
)


class _Line(NamedTuple):
    """A table's header, or a key with its value."""

    table: Keys
    keys: Keys  # From the top.
    start: int
    end: int
    value: values.Value | None


class Toml:
    def __init__(self, text: str) -> None:
        self._text, self._lines = text, list[_Line]()
        self.data: dict[str, Any] = {}
        table: Keys = ()
        contents, end = self.data, 0
        while (start := values.expect(_SYNTAX.gap, text, end).end()) < len(text):
            if header := _HEADER.match(text, start):
                table, contents = self._open(_read_key(header[1] or header[2]), start, is_array=bool(header[1]))
                keys, value, end = table, None, header.end()
            else:
                key = values.expect(_SYNTAX.key, text, start)
                keys, value = table + _read_key(key[1]), values.read(_SYNTAX, text, key.end())
                if not values.put(contents, keys[len(table) :], value.data):
                    raise values.invalid(text, start)
                end = value.end
            end = values.expect(_LINE_END, text, end).end()
            self._lines.append(_Line(table, keys, start, end, value))

    def edited(self, change: Change) -> str:
        keys = change.keys
        line = next((each for each in self._lines if each.value and keys[: len(each.keys)] == each.keys), None)
        if line and line.value and change != (line.keys, GONE):
            return values.edited(self._text, line.value, Change(keys[len(line.keys) :], change.value), _write)
        if inside := [each for each in self._lines if each.keys[: len(keys)] == keys]:
            return self._without(inside[-1])
        while isinstance(change.value, dict) and change.value:  # A new table gets its first key, and others follow.
            key, value = next(iter(change.value.items()))
            change = Change((*change.keys, key), value)
        return self._with(change)

    def has_comments(self, keys: Keys) -> bool:
        for line in self._lines:
            if line.value and keys[: len(line.keys)] == line.keys:
                return values.has_comments(_SYNTAX, self._text, line.value, keys[len(line.keys) :])
            if line.value is None and line.keys == keys:
                later = (each.start for each in self._lines if each.value is None and each.start > line.start)
                return values.has_comments_in(_SYNTAX, self._text[line.start : next(later, None)])
        return False

    def _open(self, names: tuple[str, ...], start: int, *, is_array: bool) -> tuple[Keys, Any]:
        """The place and the contents of the table that a header begins."""
        keys: Keys = ()
        table: Any = self.data
        for number, name in enumerate(names, 1):
            is_new_item = is_array and number == len(names)
            keys, table = (*keys, name), table.setdefault(name, [] if is_new_item else {})
            if isinstance(table, list):
                table += [{}] * is_new_item
                keys, table = (*keys, len(table) - 1), table and table[-1]
            if not isinstance(table, dict):
                raise values.invalid(self._text, start)
        if any(line.keys == keys for line in self._lines):
            raise values.invalid(self._text, start)
        return keys, table

    def _with(self, change: Change) -> str:
        """Add the key after the last of its table, which may be written as dotted keys. Or begin that table."""
        text, table, newline = self._text, change.keys[:-1], values.line_end(self._text)
        own = [line for line in self._lines if len(line.table) <= len(table) and line.keys[: len(table)] == table]
        at, under = (own[-1].end, own[-1].table) if own else (len(text) if table else 0, table)
        added = f"{_dotted(change.keys[len(under) :])} = {_write(0, change.value)}{newline}"
        if table and not own:
            added = f"{newline * bool(text)}[{_dotted(table)}]{newline}{added}"
        return text[:at] + newline * (at > 0 and text[at - 1] != "\n") + added + text[at:]

    def _without(self, line: _Line) -> str:
        own = [each for each in self._lines if each.table == line.table]
        has_subtables = any(each.table[: len(line.table)] == line.table for each in self._lines if each not in own)
        if has_subtables and own[1:] == [line] and own[0].value is None and not self.has_comments(line.table):
            line = own[0]._replace(end=line.end)  # The table stays, and needs no header.
        before, newline = self._text[: line.start].rstrip(" \t"), values.line_end(self._text)
        if line.value is None and (before.endswith(2 * newline) or before == newline):
            before = before.removesuffix(newline)
        return before + self._text[line.end :]


def _dotted(keys: Keys) -> str:
    return ".".join(key if _BARE.fullmatch(key) else _write(0, key) for key in map(str, keys))


def _write(key: str | int, value: Any, lead: str | None = None) -> str:
    if isinstance(value, dict):
        written = f"{{ {', '.join(_write(*pair) for pair in value.items())} }}"
    else:
        written = json.dumps(value, ensure_ascii=False)
    return written if isinstance(key, int) else f"{_dotted((key,))} = {written}"
