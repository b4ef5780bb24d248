"""The allowlist: which commands run on which kind of machine."""

from pathlib import Path

from agentwatch.cli.spec import Command, Need
from agentwatch.errors import WrongRole
from agentwatch.machine.home import Home


def refuse_on_mailbox_machine(words: str) -> None:
    """For a command that needs a gateway."""
    home = Home(Path.home())
    if not home.mailbox.exists():
        return
    hint = "agentwatch --help lists the commands that run here."
    if home.api_token.exists():
        hint = (
            f"This box also has {home.api_token}, so it looks like a tunnel machine. "
            f"Move {home.mailbox} away, and the full CLI works again."
        )
    noun = words.partition(" ")[0]
    raise WrongRole(f"agentwatch {noun} needs a gateway, and {home.mailbox} marks this as a mailbox machine.", hint)


def check(command: Command, home: Home) -> None:
    if Need.MAILBOX in command.needs and home.api_token.exists() and not home.mailbox.exists():
        raise WrongRole(
            f"agentwatch {command.name} is for mailbox machines, and {home.api_token} marks this as a tunnel machine.",
            "On a tunnel machine, mail signs as the session that the command runs in.",
        )
