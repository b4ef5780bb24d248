"""What the sender of jobs does: add a batch, wait for it, list, retry and cancel."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from agentwatch import errors, files, limits
from agentwatch.machine.channels import access, batches, writing
from agentwatch.machine.channels.batches import Line
from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import reading
from agentwatch.machine.operations import lookups, posting, reports, waiting
from agentwatch.machine.store import messages, notices, outbox, status, stored_jobs
from agentwatch.machine.store.messages import Message
from agentwatch.machine.store.stored_jobs import OPEN
from agentwatch.machine.tunnel import owners
from agentwatch.machine.visit import Visit
from agentwatch.program import command_line
from agentwatch.times import SECOND
from agentwatch.wire import guards
from agentwatch.wire.http.listening import Listener
from agentwatch.wire.names import Address
from agentwatch.wire.routes import CANCELLATION, JOB

AGENT = "jobs"  # Adds the jobs of a shell that has no agent.
_LINE_END = re.compile(r"\r\n?|\n")


class Outcome(NamedTuple):
    job: Message
    result: Message | None
    reason: str | None


def lines_in(data: bytes, source: str) -> list[Line]:
    """A job's text for each line that is not blank. Raise for the first line that cannot be one."""
    try:
        text = files.decode(data)
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(files.encoding_of(data), errors="replace")
        hint = "Convert the file, for example with iconv -f latin1 -t utf-8."
        raise _bad_line(len(_LINE_END.split(before)), source, "is not valid UTF-8", hint) from None
    lines = [Line(number, line) for number, line in enumerate(_LINE_END.split(text), start=1) if line.strip()]
    for number, line in lines:
        if "\0" in line:
            raise _bad_line(number, source, "has a zero byte", "Save the file as text in UTF-8.")
        if len(line.encode()) > limits.TEXT_BYTES:
            raise _bad_line(
                number, source, f"is over {limits.TEXT_BYTES:,} bytes", "Add that job with mail send --attach."
            )
    if not 0 < len(lines) <= limits.BATCH_JOBS:
        raise errors.BadText(
            f"No job was added: {source} has {len(lines):,} lines.", f"Give 1 to {limits.BATCH_JOBS:,}."
        )
    return lines


def add(
    visit: Visit, queue: Address, batch: str, lines: Sequence[Line], *, allow_secret: bool
) -> tuple[list[str], errors.AgentwatchError | None]:
    """Return the jobs' ids, and the error to raise after they are shown."""
    visit.policy = visit.policy._replace(default_agent=AGENT)
    with visit.open() as machine:
        for line in () if allow_secret else lines:
            guards.SecretScanner("the file", machine.keys, line.number).feed(line.text, is_last=True)
        posting.pull_for(visit, machine, [queue])
        access.team_of(machine, queue.machine, visit.agent)
        try:
            target = writing.target(machine, queue, visit.agent)
        except errors.UnknownChannel:
            visit.require_provisioner("No job was added.")
            target = None
        if target is None or not target.is_queue:
            raise access.unknown(queue, "queue")
        if _is_anothers(visit, machine, batch):
            raise errors.NameTaken(f"Another user of this machine has a batch named {batch}.", "Name another --batch.")
        ids = batches.add(machine, target, visit.agent, batch, lines)
        visit.sync(machine)
    _post_the_rest(visit)
    with visit.reopen() as machine:
        return ids, _what_is_left(visit, machine, ids)


def wait(visit: Visit, batch: str) -> errors.AgentwatchError | None:
    """Wait until no job of the batch is open, or a worker asks. Return the error for what is then amiss."""
    go_on = command_line("job", "wait", "--batch", batch)

    def look(machine: Machine) -> tuple[tuple[errors.AgentwatchError | None] | None, Listener]:
        agent = _agent_of(visit, machine, batch)
        if questions := stored_jobs.questions(machine.store, batch):
            return (batches.asked(questions, go_on),), Listener()
        return None if stored_jobs.has_open(machine.store, batch) else (None,), Listener(agent)

    visit.findings.wants_taken = True
    if ended := waiting.wait_for(visit, look):
        return ended[0]
    return errors.Timeout(
        f"{batch} has jobs that are still open after {visit.timeout / SECOND:g} s.", f"To go on waiting: {go_on}"
    )


def outcomes(visit: Visit, machine: Machine, jobs: Sequence[Message]) -> list[Outcome]:
    return [
        Outcome(lookups.shown_state(visit, job), reading.answer_to(machine, job), batches.reason_of(machine, job))
        for job in jobs
    ]


def to_mark_read(machine: Machine, shown: Sequence[Outcome]) -> list[Message]:
    """The results that were shown, and the notices of the failures."""
    failed = (outcome.job for outcome in shown if outcome.reason)
    told = [notice for job in failed for notice in notices.unread_about(machine.store, job.id)]
    return [*(outcome.result for outcome in shown if outcome.result), *told]


def listed(visit: Visit, machine: Machine, batch: str | None, state: str | None) -> list[Message]:
    visit.findings.wants_taken = True
    visit.sync(machine)
    jobs = stored_jobs.of_batch(machine.store, batch) if batch else stored_jobs.every(machine.store)
    visible = owners.open_to(machine, visit.named_agent)
    shown = (lookups.shown_state(visit, job) for job in jobs if visible is None or job.agent in visible)
    return [job for job in shown if state in (None, job.state)]


