"""From paths and patterns as they are typed in some folder, to patterns from the repository's root."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from agentwatch import errors, limits
from agentwatch.machine.claims import repository
from agentwatch.wire.teams.patterns import EVERYTHING, Pattern

_OTHER_WILDCARDS = re.compile(r"\?|\{[^{},]*,[^{}]*\}")
_FEWER = "Claim their folder, or put a pattern in quotes so that the shell leaves it alone: 'src/*.py'"


def patterns(typed: Sequence[str]) -> list[Pattern]:
    root = repository.root()
    return list(dict.fromkeys(_pattern(each, root) for each in typed))


def for_one_claim(typed: Sequence[str]) -> list[Pattern]:
    found = patterns(typed)
    if not 0 < len(found) <= limits.CLAIM_PATTERNS:
        raise errors.Usage(f"A claim has 1 to {limits.CLAIM_PATTERNS} patterns, and these are {len(found):,}.", _FEWER)
    if sum(len(each.text.encode()) + 1 for each in found) > limits.CLAIM_TEXT_BYTES:
        raise errors.Usage(f"A claim's patterns have {limits.CLAIM_TEXT_BYTES:,} bytes at most.", _FEWER)
    return found


def _pattern(typed: str, root: Path) -> Pattern:
    if not typed.strip() or "\0" in typed:
        raise errors.Usage(f"{typed[:100]!r} is not a path.", "Name a file, a folder or a pattern.")
    path = _resolved(f"{Path.home()}{typed[1:]}" if typed.startswith("~/") else typed, root)
    if not path.is_relative_to(root):
        hint = "A path starts from the present folder, as in any command. Run this in the repository that has it."
        raise errors.Usage(f"{typed[:100]!r} is outside {root}.", hint)
    exists = os.path.lexists(path)
    if not exists and _OTHER_WILDCARDS.search(typed):
        raise errors.Usage(f"{typed[:100]!r} has ? or {{,}}, and the only wildcards are * and **.", "Use those.")
    if exists:
        is_folder = not path.is_symlink() and path.is_dir()
    else:
        is_folder = path.name != EVERYTHING and (typed.endswith("/") or "." not in path.name)
    try:
        return Pattern.parse(EVERYTHING if path == root else f"{path.relative_to(root)}{'/' * is_folder}")
    except errors.Malformed as fault:
        hint = "Name its folder, or write * for a part of it."
        raise errors.Usage(f"{typed[:100]!r} cannot be a pattern: {fault.message}.", hint) from None


def _resolved(typed: str, root: Path) -> Path:
    """Follow symbolic links, but not a last one in the repository: to git, that is a file."""
    folder, name = os.path.split(typed)
    path = Path(os.path.realpath(folder), name)
    return path if name not in ("", ".", "..") and path.is_relative_to(root) else Path(os.path.realpath(typed))
