"""Keeping the daemon current, on the rhythm and with the records that commands use."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from agentwatch import logs
from agentwatch.errors import LockBusy
from agentwatch.machine import lock
from agentwatch.times import Clock
from agentwatch.update import records, updater
from agentwatch.update.layout import Layout


def is_superseded(root: Path, clock: Clock) -> bool:
    """Check if that is due. Say whether another build is current, by this check or by a command's."""
    layout = Layout(root)
    if not layout.is_running():
        return False
    if records.are_checks_on(os.environ) and records.is_check_due(layout, clock()):
        with suppress(LockBusy), lock.held(layout.lock, "update check", patience=0):
            records.note_check(layout, clock())
            _, version, failure = updater.Check(layout, clock, is_asked=False).run()
            if failure:
                logs.warning("update_failed", version=version, cause=failure.message)
    current = layout.build_at(layout.current)
    return current is not None and current.resolve() != Path(sys.argv[0]).resolve().parent
