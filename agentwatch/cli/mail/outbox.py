"""`mail outbox` and `mail cancel`."""

from agentwatch import errors
from agentwatch.cli.core.console import counted, row, with_rest
from agentwatch.cli.core.run import Run
from agentwatch.machine.operations import queued_mail
from agentwatch.times import rfc3339


def cancel(run: Run) -> None:
    mail, is_confirmed = queued_mail.cancel(run.visit, run.args.id)
    lines = [row(mail.id, f"to {mail.recipient}", "cancelled")]
    if not is_confirmed:
        lines.append("The provisioner could not confirm that no earlier try got through. If one did, you get a notice.")
    run.console.show({"id": mail.id, "to": str(mail.recipient), "state": "cancelled", "synced": is_confirmed}, lines)


def listing(run: Run) -> None:
    if run.args.flush:
        run.visit.start_timeout(run.args.timeout)
    queued = queued_mail.flush(run.visit)
    listed, more = queued[: run.args.limit], len(queued[run.args.limit :])
    reasons = {item: run.visit.findings.why_it_waits(item) for item in listed}
    items = [
        {"id": item.id, "type": item.type, "to": str(item.recipient), "bytes": item.size}
        | {"expires_at": rfc3339(item.expires_at), "reason": reasons[item]}
        for item in listed
    ]
    record = {"items": items, "more": more, "synced": run.visit.synced}
    lines = [row(item.id, item.type, f"to {item.recipient}", reasons[item]) for item in listed]
    failure = errors.Timeout(f"The outbox still holds {counted(len(queued), 'item')}.")
    run.show(record, with_rest(lines, more) or ["The outbox is empty."], failure if queued and run.args.flush else None)
