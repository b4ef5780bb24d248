"""The path patterns of claims, and whether two of them have a path in common.

`*` is any characters within a name, a name `**` is any number of names, and a last `/` adds all that is under the path.
Other members write these, so nothing here backtracks.
"""

import re
import unicodedata
from typing import NamedTuple

from agentwatch import limits
from agentwatch.errors import Malformed

EVERYTHING = "**"

_UNFIT = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")

_Name = tuple[str, ...]  # What is between its stars.
_Run = tuple[_Name, ...]  # Names with no `**` between them.


class Pattern(NamedTuple):
    text: str
    start: str  # Of every path that it matches.
    runs: tuple[_Run, ...]

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        text = unicodedata.normalize("NFC", text)  # macOS and Linux spell an accent differently.
        names = text.removesuffix("/").split("/")
        if _UNFIT.search(text):
            raise Malformed("it has a control character, or bytes that are not UTF-8")
        if {"", ".", ".."} & set(names):
            raise Malformed("it is not a plain path from the repository's root")
        for what, count, most in (
            ("characters", len(text), limits.PATTERN_CHARS),
            ("names", len(names), limits.PATTERN_NAMES),
            ("stars", text.count("*"), limits.PATTERN_STARS),
        ):
            if count > most:
                raise Malformed(f"it has more than {most} {what}")
        runs: list[list[_Name]] = [[]]
        for name in [*names, EVERYTHING] if text.endswith("/") else names:
            if name == EVERYTHING:
                runs.append([])
            else:
                runs[-1].append(tuple(name.split("*")))
        return cls(text, text.partition("*")[0].removesuffix("/"), tuple(map(tuple, runs)))

    @classmethod
    def exactly(cls, path: str) -> "Pattern":
        """What matches one path, whatever characters it has."""
        path = unicodedata.normalize("NFC", path)
        return cls(path, path, (tuple((name,) for name in path.split("/")),))

    def overlaps(self, other: "Pattern") -> bool:
        if not (self.start.startswith(other.start) or other.start.startswith(self.start)):
            return False
        few, many = sorted((self.runs, other.runs), key=len)
        if len(many) == 1:
            return len(few[0]) == len(many[0]) and _agree(few[0], many[0])
        if not (_agree(few[0], many[0]) and _agree(few[-1][::-1], many[-1][::-1])):
            return False
        # If both have a `**`, each takes in the other's middle.
        return len(few) > 1 or _has_the_middle(few[0], many)


def _agree(one: _Run, other: _Run) -> bool:
    """As far as the shorter goes."""
    return all(map(_names_overlap, one, other))


def _has_the_middle(names: _Run, runs: tuple[_Run, ...]) -> bool:
    """The earliest place for each run leaves the most room for the next."""
    at, end = len(runs[0]), len(names) - len(runs[-1])
    for run in runs[1:-1]:
        while at + len(run) <= end and not _agree(names[at : at + len(run)], run):
            at += 1
        at += len(run)
    return at <= end


def _names_overlap(one: _Name, other: _Name) -> bool:
    """The same reasoning, with characters for names."""
    few, many = (one, other) if len(one) <= len(other) else (other, one)
    if len(many) == 1:
        return few == many
    if len(few) > 1:
        starts_alike = few[0].startswith(many[0]) or many[0].startswith(few[0])
        return starts_alike and (few[-1].endswith(many[-1]) or many[-1].endswith(few[-1]))
    name, at = few[0], len(many[0])
    for piece in many[1:-1]:
        if (found := name.find(piece, at)) < 0:
            return False
        at = found + len(piece)
    return name.startswith(many[0]) and name.endswith(many[-1]) and at <= len(name) - len(many[-1])
