"""The check that comes before every command of an installed build.

It comes before stdin is read and before any work is done, so the new version can start the command afresh:
a piped text is still there, and a send goes once.
"""

import os
from collections.abc import Sequence
from contextlib import suppress

from agentwatch.cli.core.console import Console
from agentwatch.errors import BUSY, DiskFull, FileFailed, NoHome
from agentwatch.machine.state import events
from agentwatch.machine.state.home import Home
from agentwatch.times import Clock
from agentwatch.update import records
from agentwatch.update.layout import LAUNCHER, Layout, running
from agentwatch.version import VERSION


def before_command(argv: Sequence[str], console: Console, clock: Clock) -> None:
    """Return to run the command on this version. After an update, the new version takes over the process."""
    if records.are_checks_on(os.environ) and (layout := running()) and layout.is_writable:
        with suppress(OSError, FileFailed, DiskFull, NoHome):  # No check is possible, but the command has work to do.
            records.checks(layout).run_if_due("update check", clock, lambda: _check(layout, argv, console, clock))
        console.flush_notes()


def _check(layout: Layout, argv: Sequence[str], console: Console, clock: Clock) -> None:
    home = Home.of_this_process()
    try:
        from agentwatch.update import updater  # Brings in `cryptography`, which most commands never need.

        state, version, failure = updater.Check(layout, home, clock, is_asked=False).run()
    except Exception as error:  # Not even a bug or a damaged package may stop the command.
        way_out = (
            "the build before this one takes over" if _step_back(layout, home, clock) else "run the installer again"
        )
        _tell_failure(console, "latest", f"The updater is broken, so {way_out}: {error!r:.200}")
        return
    if failure or state == "updated":
        events.note(home, clock(), "update_failed" if failure else "updated", version=version)
    if failure:
        _tell_failure(console, version, failure.message)
    if state != "updated":
        return

    console.note(f"updated {VERSION} -> {version}; running your command on the new version.")
    console.flush_notes()
    launcher = str(layout.current / LAUNCHER)
    try:
        os.execv(launcher, [launcher, *argv])  # This also frees the lock.
    except OSError as error:
        reason = f"The new version cannot be started: {error.strerror}."
    if not updater.undo(layout, home, reason, clock()):
        console.note(f"updated to {version}; run the command again.")
        console.flush_notes()
        raise SystemExit(BUSY)
    _tell_failure(console, version, reason)


def _step_back(layout: Layout, home: Home, clock: Clock) -> bool:
    """Switch to the backup build, whose updater is known to work. Its first command checks for an update."""
    with suppress(Exception):
        from agentwatch.machine.state import build_troubles

        build_troubles.note_crash(home, "update", clock())
        from agentwatch.update import updater

        if updater.undo(layout, home, "Its updater is broken.", clock()):
            layout.last_check.unlink(missing_ok=True)
            return True
    return False


def _tell_failure(console: Console, version: str, reason: str) -> None:
    console.note(f"update to {version} failed ({reason[0].lower()}{reason[1:].rstrip('.')}); running {VERSION}.")
