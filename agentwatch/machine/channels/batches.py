"""The jobs that this machine adds: many at once, again, or not after all."""

from collections.abc import Sequence
from typing import NamedTuple

from agentwatch import errors
from agentwatch.machine.channels import writing
from agentwatch.machine.channels.writing import Target
from agentwatch.machine.items import intake
from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import withdrawing
from agentwatch.machine.store import messages, outbox, stored_channels, stored_jobs
from agentwatch.machine.store.messages import Message
from agentwatch.machine.store.stored_jobs import OPEN, Facts
from agentwatch.program import command_line
from agentwatch.wire import routes
from agentwatch.wire.encoding import base32, to_json
from agentwatch.wire.ids import ID_LENGTH, NONCE_BYTES, id_of, seed_of
from agentwatch.wire.items import Draft
from agentwatch.wire.names import Address
from agentwatch.wire.reasons import FAILED
from agentwatch.wire.routes import Work
from agentwatch.wire.sending import mail_draft
from agentwatch.wire.threads import Extras, Place


class Line(NamedTuple):
    number: int  # In its file.
    text: str


def add(machine: Machine, queue: Target, agent: str, batch: str, lines: Sequence[Line]) -> list[str]:
    """Queue a job for each line that has none yet, all or none. A job's id follows from its place in the batch."""
    ids, drafts, store = [], [], machine.store
    if stored_jobs.queue_of(store, batch) not in (None, queue.id):
        raise errors.KeyConflict(f"No job was added: {batch} is a batch of another queue.", "Name another --batch.")
    for position, line in enumerate(lines):
        nonce = machine.keys.derive("nonce", to_json({"queue": queue.id, "batch": batch, "position": position}))[
            :NONCE_BYTES
        ]
        digest = base32(machine.keys.derive("digest", nonce + line.text.encode()), ID_LENGTH)
        ids.append(id := id_of(seed_of(machine.keys.public.raw, nonce)))
        earlier = messages.sent(store, id)
        if earlier and earlier.state == "refused" and not earlier.was_held:
            withdrawing.take_back(machine, earlier)
        elif earlier and earlier.digest != digest:
            hint = "Repeat it with the same file, to which lines may be added. For other jobs, name another --batch."
            raise errors.KeyConflict(
                f"No job was added: line {line.number} is not what {batch} had there before.", hint
            )
        elif earlier or messages.any_pruned(store, id):
            continue
        facts = Facts(batch=batch, position=position)
        drafts.append(_draft(machine, queue, agent, nonce, line.text, Extras(), facts)._replace(digest=digest))
    with machine.transaction():
        for draft in drafts:
            intake.post(machine, draft)
    return ids


def retry(machine: Machine, job: Message) -> None:
    """Queue the job's next round, under the same id. For a job that has been retried and is open, do nothing."""
    facts = stored_jobs.facts(machine.store, job.id) or Facts()
    if job.state in OPEN and facts.round:
        return
    if job.state in (*OPEN, "done"):
        raise errors.AlreadySent(
            f"{job.id} is {'done' if job.state == 'done' else 'still open'}.",
            "Only a job that has ended with no result can be retried.",
        )
    queue = writing.target(machine, job.recipient, job.agent)
    if queue is None or queue.id != job.link or not queue.is_queue:
        raise errors.UnknownChannel(f"The queue {job.recipient} is gone.", "Add the job to another.")
    text, facts = messages.text_of(machine.store, job), facts._replace(round=facts.round + 1)
    draft = _draft(machine, queue, job.agent, job.nonce, text, job.extras, facts)
    with machine.transaction():
        outbox.drop(machine.store, job.id)
        intake.post(machine, draft._replace(digest=job.digest, is_quiet=job.is_quiet))


def cancel(machine: Machine, job: Message) -> None:
    """Queue a cancellation. An earlier try may have posted a job that seems to be only queued, so that gets one too."""
    if job.state == "cancelled":
        return
    if job.state not in OPEN:
        raise errors.AlreadySent(f"{job.id} is {job.state}.", "Nothing is left to cancel.")
    channel, facts = stored_channels.get(machine.store, job.link), stored_jobs.facts(machine.store, job.id) or Facts()
    assert channel is not None
    about = Draft(
        routes.CANCELLATION, machine.party(), job.agent, ids=(job.id,), team=channel.root, channel=channel.address
    )
    with machine.transaction():
        intake.post(machine, about._replace(work=Work(round=facts.round)))


def reason_of(machine: Machine, job: Message) -> str | None:
    """Why a job has no result. For one that failed, these are its last worker's words."""
    has_failed = job.reason is not None and job.reason.code == FAILED
    words = (stored_jobs.facts(machine.store, job.id) or Facts()).failure if has_failed else None
    return words or (job.reason.words(job.recipient) if job.reason else None)


def require_open(machine: Machine, job: Message) -> None:
    """For a wait for the job's result. Raise if none will come, or if its worker waits for an answer."""
    if job.state not in (*OPEN, "done"):
        hint = f"To have it run again: {command_line('job', 'retry', job.id)}"
        raise errors.JobFailed(f"The job {job.id} is {job.state}: {reason_of(machine, job)!r}", hint)
    for question in stored_jobs.questions_about(machine.store, job):
        raise asked([question], command_line("wait", "mail", "--reply-to", job.id))


def asked(questions: Sequence[Message], go_on: str) -> errors.Question:
    first = questions[0]
    hint = f"Read and answer it: {command_line('mail', 'get', *(each.id for each in questions[:10]))}; then: {go_on}"
    return errors.Question(f"{first.sender} has a question about the job {first.thread}.", hint)


def _draft(machine: Machine, queue: Target, agent: str, nonce: bytes, text: str, extras: Extras, facts: Facts) -> Draft:
    place = Place(seed_of(machine.keys.public.raw, nonce), (Address(machine.name, agent),))
    mail = mail_draft(queue.party(), agent, queue.id, place, text, extras, nonce=nonce, follows=None, is_question=False)
    mail = mail._replace(body={**mail.body, "batch": facts.batch, "position": facts.position})
    return writing.for_the_channel(
        machine, queue, mail, Work(round=facts.round, key=facts.key, is_batched=bool(facts.batch))
    )
