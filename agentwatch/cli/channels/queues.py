"""`queue create`, `list` and `remove`."""

from agentwatch.cli.core.console import ago, counted, row, with_rest
from agentwatch.cli.core.hints import runnable
from agentwatch.cli.core.run import Run
from agentwatch.machine.operations import channels
from agentwatch.times import SECOND, exactly, rfc3339
from agentwatch.wire.encoding import Json
from agentwatch.wire.http.channels import Summary
from agentwatch.wire.names import Address


def create(run: Run) -> None:
    address = run.args.address
    queue = channels.create(run.visit, address, "queue", run.args.lease, run.args.attempts)
    line = f"{address} is a queue, with a lease of {exactly(queue.lease)} and {counted(queue.attempts, 'attempt')}."
    run.console.show(_record(address, queue), [line])


def listing(run: Run) -> None:
    with run.visit.open(reads_no_mail=True) as machine:
        found, now = channels.every(run.visit, machine, "queue"), machine.clock()
    shown, more = found[: run.args.limit], len(found[run.args.limit :])
    lines = [
        row(
            channel.address,
            f"{q.waiting} waiting",
            f"{q.taken} taken",
            q.failed and f"{q.failed} failed",
            q.oldest and f"oldest {ago(q.oldest, now)}",
        )
        for channel, q in shown
    ]
    record = {"queues": [_record(channel.address, queue) for channel, queue in shown], "more": more}
    run.console.show(record, with_rest(lines, more) or [runnable("No queues. Run: agentwatch queue create TEAM/NAME")])


def remove(run: Run) -> None:
    address = run.args.address
    queue = channels.remove(run.visit, address, "queue")
    cancelled = queue.waiting + queue.taken
    run.console.show(
        {"queue": str(address), "cancelled": cancelled},
        [f"Removed {address}, and cancelled {counted(cancelled, 'job')}."],
    )


def _record(address: Address, queue: Summary) -> Json:
    counts = {"queue": str(address), "waiting": queue.waiting, "taken": queue.taken, "failed": queue.failed}
    oldest = rfc3339(queue.oldest) if queue.oldest else None
    return counts | {"oldest": oldest, "lease_seconds": queue.lease // SECOND, "attempts": queue.attempts}