def retry(visit: Visit, prefix: str | None, batch: str | None) -> tuple[list[Message], errors.AgentwatchError | None]:
    """Retry one job, or each of a batch that has ended with no result."""
    with visit.open(wanted=[prefix] if prefix else ()) as machine:
        visit.sync(machine)
        chosen = _chosen(visit, machine, prefix, batch, lambda state: state not in (*OPEN, "done"))
        for job in chosen:
            batches.retry(machine, job)
        visit.sync(machine)
    visit.upload(wait=True, of_every_agent=True)
    _post_the_rest(visit)
    with visit.reopen() as machine:
        chosen = [messages.refreshed(machine.store, job) for job in chosen]
        failure = _what_is_left(visit, machine, [job.id for job in chosen])
        for job in (job for job in chosen if job.state == "refused"):
            why = f"{job.id} cannot run again: {batches.reason_of(machine, job)}."
            failure = failure or errors.JobFailed(why, "Add it as a new job.")
    return chosen, failure


def cancel(visit: Visit, prefix: str | None, batch: str | None) -> tuple[list[Message], errors.AgentwatchError | None]:
    """Cancel one job, or each of a batch that is open."""
    with visit.open(wanted=[prefix] if prefix else ()) as machine:
        visit.findings.posts_nothing = True  # A job that is still queued should not leave now.
        try:
            visit.sync(machine)
        finally:
            visit.findings.posts_nothing = False
        chosen = _chosen(visit, machine, prefix, batch, lambda state: state in OPEN)
        for job in chosen:
            batches.cancel(machine, job)
        visit.sync(machine)
    _post_the_rest(visit)
    with visit.reopen() as machine:
        chosen = [messages.refreshed(machine.store, job) for job in chosen]
        is_told = all(queued.type != CANCELLATION for queued in outbox.pending(machine.store))
    if prefix and (job := chosen[0]).state == "done":
        raise errors.AlreadySent(
            f"{job.id} is done.", f"For its result: {command_line('mail', 'get', job.answered_by)}"
        )
    return chosen, None if is_told else reports.queued(visit, "The queue has not been told yet", None)


def _chosen(
    visit: Visit, machine: Machine, prefix: str | None, batch: str | None, is_fit: Callable[[str], bool]
) -> list[Message]:
    if prefix and not batch:
        return [_own(visit, machine, prefix)]
    if prefix or not batch:
        raise errors.Usage("Give either a job's id or --batch.", "agentwatch job list shows both.")
    _agent_of(visit, machine, batch)
    return [job for job in stored_jobs.of_batch(machine.store, batch) if is_fit(job.state)]


def _agent_of(visit: Visit, machine: Machine, batch: str) -> str:
    if (agent := stored_jobs.agent_of(machine.store, batch)) is None or _is_anothers(visit, machine, batch):
        visit.require_provisioner()
        raise errors.UnknownId(f"This machine has added no batch named {batch}.", "agentwatch job list shows its jobs.")
    return agent


def _is_anothers(visit: Visit, machine: Machine, batch: str) -> bool:
    """On a tunnel machine, a batch is of one user."""
    agent, visible = stored_jobs.agent_of(machine.store, batch), owners.open_to(machine, visit.named_agent)
    return not (agent is None or visible is None or agent in visible)


def _own(visit: Visit, machine: Machine, prefix: str) -> Message:
    job = lookups.own_mail(visit, machine, prefix)
    if job.purpose != "job":
        raise errors.Usage(f"{job.id} is no job.", "agentwatch job list shows this machine's jobs.")
    return job


def _post_the_rest(visit: Visit) -> None:
    """A large batch outlasts the time for a backlog. Go on while the outbox shrinks, and free the lock in between."""
    while (time := visit.findings.backlog_time) and time.is_over and (left := len(visit.queued)) and not visit.outage:
        with visit.open():
            pass
        if len(visit.queued) >= left:
            return


def _what_is_left(visit: Visit, machine: Machine, ids: Sequence[str]) -> errors.AgentwatchError | None:
    """Report the jobs that were refused or are still queued, once for all of them."""
    wanted = set(ids)
    refused = [
        (queued, visit.findings.refused.pop(queued)) for queued in list(visit.findings.refused) if queued.id in wanted
    ]
    if refused:
        queued, reason = refused[0]
        error = reason.error(queued.recipient)
        with machine.transaction():  # Each has its notice, and the caller is told here.
            for each, _ in refused:
                notices.withdraw(machine.store, lookups.own_mail(visit, machine, each.id), status.FAILED)
        return type(error)(f"{len(refused):,} of {len(ids):,} jobs were refused. {error.message}", error.hint)
    if queued_jobs := [
        queued for queued in outbox.pending(machine.store) if queued.type == JOB and queued.id in wanted
    ]:
        what = f"{len(queued_jobs):,} of {len(ids):,} jobs are queued"
        return reports.queued(visit, what, visit.findings.why_it_waits(queued_jobs[0]))
    return None


def _bad_line(number: int, source: str, fault: str, hint: str) -> errors.BadText:
    return errors.BadText(f"No job was added: line {number} of {source} {fault}.", hint)
