"""A bug, as an error in the usual form. On a machine, the provisioner hears of it too."""

import traceback
from contextlib import closing, suppress
from pathlib import Path

from agentwatch import errors, files, limits
from agentwatch.cli.core.spec import Command, Need
from agentwatch.program import home_folder, is_installed
from agentwatch.times import Clock
from agentwatch.version import VERSION


def explain(exception: BaseException) -> errors.Bug:
    """Without the exception's own words, which may quote a mail."""
    place = traceback.extract_tb(exception.__traceback__)[-1]
    where = f"{type(exception).__name__} at {Path(place.filename).name}:{place.lineno}"
    hint = None
    if not is_installed():
        hint = "Report it."
        with suppress(Exception):
            from agentwatch.machine.state.home import Home

            hint = f"Report it, with the file {Home(home_folder()).traceback}."
    return errors.Bug(f"agentwatch {VERSION} has a bug: {where}. Part of the command may have been done.", hint)


def report(exception: BaseException, command: Command | None, clock: Clock) -> None:
    """At once, since a routine's machine may run no other command. Any part of this may be what is broken."""
    with suppress(Exception):
        from agentwatch.machine.state import build_troubles, home

        own = home.Home(home_folder())
        files.write_private(own.traceback, "".join(traceback.format_exception(exception)).encode(errors="replace"))
        if command and Need.HOME in command.needs:
            build_troubles.note_crash(own, command.name, clock())
            _tell_the_provisioner(own.root, clock)


def _tell_the_provisioner(root: Path, clock: Clock) -> None:
    from agentwatch.machine.machine import Machine
    from agentwatch.machine.net.client import Connection
    from agentwatch.machine.state import build_troubles, lock
    from agentwatch.machine.state.home import Home
    from agentwatch.wire.http.exchange import Ask

    home = Home(root)
    with lock.held(home.lock, "crash report", limits.UPDATE_BUDGET), closing(Machine(home, clock)) as machine:
        troubles = build_troubles.present(home, clock())
        ask = Ask(VERSION, machine.cursor, address=machine.settings.provisioner, troubles=troubles)
        Connection().client(machine).exchange(ask)
