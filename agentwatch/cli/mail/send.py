"""`mail send` and `mail reply`, and the sending that `mail ask` shares."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple

from agentwatch import errors, limits
from agentwatch.cli.core import inputs
from agentwatch.cli.core.console import row
from agentwatch.cli.core.run import Run
from agentwatch.cli.mail import envelopes
from agentwatch.deadlines import Deadline
from agentwatch.machine.attachments import spool
from agentwatch.machine.links import linking
from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import reading, sending
from agentwatch.machine.mail.sending import Outgoing, Sent
from agentwatch.machine.mail.unreported import Unreported
from agentwatch.machine.store import messages, outbox, threads
from agentwatch.machine.store.messages import Message
from agentwatch.machine.store.outbox import Queued
from agentwatch.machine.sync import exchange
from agentwatch.machine.tunnel import wake_state
from agentwatch.wire import guards
from agentwatch.wire.encoding import Json
from agentwatch.wire.names import agent_address
from agentwatch.wire.reasons import BEHIND, NOT_UPLOADED, Reason
from agentwatch.wire.routes import COPY
from agentwatch.wire.threads import Extras


class Manner(NamedTuple):
    is_quiet: bool = False
    no_reply: bool = False
    is_question: bool = False
    outlasts_an_outage: bool = True


class Posted(NamedTuple):
    mail: Message
    sent: Sent
    unseen: list[str]  # The messages of its thread that its writer has not seen.
    queued_copies: list[Queued]


def send(run: Run) -> None:
    _post_and_show(run, partial(to_the_agent_named, run))


def reply(run: Run) -> None:
    _post_and_show(run, partial(_to_the_sender, run))


@contextmanager
def until_reported(run: Run) -> Iterator[Unreported]:
    """Around a send and the printing of its result."""
    unreported = Unreported()
    try:
        yield unreported
    finally:
        if run.console.has_delivered:
            unreported.end()
        unreported.close()


def post(run: Run, addressed: Callable[[Machine], Outgoing], manner: Manner, unreported: Unreported) -> Posted:
    """The text and the files are read before the lock is taken, and uploaded after it is freed."""
    args, sent, is_in_doubt = run.args, None, False
    is_bare = args.attach and args.text is None and args.text_file is None
    text = "" if is_bare else inputs.mail_text(args.text, args.text_file)
    if note := inputs.newline_note(args.text):
        run.console.note(note)
    extras = Extras(spool.seal(run.home, args.attach, allow_secret=args.allow_secret), manner.no_reply)
    deadline = Deadline(limits.OUTAGE_WAIT)
    try:
        with run.visit(wanted=[args.id] if "id" in args else ()) as machine:
            if not args.allow_secret:
                guards.refuse_secret(text, machine.keys)
            outgoing = addressed(machine)._replace(text=text, key=args.key, extras=extras, copy_all=args.copy_all)
            outgoing = outgoing._replace(is_quiet=manner.is_quiet, is_question=manner.is_question)
            sent = sending.send(machine, outgoing, unreported)
            mail = _first_try(run, machine, sent)
            unseen = threads.unseen(machine.store, mail.agent, mail.thread)
        mail = _uploaded(run, mail, sent)
        if manner.outlasts_an_outage and mail.state == "queued" and run.outage and not run.has_gateway:
            mail = _after_the_outage(run, mail, sent, deadline)
        copies = queued_copies(run) if sent.has_copies or (sent.is_repeat and run.is_diskless) else []
    except errors.MaybeSent:
        is_in_doubt = True
        raise
    except sending.LOCAL_FAILURES as error:
        if sent is None:
            raise
        raise sending.in_doubt(sent.id, error) from error
    finally:
        if not is_in_doubt and (sent is None or sent.is_repeat):
            spool.discard(run.home, extras.attachments)
    return Posted(mail, sent, unseen, copies)


def to_the_agent_named(run: Run, machine: Machine) -> Outgoing:
    args = run.args
    to = agent_address(args.to, home=machine.name)
    if "/" not in args.to and to.machine == machine.name and to.agent not in (*machine.agents.active, *machine.users):
        sending.refuse_machine_as_agent(machine, to.agent)
        run.console.note(f"A bare name means an agent of this machine. For one elsewhere, write MACHINE/{to.agent}.")
    sending.refuse_own_agent(machine, to)
    if to.machine != machine.name:
        run.sync(machine)
    return Outgoing(
        run.agent, to, thread=sending.joined_thread(machine, run.agent, args.thread) if args.thread else None
    )


def record_of(run: Run, posted: Posted) -> Json:
    mail, sent, unseen, copies = posted
    refused = [queued.recipient for queued in run.findings.refused if queued.type == COPY]
    uncopied = [str(address) for address in dict.fromkeys([*sent.strangers, *sent.unlinked, *refused])]
    record = {"id": mail.id, "thread": mail.thread, "to": str(mail.recipient), "state": mail.state}
    more = {"wake": envelopes.wake(mail).to_json(), "repeat": sent.is_repeat, "uncopied": uncopied}
    return record | more | {"unseen": len(unseen), "queued_copies": len(copies)}


def line_of(run: Run, posted: Posted) -> str:
    mail, why = posted.mail, "with this key" if run.args.key else "by a command that was cut off"
    return row(
        mail.id,
        f"to {mail.recipient}",
        mail.thread != mail.id and f"thread {mail.thread}",
        mail.state,
        mail.state != "queued" and envelopes.wake_words(envelopes.wake(mail)),
        posted.sent.is_repeat and f"sent before {why}",
    )


def queued_copies(run: Run) -> list[Queued]:
    with run.locked(), closing(Machine(run.home, run.clock)) as machine:
        return [queued for queued in outbox.pending(machine.store) if queued.type == COPY]


def report_queued(run: Run, posted: Posted, result: tuple[Json, list[str]] | None) -> None:
    """Say what of the send is still in the outbox, if anything is."""
    mail, copies, stalls = posted.mail, posted.queued_copies, run.findings.stalls
    if mail.state == "queued":
        otherwise = Reason(NOT_UPLOADED if mail.extras.attachments else BEHIND)
        reason = stalls.of_link(mail.link) or stalls.of_posts.get(mail.id) or otherwise
        run.report_queued("The mail is queued", reason.words(mail.recipient), result)
    elif copies:
        what = f"The thread is incomplete for its other readers, with {len(copies):,} of its copies still queued"
        run.report_queued(what, run.findings.why_it_waits(copies[0]), result)


def _post_and_show(run: Run, addressed: Callable[[Machine], Outgoing]) -> None:
    args = run.args
    if args.expect_reply and (args.quiet or args.no_reply):
        flag = "--quiet" if args.quiet else "--no-reply"
        raise errors.Usage(f"--expect-reply and {flag} contradict each other.", "Give one of them.")
    with until_reported(run) as unreported:
        posted = post(run, addressed, Manner(args.quiet, args.no_reply, args.expect_reply), unreported)
        record, lines = record_of(run, posted), [line_of(run, posted), *envelopes.unseen(posted.mail, posted.unseen)]
        report_queued(run, posted, (record, lines))
        run.console.show(record, lines)


def _to_the_sender(run: Run, machine: Machine) -> Outgoing:
    # As for a send, this refusal comes before anything is pulled.
    if (known := reading.find(machine, run.args.id, run.named_agent)) and known.folder == messages.IN:
        sending.refuse_own_agent(machine, known.sender)
    if not (known and known.sender.machine == machine.name):
        run.sync(machine)
    return sending.answer(machine, run.message(machine, run.args.id))


def _first_try(run: Run, machine: Machine, sent: Sent) -> Message:
    mail = _stored(machine, sent)
    if mail.recipient.machine == machine.name:
        wake_state.forecast_local(machine, mail, has_gateway=run.has_gateway)
    elif sent.is_repeat or any(queued.id == sent.id for queued in outbox.ready(machine.store)):
        run.sync(machine, wakes_of=(sent.id,) if sent.is_repeat else ())
    mail = _unless_refused(run, machine, sent)
    for address in sent.strangers:
        run.console.note(
            f"{address} gets no copy: it is in the thread, but you have not been shown that. "
            "It gets later ones after mail thread, or with --copy-all."
        )
    for address in sent.unlinked:
        start = linking.start(machine, address.machine)
        run.console.note(f"{address} gets no copy: there is no link with {address.machine}. To make one: {start}")
    return mail


def _uploaded(run: Run, mail: Message, sent: Sent) -> Message:
    if mail.state == "queued" and run.upload(wait=True):
        with run.revisit() as machine:
            return _unless_refused(run, machine, sent)
    return mail


def _after_the_outage(run: Run, mail: Message, sent: Sent, deadline: Deadline) -> Message:
    """The first send of an outage goes on trying, since no later command may come to send it."""
    with run.revisit() as machine:
        is_first = exchange.is_first_to_meet_the_outage(machine)
    while is_first and mail.state == "queued" and run.outage and run.outlast_outage(deadline):
        with run.revisit() as machine:
            run.sync(machine)
            mail = _unless_refused(run, machine, sent)
        mail = _uploaded(run, mail, sent)
    return mail


def _unless_refused(run: Run, machine: Machine, sent: Sent) -> Message:
    mail = _stored(machine, sent)
    if error := sending.refusal(machine, mail, sent):
        run.take_refusal(sent.id)
        if not sent.is_repeat:
            sending.take_back(machine, mail)
        raise error
    return mail


def _stored(machine: Machine, sent: Sent) -> Message:
    """By its row: mail whose --key conflicts at the provisioner has to give up its id."""
    found = messages.select(machine.store, "seq = ? AND folder = 'out'", sent.seq)
    if not found:
        hint = "It may have arrived. Ask its recipient before you send it again."
        raise errors.UnknownId(f"{sent.id} left the store while it was being sent.", hint)
    return found[0]
