"""A run with no disk pulls only the threads that its commands are about, until one of them needs the whole box.

The store then has each of those threads complete, up to the cursor, and nothing of any other.
"""

from agentwatch import limits
from agentwatch.machine.machine import Machine
from agentwatch.machine.store import messages, outbox
from agentwatch.machine.sync.findings import Findings
from agentwatch.wire.http.exchange import ExchangeResponse, Selection
from agentwatch.wire.routes import WRITTEN


def for_request(machine: Machine, findings: Findings) -> Selection | None:
    """What the next exchange selects. If that is the whole box, a store that has a part of it starts over."""
    had = machine.selection if machine.is_diskless else None
    may_select = had is not None or (machine.is_diskless and not (machine.cursor or machine.is_caught_up))
    if may_select and findings.only is not None:
        new = [id for id in findings.only if id not in (had or ())]
        # Even those that this exchange does not post. One may be held already, and the cursor must not skip its answer.
        written = (queued.id for queued in outbox.pending(machine.store) if queued.type in WRITTEN)
        ids = tuple(dict.fromkeys([*(had or ()), *new, *written]))
        if len(ids) <= limits.LOOKUPS:
            return Selection(ids, machine.cursor.number if machine.cursor and not new else 0)
    findings.only = None
    if had is not None:
        with machine.transaction():
            _start_over(machine)
    return None


def before_entries(machine: Machine, asked: Selection, response: ExchangeResponse, findings: Findings) -> None:
    """Call in the transaction of the answer. If the provisioner made no selection, its entries are from the start."""
    if not (response.is_selection and asked.after):
        _start_over(machine)
    if response.is_selection:
        machine.store.put("selection", " ".join(asked.ids))
    else:
        findings.only = None


def lacks_wanted_mail(machine: Machine, findings: Findings) -> bool:
    """The provisioner cannot select a notice or a copy by its id, so the whole box may yet have it."""
    return machine.selection is not None and not all(messages.knows(machine.store, id) for id in findings.wanted)


def _start_over(machine: Machine) -> None:
    """Have the store judge entries as a new one does: by the grants of their own time."""
    machine.cursor = None
    machine.store.drop("selection")
    machine.store.put("statements_checked", "no")
    outbox.forget_signed(machine.store)
