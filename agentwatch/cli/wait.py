"""`wait mail`."""

import time

from agentwatch import errors, limits
from agentwatch.cli import envelopes
from agentwatch.cli.lifecycle import Run
from agentwatch.cli.patience import Patience
from agentwatch.machine import reading
from agentwatch.machine.client import Client
from agentwatch.times import SECOND
from agentwatch.wire.exchange import Cursor


def mail(run: Run) -> None:
    patience = Patience(run.args.timeout)
    polled_from: Cursor | None = Cursor(0, "")
    while True:
        with run.visit() as machine:
            page = reading.unannounced(machine, run.agent, run.args.limit)
            run.settle(machine)
            client, cursor = run.client(machine), machine.cursor
        if page.messages:
            break
        if patience.is_over:
            raise errors.Timeout(f"No new mail for {run.agent} in {run.args.timeout / SECOND:g} s.")
        if run.outage:
            run.tell_outage("Still waiting.")
            run.console.flush_notes()
            patience.back_off()
        else:
            _poll(client, cursor, run.agent, patience, made_progress=cursor != polled_from)
            polled_from = cursor

    envelopes.show_listing(run, page, "")
    with run.revisit() as machine:
        reading.mark_announced(machine, page.messages)


def _poll(client: Client, cursor: Cursor | None, agent: str, patience: Patience, made_progress: bool) -> None:
    """Return when an exchange is worth making.

    A poll that ends early and for nothing was cut by a proxy, or answered by a faulty provisioner. Then the
    wait falls back to asking, at longer and longer intervals.
    """
    hold, started = min(patience.left, limits.LONG_POLL), time.monotonic()
    try:
        is_due = client.wait(cursor, agent, hold)
    except errors.Unreachable:
        is_due = False
    lasted = (time.monotonic() - started) * SECOND
    if (is_due and made_progress) or lasted >= min(hold, limits.POLL_FALLBACK):
        patience.recover()
    elif not is_due or lasted < SECOND:
        patience.back_off()
