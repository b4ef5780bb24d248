"""`mail outbox`."""

from agentwatch import errors
from agentwatch.cli.console import counted, row, with_rest
from agentwatch.cli.lifecycle import Run
from agentwatch.machine.outbox import pending
from agentwatch.machine.patience import Patience
from agentwatch.times import rfc3339


def listing(run: Run) -> None:
    patience = Patience(run.args.timeout if run.args.flush else 0)
    while True:
        with run.visit() as machine:
            run.settle(machine)
            queued = pending(machine.store)
        if run.upload(of_every_agent=True):
            with run.revisit() as machine:
                queued = pending(machine.store)
        if not queued or patience.is_over:
            break
        run.tell_outage("Still trying.")
        run.console.flush_notes()
        patience.back_off()

    listed, more = queued[: run.args.limit], len(queued[run.args.limit :])
    reasons = {item: run.findings.why_it_waits(item) for item in listed}
    items = [
        {"id": item.id, "type": item.type, "to": str(item.recipient), "bytes": item.size}
        | {"expires_at": rfc3339(item.expires_at), "reason": reasons[item]}
        for item in listed
    ]
    record = {"items": items, "more": more, "synced": run.synced}
    lines = [row(item.id, item.type, f"to {item.recipient}", reasons[item]) for item in listed]
    if queued and run.args.flush:
        failure = errors.Timeout(f"The outbox still holds {counted(len(queued), 'item')}.")
        run.console.show(record, with_rest(lines, more), failure)
        raise failure
    run.console.show(record, with_rest(lines, more) or ["The outbox is empty."])
