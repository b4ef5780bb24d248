"""What a command's handler is given."""

import os

from agentwatch.cli.core.arguments import Arguments
from agentwatch.cli.core.console import Console
from agentwatch.cli.core.spec import Command
from agentwatch.times import Clock


class Invocation:
    def __init__(self, command: Command, args: Arguments, console: Console, clock: Clock) -> None:
        self.command, self.args, self.console, self.clock = command, args, console, clock
        self.environ = os.environ

    def begin(self) -> None:
        """Called before the handler."""

    def finish(self, error_code: str | None) -> None:
        """Called after the handler, whether or not it failed."""
