"""From the command line to an exit status. Nothing gets past here as a traceback."""

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from agentwatch import errors
from agentwatch.cli.core import parsing
from agentwatch.cli.core.console import Console
from agentwatch.cli.core.invocation import Invocation
from agentwatch.cli.core.spec import Need
from agentwatch.cli.core.table import COMMANDS, GATEWAY_NOUNS
from agentwatch.program import SERVER_PACKAGES, is_installed
from agentwatch.times import Clock, system_clock
from agentwatch.version import VERSION

if TYPE_CHECKING:
    from agentwatch.machine.net.transport import Connect


def run(argv: Sequence[str], clock: Clock = system_clock, connect: "Connect | None" = None) -> int:
    line = parsing.split(argv)
    console = Console(as_json="--json" in line.flags)
    try:
        if is_installed() and line.words not in ("", "update", "hook", "waiter") and not line.wants_help:
            from agentwatch.cli.core import self_update

            self_update.before_command(argv, console, clock)
        _dispatch(line, console, clock, connect)
    except (Exception, KeyboardInterrupt) as exception:
        error = _explained(exception)
        if error is None:
            from agentwatch.cli.core import crashes

            console.fail(error := crashes.explain(exception))
            crashes.report(exception, COMMANDS.get(line.words), clock)
        else:
            console.fail(error)
        return error.status
    console.flush_notes()
    return 0


def _dispatch(line: parsing.Line, console: Console, clock: Clock, connect: "Connect | None") -> None:
    if line.wants_help:
        from agentwatch.cli.core.help import help_for

        if lines := help_for(line.words, everything="--all" in line.rest):
            return console.show({"help": "\n".join(lines)}, lines)
    if "--version" in line.flags and not line.words:
        return console.show({"version": VERSION}, [f"agentwatch {VERSION}"])

    command = COMMANDS.get(line.words)
    if command is None:
        if line.words.partition(" ")[0] in GATEWAY_NOUNS:
            from agentwatch.cli.core.roles import refuse_on_mailbox_machine

            refuse_on_mailbox_machine(line.words.partition(" ")[0])
        raise parsing.unknown_command(line.words, line.rest)

    if command.needs & (Need.PULL | Need.VALID_KEY) and connect is None:
        from agentwatch.cli.core import head_start

        connect = head_start.connect()
    if Need.HOME in command.needs:
        from agentwatch.machine.registration import adoption
        from agentwatch.machine.state import home

        adoption.adopt(home.Home.of_this_process())
    if command.needs & (Need.MAILBOX | Need.GATEWAY):
        from agentwatch.cli.core import roles

        roles.check(command.name, command.needs, line.rest)
    args = parsing.parse(command, line)
    if Need.HOME in command.needs:
        from agentwatch.cli.core.run import Run

        call: Invocation = Run(command, args, console, clock, connect)
    else:
        call = Invocation(command, args, console, clock)
    module, function = command.handler.rsplit(".", 1)
    try:
        call.begin()
        getattr(importlib.import_module(f"agentwatch.cli.{module}"), function)(call)
    except BaseException as exception:
        call.finish(error.code if (error := _explained(exception)) else "bug")
        raise
    return call.finish(None)


def _explained(exception: BaseException) -> errors.AgentwatchError | None:
    if isinstance(exception, errors.AgentwatchError):
        return exception
    if isinstance(exception, KeyboardInterrupt):
        return errors.Interrupted("Interrupted.")
    if isinstance(exception, ModuleNotFoundError) and exception.name in SERVER_PACKAGES:
        return errors.MissingExtra(f"This command needs {exception.name}, which is not installed.")
    if isinstance(exception, ImportError) and is_installed() and not (exception.name or "").startswith("agentwatch"):
        return errors.Damaged(f"A part of the program cannot be loaded: {exception}.", "Run the installer again.")
    if isinstance(exception, OSError):
        from agentwatch import file_errors

        return file_errors.explain(exception)
    return None
