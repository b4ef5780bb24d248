"""Commands in hints and notes. An agent's shell has no `agentwatch` on its PATH, so they get the program's path."""

import re

from agentwatch.cli.core.table import COMMANDS, SERVER_NOUNS
from agentwatch.program import command_line


class Verbatim(str):
    """A hint that is a whole command already. It may quote a text, which must stay as it is."""

    __slots__ = ()


def runnable(words: str) -> str:
    """Put the program's full path into each command in the words. Never use it on a mail's text."""
    if isinstance(words, Verbatim):
        return words

    def with_path(found: re.Match[str]) -> str:
        noun, verb = found.groups()
        is_command = noun in COMMANDS or f"{noun} {verb}" in _starts() or noun == "--help"
        return command_line() if is_command and noun not in SERVER_NOUNS else found[0]

    return re.sub(r"(?<![\w/.-])(?<!-m )agentwatch(?= ([a-z-]+)(?: ([a-z]+))?)", with_path, words)


def _starts() -> set[str]:
    return {" ".join(name.split()[:2]) for name in COMMANDS}
