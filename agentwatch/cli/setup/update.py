"""`update`."""

from agentwatch import limits
from agentwatch.cli.core.invocation import Invocation
from agentwatch.errors import Damaged, NotInstalled, UpdateFailed
from agentwatch.machine.state import lock
from agentwatch.machine.state.home import Home
from agentwatch.update import records, updater
from agentwatch.update.layout import UPDATE_OUTSIDE, Layout, running
from agentwatch.version import VERSION


def update(call: Invocation) -> None:
    layout = running()
    if layout is None:
        raise NotInstalled("This copy of agentwatch did not come from the installer, so it does not update itself.")
    if not layout.is_writable:
        raise UpdateFailed(f"{layout.builds} is read-only here, or is another user's.", UPDATE_OUTSIDE)
    with lock.held(layout.lock, "update", limits.LOCK_WAIT):
        state, version, line = _roll_back(layout) if call.args.rollback else _check(layout, call)
    call.console.show({"state": state, "version": version, "previous": VERSION}, [line])


def _check(layout: Layout, call: Invocation) -> tuple[str, str, str]:
    records.checks(layout).note_try(call.clock())
    state, version, failure = updater.Check(layout, Home.of_this_process(), call.clock, is_asked=True).run()
    if isinstance(failure, Damaged):
        raise failure
    if failure:
        raise UpdateFailed(f"The update to {version} failed. {failure.message}", failure.hint)
    if state == "rolled_back":
        return state, VERSION, f"Staying on {VERSION}: {version} was rolled back, and there is no newer build."
    return state, version, f"Updated {VERSION} -> {version}." if state == "updated" else f"{version} is current."


def _roll_back(layout: Layout) -> tuple[str, str, str]:
    left, version = updater.roll_back(layout, Home.of_this_process())
    return "rolled_back", version, f"Rolled back {left} -> {version}. It stays until there is a newer build."
