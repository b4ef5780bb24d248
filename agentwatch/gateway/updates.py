"""Keeping the daemon up to date, with the schedule and the records that commands use."""

import os
import sys
from pathlib import Path

from agentwatch import logs
from agentwatch.machine.state.home import Home
from agentwatch.times import Clock
from agentwatch.update import records, updater
from agentwatch.update.layout import Layout, running


def is_superseded(root: Path, clock: Clock) -> bool:
    """Check for an update if that is due. Return whether another build is now the current one."""
    layout = running()
    if layout is None:
        return False
    # If its Python was upgraded under it, no new build could pass a trial here. Commands still check.
    if records.are_checks_on(os.environ) and layout.is_writable and Path(sys.executable).exists():
        records.checks(layout).run_if_due("update check", clock, lambda: _check(layout, Home(root), clock))
    current = layout.build_at(layout.current)
    return current is not None and current.resolve() != Path(sys.argv[0]).resolve().parent


def _check(layout: Layout, home: Home, clock: Clock) -> None:
    _, version, failure = updater.Check(layout, home, clock, is_asked=False).run()
    if failure:
        logs.warning("update_failed", version=version, cause=failure.message)
