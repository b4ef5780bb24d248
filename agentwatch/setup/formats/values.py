"""Reading and editing a value in brackets, which JSON and TOML write in nearly the same way."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from agentwatch.setup.formats.changes import GONE, Change, Keys


class Syntax(NamedTuple):
    gap: re.Pattern[str]  # White space and comments.
    key: re.Pattern[str]  # With the sign after it. The first group is the key itself.
    scalar: re.Pattern[str]
    comment: str  # How one begins.
    read_key: Callable[[str], tuple[str, ...]]  # TOML's dotted keys have several parts.
    read_scalar: Callable[[str], Any]


class Value(NamedTuple):
    data: Any
    start: int
    end: int
    members: tuple["Member", ...] = ()


class Member(NamedTuple):
    keys: tuple[str | int, ...]
    start: int  # Of its key, if it has one.
    value: Value
    comma: int | None  # The one after it.


# Writes a value, with its key unless that is an index. It is given the start of its lines, or None to keep to one.
Write = Callable[[str | int, Any, str | None], str]


def expect(pattern: re.Pattern[str], text: str, at: int) -> re.Match[str]:
    if match := pattern.match(text, at):
        return match
    raise invalid(text, at)


def invalid(text: str, at: int) -> ValueError:
    line = text.count("\n", 0, at) + 1
    return ValueError(f"line {line} is not valid" if at < len(text) else "it ends too early")


def read(syntax: Syntax, text: str, start: int) -> Value:
    closer = {"{": "}", "[": "]"}.get(text[start : start + 1])
    if closer is None:
        token = expect(syntax.scalar, text, start)
        try:
            return Value(syntax.read_scalar(token[0]), start, token.end())
        except ValueError:
            raise invalid(text, start) from None
    members: list[Member] = []
    data: dict[Any, Any] = {}
    at = expect(syntax.gap, text, start + 1).end()
    while not text.startswith(closer, at):
        if members and members[-1].comma is None:
            raise invalid(text, at)
        key = expect(syntax.key, text, at) if closer == "}" else None
        keys = syntax.read_key(key[1]) if key else (len(members),)
        value = read(syntax, text, key.end() if key else at)
        if not put(data, keys, value.data):
            raise invalid(text, at)
        after = expect(syntax.gap, text, value.end).end()
        members.append(Member(keys, at, value, after if text.startswith(",", after) else None))
        at = expect(syntax.gap, text, after + text.startswith(",", after)).end()
    return Value(data if closer == "}" else list(data.values()), start, at + 1, tuple(members))


def put(data: Any, keys: tuple[str | int, ...], value: Any) -> bool:
    """Add the value. False if its place is taken, since programs disagree on which of two counts."""
    for key in keys[:-1]:
        if not isinstance(data := data.setdefault(key, {}), dict):
            return False
    is_free = keys[-1] not in data
    data.setdefault(keys[-1], value)
    return is_free


def edited(text: str, value: Value, change: Change, write: Write) -> str:
    """The text with a change inside the value."""
    keys = change.keys
    member = next((each for each in value.members if keys[: len(each.keys)] == each.keys), None)
    if not keys:
        return text[: value.start] + write(0, change.value, None) + text[value.end :]
    if member is None:
        return text if keys[1:] or change.value is GONE else _with_member(text, value, change, write)
    if change == (member.keys, GONE):
        return _without_member(text, value, member)
    return edited(text, member.value, Change(keys[len(member.keys) :], change.value), write)


def has_comments(syntax: Syntax, text: str, value: Value, keys: Keys) -> bool:
    if not keys:
        return has_comments_in(syntax, text[value.start : value.end])
    inner = (each for each in value.members if keys[: len(each.keys)] == each.keys)
    return any(has_comments(syntax, text, each.value, keys[len(each.keys) :]) for each in inner)


def has_comments_in(syntax: Syntax, part: str) -> bool:
    return any(re.findall(f"{syntax.scalar.pattern}|({syntax.comment})", part))


def line_end(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _with_member(text: str, value: Value, change: Change, write: Write) -> str:
    """Add it last, laid out like the one before it."""
    (key,), close = change.keys, value.end - 1
    end = len(text[:close].rstrip())  # After any comment.
    if not value.members:
        return text[: value.start + 1] + write(key, change.value, None) + text[value.start + 1 :]
    last = value.members[-1]
    indent = text[text.rfind("\n", 0, last.start) + 1 : last.start]
    if indent.strip() or "\n" not in text[end:close]:
        return f"{text[: last.value.end]}, {write(key, change.value, None)}{text[last.value.end :]}"
    lead, (before, after) = line_end(text) + indent, (",", "") if last.comma is None else ("", ",")
    added = lead + write(key, change.value, lead) + after
    return text[: last.value.end] + before + text[last.value.end : end] + added + text[end:]


def _without_member(text: str, value: Value, member: Member) -> str:
    index = value.members.index(member)
    comma = value.members[index - 1].comma if member.comma is None and index else member.comma
    before, after = text[: member.start], text[member.value.end :]
    gap = before[len(before.rstrip()) :]
    if "\n" not in gap or after.lstrip(", \t")[:1] in "\r\n":  # Or a comment above it would swallow what follows.
        before = before.removesuffix(gap)
    if comma is None:
        return before + after
    if comma < member.start:
        return before[:comma] + before[comma + 1 :] + after
    return before + text[member.value.end : comma] + text[comma + 1 :]
