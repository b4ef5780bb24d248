"""What a command's handler is given."""

import argparse
import os
import shlex
import sys
from pathlib import Path

from agentwatch.cli.console import Console
from agentwatch.cli.spec import Command
from agentwatch.times import Clock


class Call:
    def __init__(self, command: Command, args: argparse.Namespace, console: Console, clock: Clock) -> None:
        self.command, self.args, self.console, self.clock = command, args, console, clock
        self.environ = os.environ

    def finish(self) -> None:
        """Called after the handler, whether or not it failed."""


def is_installed() -> bool:
    """Whether an installed build's bootstrap started this process."""
    return Path(sys.argv[0]).name == "agentwatch.py"


def command_line(*words: object, agent: str | None = None) -> str:
    """A command of this program that runs as it stands in any shell, whatever its PATH and its agent."""
    script = Path(sys.argv[0]).absolute()
    if is_installed():  # The launcher, since this build's own path goes away with an update.
        script = Path.home() / ".local/bin/agentwatch"
    program = [str(script)] if script.name == "agentwatch" else [sys.executable, "-m", "agentwatch"]
    line = shlex.join([*program, *map(str, words)])
    return f"AGENTWATCH_AGENT={agent} {line}" if agent else line
