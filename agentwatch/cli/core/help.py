"""`--help`, from the command table."""

from agentwatch.cli.core.table import COMMANDS

_FOOTER = "Every command takes --json and --help. Exit: 0 done, 1 failed, 2 usage, 65 damaged file, 75 lock busy."


def help_for(words: str) -> list[str] | None:
    """Help on a command, on the commands that start with the words, or on all. None if there are none."""
    if command := COMMANDS.get(words):
        rows = [(arg.bare, arg.explained) for arg in command.args]
        return [command.usage, command.summary, *_columns([*rows, ("--json", command.json)])]
    start = f"{words} ".lstrip()
    rows = [(name, command.summary) for name, command in COMMANDS.items() if name.startswith(start)]
    return ["agentwatch COMMAND", *_columns(rows), _FOOTER] if rows else None


def _columns(rows: list[tuple[str, str]]) -> list[str]:
    width = max(len(name) for name, _ in rows)
    return [f"  {name.ljust(width)}  {text}" for name, text in rows]
