"""`mail outbox` and `mail cancel`."""

from agentwatch import errors
from agentwatch.cli.core.console import counted, row, with_rest
from agentwatch.cli.core.run import Run
from agentwatch.deadlines import Deadline
from agentwatch.machine.mail import sending
from agentwatch.machine.store import messages, outbox
from agentwatch.machine.store.outbox import Queued
from agentwatch.times import rfc3339


def cancel(run: Run) -> None:
    with run.visit() as machine:
        named = run.message(machine, run.args.id)
        mail = messages.sent(machine.store, named.id)
        if mail is None:
            hint = "agentwatch mail outbox lists what can be cancelled."
            raise errors.Usage(f"{named.id} is not a mail that this machine sent.", hint)
        run.findings.withheld = mail.id
        run.sync(machine)  # An earlier try may have posted it, though no answer came.
        is_sure = run.synced
        sending.cancel(machine, messages.refreshed(machine.store, mail))
        run.findings.tried.clear()  # Later mail to that agent was waiting behind it.
    lines = [row(mail.id, f"to {mail.recipient}", "cancelled")]
    if not is_sure:
        lines.append("The provisioner could not confirm that no earlier try got through. If one did, you get a notice.")
    run.console.show({"id": mail.id, "to": str(mail.recipient), "state": "cancelled", "synced": is_sure}, lines)


def listing(run: Run) -> None:
    if run.args.flush:
        run.deadline = Deadline(run.args.timeout)
    try:
        queued = _flush(run, run.deadline or Deadline(0))
    except errors.LockBusy as error:
        raise run.timed_out(error) from error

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


def _flush(run: Run, deadline: Deadline) -> list[Queued]:
    """Try the outbox until it is empty or the time is up, and return what is left."""
    before = 0
    while True:
        with run.visit() as machine:
            run.settle(machine)
            queued = outbox.unexpired(machine.store, machine.clock())
        if run.upload(of_every_agent=True):
            with run.revisit() as machine:
                queued = outbox.unexpired(machine.store, machine.clock())
        if not queued or deadline.is_over:
            return queued
        run.tell_outage("Still trying.")
        run.console.flush_notes()
        if len(queued) < before:
            deadline.recover()
        before = len(queued)
        deadline.back_off()
