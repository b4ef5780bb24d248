"""Turning a change of a document's data into the smallest edits of its text."""

from typing import Any, NamedTuple, Protocol

Keys = tuple[str | int, ...]  # The way to a value, through objects and arrays.
GONE: Any = object()


class Change(NamedTuple):
    keys: Keys
    value: Any  # GONE deletes what is there.


class Document(Protocol):
    data: Any

    def __init__(self, text: str) -> None:
        """Raise `ValueError` if the text is not valid."""

    def edited(self, change: Change) -> str:
        """The text with that change, or with the next step towards it."""

    def has_comments(self, keys: Keys) -> bool:
        """Whether deleting that object or list would lose a comment, or leave one under another heading."""


def rewritten(kind: type[Document], text: str, data: Any) -> str:
    """The text, edited until it reads as `data`. Each edit is read back, so a wrong one cannot pass."""
    seen = {text}
    while change := _first_change((document := kind(text)).data, data, ()):
        if (text := document.edited(change)) in seen:
            raise ValueError(f"{'.'.join(map(str, change.keys))} cannot be edited")
        seen.add(text)
    return text


def _first_change(old: Any, new: Any, keys: Keys) -> Change | None:
    if old == new:
        return None
    if isinstance(old, dict) and isinstance(new, dict):
        key = next(key for key in (*new, *old) if old.get(key, GONE) != new.get(key, GONE))
        return _first_change(old.get(key, GONE), new.get(key, GONE), (*keys, key))
    if isinstance(old, list) and isinstance(new, list):
        old, new = [*old, GONE], [*new, GONE]
        index = next(index for index, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1])
        is_dropped = len(old) > len(new) and new[index] in old[index + 1 :]
        return _first_change(old[index], GONE if is_dropped else new[index], (*keys, index))
    return Change(keys, new)
