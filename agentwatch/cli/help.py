"""`--help`, and the reference pages of the manual, from the command table and the catalogue of errors."""

from agentwatch.cli.spec import Arg, Command, Need
from agentwatch.cli.table import COMMANDS, SECTIONS
from agentwatch.errors import CATALOGUE


def help_for(words: str) -> list[str] | None:
    """Help on a command, on the commands that start with the words, or on all. None if there are none."""
    if command := COMMANDS.get(words):
        rows = [(arg.name.strip("[]"), _explained(arg)) for arg in command.args]
        return [command.usage, command.summary, *_columns([*rows, ("--json", command.json)])]
    rows = [
        (name, command.summary) for name, command in COMMANDS.items() if f"{name} ".startswith(f"{words} ".lstrip())
    ]
    footer = "Every command takes --json and --help. Exit: 0 done, 1 failed, 2 usage, 65 damaged file, 75 lock busy."
    return ["agentwatch COMMAND", *_columns(rows), footer] if rows else None


def commands_reference() -> str:
    lines = []
    for title, commands in SECTIONS.items():
        lines += [f"## {title}", ""]
        for command in commands:
            lines += [f"### {command.name}", "", f"    {command.usage}", "", command.summary + _needs(command), ""]
            own_args = [arg for arg in command.args if not arg.name.startswith("[--data")]
            lines += [f"- `{arg.name.strip('[]')}`: {_explained(arg)}" for arg in own_args]
            lines += [f"- JSON: `{command.json}`", ""]
    return "\n".join(lines)


def errors_reference() -> str:
    rows = [f"| `{code}` | {kind.status} | {kind.__doc__} | {kind.hint} |" for code, kind in CATALOGUE.items()]
    return "\n".join(["| Code | Exit | Meaning | Usual next step |", "|---|---|---|---|", *rows, ""])


def _explained(arg: Arg) -> str:
    return f"{arg.help} (default: {arg.default})" if arg.default else arg.help


def _needs(command: Command) -> str:
    return " Needs an agent." if Need.AGENT in command.needs else ""


def _columns(rows: list[tuple[str, str]]) -> list[str]:
    width = max(len(name) for name, _ in rows)
    return [f"  {name.ljust(width)}  {text}" for name, text in rows]
