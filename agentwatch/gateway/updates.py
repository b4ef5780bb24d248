"""Keeping the daemon current, on the rhythm and with the records that commands use."""

import os
import sys
from pathlib import Path

from agentwatch import logs
from agentwatch.times import Clock
from agentwatch.update import records, updater
from agentwatch.update.layout import Layout


def is_superseded(root: Path, clock: Clock) -> bool:
    """Check if that is due. Say whether another build is current, by this check or by a command's."""
    layout = Layout(root)
    if not layout.is_running():
        return False
    if records.are_checks_on(os.environ):
        records.checks(layout).run_if_due("update check", clock, lambda: _check(layout, clock))
    current = layout.build_at(layout.current)
    return current is not None and current.resolve() != Path(sys.argv[0]).resolve().parent


def _check(layout: Layout, clock: Clock) -> None:
    _, version, failure = updater.Check(layout, clock, is_asked=False).run()
    if failure:
        logs.warning("update_failed", version=version, cause=failure.message)
