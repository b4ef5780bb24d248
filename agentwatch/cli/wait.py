"""`wait mail`."""

from agentwatch import errors
from agentwatch.cli import envelopes
from agentwatch.cli.lifecycle import Run
from agentwatch.machine import reading
from agentwatch.machine.patience import Patience
from agentwatch.machine.polling import Poller
from agentwatch.times import SECOND


def mail(run: Run) -> None:
    patience = Patience(run.args.timeout)
    poller = Poller(patience)
    while True:
        with run.visit() as machine:
            page = reading.unannounced(machine, run.agent, run.args.limit)
            run.settle(machine)
            client, cursor = run.connection.client(machine), machine.cursor
        if page.messages:
            break
        if patience.is_over:
            raise errors.Timeout(f"No new mail for {run.agent} in {run.args.timeout / SECOND:g} s.")
        if run.outage:
            run.tell_outage("Still waiting.")
            run.console.flush_notes()
            patience.back_off()
        else:
            poller.wait(client, cursor, run.agent)

    envelopes.show_listing(run, page, "")
    with run.revisit() as machine:
        reading.mark_announced(machine, page.messages)
