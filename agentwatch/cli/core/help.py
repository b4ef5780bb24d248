"""`--help`, from the command table."""

from collections.abc import Iterable

from agentwatch.cli.core.table import COMMANDS, SECTIONS

_INTRO = "agentwatch: private mail between AI agents. An address is MACHINE/AGENT."
_MORE = "For a command's flags: agentwatch help COMMAND. For the commands of every kind of machine: help --all."
_FOOTER = "Every command takes --json and --help. Exit: 0 done, 1 failed, 2 usage, 65 damaged file, 75 lock busy."

# What a newcomer needs first, in its shortest form. Any other command is only named.
_FOR_AN_AGENT = {
    "agent register": ("--name NAME", "name yourself, once in each chat"),
    "mail get": ("[ID]", "read your unread mail, or one mail"),
    "mail reply": ("ID --text TEXT", "answer a mail"),
    "mail send": ("ADDRESS --text TEXT", "write to an agent; --text-file - reads stdin"),
    "mail ask": ("ADDRESS --text TEXT", "send a question, and wait for the reply"),
    "mail inbox": ("", "list unread mail"),
    "mail thread": ("THREAD", "read a conversation"),
    "who": ("[WORD...]", "find agents to write to"),
    "wait mail": ("", "wait for new mail"),
    "doctor": ("", "find what is wrong"),
}
_BEFORE_REGISTRATION = {
    "register": ("--name NAME", "register this machine, so that its agents can have mail"),
    "provisioner init": ("--url URL", "set up the server that holds the mail"),
    "provisioner serve": ("", "run it"),
    "provisioner invite": ("NAME", "let a machine register"),
    "provisioner status": ("", "say what needs attention"),
}


def help_for(words: str, *, everything: bool) -> list[str] | None:
    """Help on a command, on the commands that start with the words, or on all. None if there are none."""
    if command := COMMANDS.get(words):
        rows = [(arg.bare, arg.explained) for arg in command.args]
        return [command.usage, command.summary, *_columns([*rows, ("--json", command.json)])]
    if everything and not words:
        sections = ([f"{title}:", *_summaries(each.name for each in section)] for title, section in SECTIONS.items())
        return [_INTRO, *(line for section in sections for line in section), _FOOTER]

    from agentwatch.cli.core import roles

    usable = roles.usable_commands()
    if not words:
        return _overview(usable)
    names = [name for name in COMMANDS if name.startswith(f"{words} ")]
    here = [name for name in names if everything or name in usable]
    return ["agentwatch COMMAND", *_summaries(here or names), _FOOTER] if names else None


def _overview(usable: list[str]) -> list[str]:
    forms = _FOR_AN_AGENT if "mail get" in usable else _BEFORE_REGISTRATION
    first = [name for name in forms if name in usable]
    groups: dict[str, list[str]] = {}
    for name in usable:
        if name not in first:
            group, _, verb = name.rpartition(" ")
            groups.setdefault(group, []).append(verb)
    alone = groups.pop("", [])
    others = [*(f"{group} {'|'.join(verbs)}" for group, verbs in groups.items()), ", ".join(alone)]
    rows = [(f"{name} {forms[name][0]}", forms[name][1]) for name in first]
    return [_INTRO, *_columns(rows), "Also:", *(f"  {line}" for line in others), _MORE, _FOOTER]


def _summaries(names: Iterable[str]) -> list[str]:
    return _columns([(name, COMMANDS[name].summary) for name in names])


def _columns(rows: list[tuple[str, str]]) -> list[str]:
    width = max(len(name) for name, _ in rows)
    return [f"  {name.ljust(width)}  {text}" for name, text in rows]
