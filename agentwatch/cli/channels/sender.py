"""The commands of a job's sender: `job add`, `wait`, `list`, `retry` and `cancel`."""

from collections import Counter
from collections.abc import Sequence

from agentwatch import errors, limits
from agentwatch.cli.core import inputs
from agentwatch.cli.core.console import counted, row, with_rest
from agentwatch.cli.core.run import Run
from agentwatch.cli.mail import transcript
from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import reading
from agentwatch.machine.operations import jobs, reports
from agentwatch.machine.operations.jobs import Outcome
from agentwatch.machine.store import messages, stored_jobs
from agentwatch.machine.store.messages import Message
from agentwatch.machine.store.stored_jobs import Facts
from agentwatch.machine.store.threads import Showing
from agentwatch.program import command_line
from agentwatch.wire.encoding import Json

_OPEN = (*stored_jobs.OPEN, "taken")


def add(run: Run) -> None:
    args, source = run.args, "stdin" if run.args.each == "-" else run.args.each
    too_large = errors.TooLarge(
        f"{source} is over {limits.BATCH_FILE_BYTES // limits.MIB} MiB.", "Split it into batches."
    )
    lines = jobs.lines_in(inputs.read_bytes(args.each, limits.BATCH_FILE_BYTES, too_large), source)
    ids, failure = jobs.add(run.visit, args.address, args.batch, lines, allow_secret=args.allow_secret)
    shown = [row(f"batch {args.batch}", counted(len(ids), "job"), f"to {args.address}")]
    run.show(
        {"batch": args.batch, "jobs": ids},
        [*shown, f"next: {command_line('job', 'wait', '--batch', args.batch)}"],
        failure,
    )


def wait(run: Run) -> None:
    batch, visit = run.args.batch, run.visit
    visit.start_timeout(run.args.timeout)
    failure = jobs.wait(visit, batch)
    with visit.reopen() as machine:
        found = jobs.outcomes(visit, machine, stored_jobs.of_batch(machine.store, batch))
        records = [_with_result(machine, outcome) for outcome in found] if run.console.as_json else []
        lines, shown = ([], found) if run.console.as_json else _lay_out(machine, found, batch)
        seen = jobs.to_mark_read(machine, shown)
    waiting = sum(outcome.job.state in _OPEN for outcome in found)
    if ended := [outcome.job for outcome in found if outcome.job.state not in (*_OPEN, "done")]:
        hint = f"To have them run again: {command_line('job', 'retry', '--batch', batch)}"
        failure = failure or errors.JobFailed(
            f"{len(ended):,} of {counted(len(found), 'job')} ended with no result.", hint
        )
    run.console.show({"batch": batch, "jobs": records, "waiting": waiting}, lines, failure)
    with reports.despite_a_full_disk(visit), visit.reopen() as machine:
        reading.mark_read(machine, Showing(seen))
    if failure:
        raise failure


def listing(run: Run) -> None:
    args = run.args
    with run.visit.open() as machine:
        found = jobs.listed(run.visit, machine, args.only_batch, args.state)
        shown = jobs.outcomes(run.visit, machine, found[: args.limit] if args.only_batch else found[-args.limit :])
        batches = [(stored_jobs.facts(machine.store, each.job.id) or Facts()).batch for each in shown]
    records, lines, more = list[Json](), [], len(found) - len(shown)
    for (job, result, reason), batch in zip(shown, batches, strict=True):
        place = {"id": job.id, "queue": str(job.recipient), "batch": batch}
        records.append(place | {"state": job.state, "reason": reason, "result_id": result and result.id})
        lines.append(
            row(job.id, job.recipient, batch and f"batch {batch}", job.state, result and f"result {result.id}")
        )
    run.console.show(
        {"jobs": records, "more": more, "synced": run.visit.synced}, with_rest(lines, more) or ["No jobs."]
    )


def retry(run: Run) -> None:
    _show(run, *jobs.retry(run.visit, run.args.only_id, run.args.only_batch))


def cancel(run: Run) -> None:
    _show(run, *jobs.cancel(run.visit, run.args.only_id, run.args.only_batch))


def _show(run: Run, changed: Sequence[Message], failure: errors.AgentwatchError | None) -> None:
    if batch := run.args.only_batch:
        states = [f"{count} {state}" for state, count in Counter(job.state for job in changed).items()]
        line = row(f"batch {batch}", *states or ["no job to change"])
        run.show({"batch": batch, "jobs": [job.id for job in changed]}, [line], failure)
    else:
        (job,) = changed
        run.show({"id": job.id, "state": job.state}, [row(job.id, f"to {job.recipient}", job.state)], failure)


def _with_result(machine: Machine, outcome: Outcome) -> Json:
    job, result, reason = outcome
    text = messages.text_of(machine.store, result) if result else None
    files = [each.name for each in result.extras.attachments] if result else []
    return {
        "id": job.id,
        "state": job.state,
        "result": text,
        "reason": reason,
        "result_id": result and result.id,
        "attachments": files,
    }


def _lay_out(machine: Machine, found: Sequence[Outcome], batch: str) -> tuple[list[str], list[Outcome]]:
    """The lines for as many of the jobs that have ended as fit, and the outcomes that they show in full."""
    ended = [(number, each) for number, each in enumerate(found, start=1) if each.job.state not in _OPEN]
    lines, shown, room = list[str](), list[Outcome](), limits.PAGE_BYTES - transcript.FOOTER_BYTES
    for number, outcome in ended:
        job, result, reason = outcome
        quoted, *later_pages = transcript.paginate(messages.text_of(machine.store, result) if result else reason or "")
        block = [row(f"job {number}", job.id, job.state, result and f"from {result.sender}"), *quoted]
        if result and result.extras.attachments:
            block.append(f"save: {command_line('mail', 'save', result.id)}")
        if result and later_pages:
            block.append(f"all of it: {command_line('mail', 'get', result.id)}")
        if (room := room - transcript.size(block)) < 0:
            break
        lines, shown = lines + block, shown + [outcome] * (not later_pages)
    if left_out := len(ended) - sum(line.startswith("job ") for line in lines):
        lines.append(f"{left_out} more; for all: {command_line('job', 'wait', '--batch', batch, '--json')}")
    states = Counter(outcome.job.state for outcome in found)
    return [*lines, row("end", *(f"{count} {state}" for state, count in states.items()))], shown
