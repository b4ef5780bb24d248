"""Notices two copies of one home, which would take each other's mail.

A home sends a random stamp, and now and then draws a new one that names the old. So one home gives one chain. A stamp
from outside the chain displaces it: that is a restore, a move or a copy. If a displaced chain then goes on, both live.
"""

from typing import Any

from agentwatch import limits
from agentwatch.provisioner.storage.rows import MachineRow
from agentwatch.wire.http.exchange import Stamp

NONE = dict.fromkeys(("stamp", "former_stamps", "rival_seen_at", "copy_seen_at"))


def changes(machine: MachineRow, stamp: Stamp | None, now: int) -> dict[str, Any]:
    """The columns of the machine's row that an exchange with that stamp changes. A run with no disk has none."""
    if stamp is None or stamp.id == machine.stamp:
        return {}
    if machine.stamp in (None, stamp.before):
        return {"stamp": stamp.id}
    displaced = (machine.former_stamps or "").split()
    others = [each for each in displaced if each not in stamp]
    return {
        "stamp": stamp.id,
        "former_stamps": " ".join([*others, machine.stamp or ""][-limits.FORMER_STAMPS :]),
        "rival_seen_at": machine.last_seen,
        "copy_seen_at": now if others != displaced else machine.copy_seen_at,
    }


def rival_lives_until(machine: MachineRow) -> int:
    """Until when another home with this machine's key counts as being in use."""
    return max((machine.rival_seen_at or 0) + limits.RIVAL_LIVE, (machine.copy_seen_at or 0) + limits.COPIES_NEWS)
