"""The `bd` commands and flags that run over a link.

Many flags reach outside the board, some are hidden, and they change between versions. So nothing is passed on: a line
is read against this list, and written anew.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from agentwatch.errors import NotAllowed, Usage


class _Rule(NamedTuple):
    flags: str = ""  # `name` is a switch and `name=` takes a value. `n|` before it is its letter.
    operands: tuple[str, ...] = ()  # The last may end in `?` or `+`.


_FILTERS = "s|status= t|type= a|assignee= l|label= label-any= no-assignee"
_RULES = {
    "status": _Rule(),
    "list": _Rule(f"{_FILTERS} p|priority= parent= title= n|limit= sort= r|reverse all ready long"),
    "ready": _Rule("t|type= a|assignee= l|label= p|priority= parent= n|limit= u|unassigned"),
    "blocked": _Rule("parent="),
    "stale": _Rule("d|days= s|status= n|limit="),
    "count": _Rule(f"{_FILTERS} p|priority= by-status by-priority by-type by-assignee by-label"),
    "search": _Rule(f"{_FILTERS} n|limit= long", ("TEXT+",)),
    "show": _Rule("short long children", ("ID+",)),
    "children": _Rule("", ("ID",)),
    "epic status": _Rule("eligible-only"),
    "dep list": _Rule("direction= t|type=", ("ID",)),
    "dep tree": _Rule("direction= d|max-depth=", ("ID",)),
    "comments": _Rule("", ("ID",)),
    "comments add": _Rule("", ("ID", "TEXT")),
    "create": _Rule("title= d|description= t|type= p|priority= l|labels= parent= acceptance=", ("TITLE?",)),
}


def line(words: Sequence[str], own_task: Callable[[str], str]) -> list[str]:
    """The arguments for `bd`. `own_task` gives the whole id of a task of this board, or raises."""
    name = next((name for name in (" ".join(words[:2]), *words[:1]) if name in _RULES), None)
    if name is None or list(words[: len(name.split())]) != name.split():
        raise NotAllowed(f"bd {' '.join(words[:2])[:60]} does not run over a link. These do: {', '.join(_RULES)}.")
    flags, operands = _read(name, list(words[len(name.split()) :]))
    kinds = _kinds(name, len(operands))
    written = [
        f"--{flag}" if value is None else f"--{flag}={own_task(value) if flag == 'parent' else value}"
        for flag, value in flags
    ]
    checked = [own_task(word) if kind == "ID" else word for kind, word in zip(kinds, operands, strict=True)]
    return [*name.split(), *written, *(["--", *checked] if checked else [])]


def _read(name: str, rest: list[str]) -> tuple[list[tuple[str, str | None]], list[str]]:
    spellings: dict[str, str] = {}
    for entry in f"{_RULES[name].flags} json".split():
        letter, _, flag = entry.rpartition("|")
        spellings |= dict.fromkeys([f"--{flag.rstrip('=')}", *([f"-{letter}"] if letter else [])], flag)
    flags: list[tuple[str, str | None]] = []
    operands = []
    while rest and (word := rest.pop(0)) != "--":
        spelled, equals, value = word.partition("=")
        flag = spellings.get(spelled, "")
        if not word.startswith("-") or " " in spelled:
            operands.append(word)
        elif flag.endswith("=") and (equals or rest):
            flags.append((flag[:-1], value if equals else rest.pop(0)))
        elif flag and not equals and not flag.endswith("="):
            flags.append((flag, None))
        elif flag:
            raise Usage(f"{spelled} {'needs a' if flag.endswith('=') else 'takes no'} value.", "Mend the command.")
        else:
            known = ", ".join(spelling for spelling in spellings if spelling.startswith("--"))
            raise NotAllowed(f"bd {name} {spelled[:60]} does not run over a link. These flags do: {known}.")
    return flags, operands + rest


def _kinds(name: str, count: int) -> list[str]:
    wanted = _RULES[name].operands
    kinds, mark = [kind.rstrip("?+") for kind in wanted], wanted[-1][-1] if wanted else ""
    if mark == "+" and count > len(kinds):
        kinds += kinds[-1:] * (count - len(kinds))
    if mark == "?" and count < len(kinds):
        kinds.pop()
    if len(kinds) != count:
        takes = " ".join(kind.rstrip("?+") for kind in wanted) or "flags only"
        raise Usage(f"bd {name} takes {takes}.", "Put quotes around a text.")
    return kinds
