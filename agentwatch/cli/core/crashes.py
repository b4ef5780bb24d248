"""A bug, as an error in the usual form. On a machine, the provisioner hears of it too."""

import traceback
from contextlib import suppress
from pathlib import Path

from agentwatch import errors, files, limits
from agentwatch.cli.core.spec import Command, Need
from agentwatch.program import is_installed
from agentwatch.times import Clock
from agentwatch.version import VERSION


def explain(exception: BaseException) -> errors.Bug:
    """Turn an exception into the error `bug`. Its own words are left out, since they may quote a mail."""
    place = traceback.extract_tb(exception.__traceback__)[-1]
    where = f"{type(exception).__name__} at {Path(place.filename).name}:{place.lineno}"
    hint = None
    if not is_installed():
        hint = "Report it."
        with suppress(Exception):
            from agentwatch.machine.state.home import Home

            hint = f"Report it, with the file {Home.of_this_process().traceback}."
    return errors.Bug(f"agentwatch {VERSION} has a bug: {where}. Part of the command may have been done.", hint)


def report(exception: BaseException, command: Command | None, clock: Clock) -> None:
    """Save the traceback and tell the provisioner now, since no other command may run. Failures are ignored."""
    with suppress(Exception):
        from agentwatch.machine.state import build_troubles, home

        own = home.Home.of_this_process()
        files.write_private(own.traceback, "".join(traceback.format_exception(exception)).encode(errors="replace"))
        if command and Need.HOME in command.needs:
            build_troubles.note_crash(own, command.name, clock())
            _tell_the_provisioner(clock)


def _tell_the_provisioner(clock: Clock) -> None:
    """Send a bare request and ignore its entries, since the code that stores them may be what crashed."""
    from agentwatch.machine.net.client import Connection
    from agentwatch.machine.state import build_troubles
    from agentwatch.machine.state.home import Home
    from agentwatch.machine.visit import LogReporter, Policy, Visit
    from agentwatch.wire.http.exchange import ExchangeRequest

    policy = Policy(lock_wait=limits.UPDATE_BUDGET)
    visit = Visit(Home.of_this_process(), "crash report", policy, clock, Connection(), LogReporter())
    with visit.open(settle=False) as machine:
        troubles = build_troubles.present(visit.home, clock())
        request = ExchangeRequest(
            VERSION, machine.cursor, address=machine.settings.provisioner, troubles=troubles, page_bytes=1
        )
        visit.connection.client(machine).exchange(request)
