"""`mail send` and `mail reply`, and the sending that `mail ask` shares."""

from collections.abc import Callable
from functools import partial

from agentwatch import errors
from agentwatch.cli import envelopes, inputs
from agentwatch.cli.console import row
from agentwatch.cli.lifecycle import Run
from agentwatch.machine import bells, linking, messages, outbox, sending, spool
from agentwatch.machine.machine import Machine
from agentwatch.machine.messages import Message
from agentwatch.machine.sending import Outgoing, Sent
from agentwatch.wire import guards
from agentwatch.wire.encoding import Json
from agentwatch.wire.names import agent_address
from agentwatch.wire.reasons import NOT_UPLOADED, Reason
from agentwatch.wire.routes import COPY
from agentwatch.wire.threads import Extras


def send(run: Run) -> None:
    _show(run, *post(run, partial(to_the_agent_named, run), is_quiet=run.args.quiet, no_reply=run.args.no_reply))


def reply(run: Run) -> None:
    args = run.args
    try:
        _show(run, *post(run, partial(_to_the_sender, run), is_quiet=args.quiet, no_reply=args.no_reply))
    except errors.KeyConflict:
        if args.key != args.id:
            raise
        hint = "Send nothing. Only for a further answer, leave out --key."
        raise errors.KeyConflict(f"{args.id} has been answered already, perhaps by another run.", hint) from None


def post(
    run: Run, addressed: Callable[[Machine], Outgoing], *, is_quiet: bool = False, no_reply: bool = False
) -> tuple[Message, Sent]:
    """The text and the files are read before the lock is taken, and uploaded after it is freed."""
    args, sent, is_in_doubt = run.args, None, False
    is_bare = args.attach and args.text is None and args.text_file is None
    text = "" if is_bare else inputs.mail_text(args.text, args.text_file)
    if not args.allow_secret:
        guards.refuse_secret(text)
    extras = Extras(spool.seal(run.home, args.attach, allow_secret=args.allow_secret), no_reply)
    try:
        with run.visit() as machine:
            if not args.allow_secret:
                guards.refuse_own_key(text, machine.keys)
            outgoing = addressed(machine)._replace(text=text, key=args.key, extras=extras, is_quiet=is_quiet)
            sent = sending.send(machine, outgoing)
            mail = _first_try(run, machine, sent)
        if mail.state == "queued" and run.upload(wait=True):
            with run.revisit() as machine:
                mail = _unless_refused(run, machine, sent)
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
    return mail, sent


def to_the_agent_named(run: Run, machine: Machine) -> Outgoing:
    args = run.args
    to = agent_address(args.to, home=machine.name)
    if to.machine == machine.name and "/" not in args.to and to.agent not in machine.agents.last_active:
        meant = f"{to.agent}/AGENT" if machine.links.standing(to.agent) else f"MACHINE/{to.agent}"
        run.console.note(f"A bare name means an agent of this machine. For one elsewhere, write {meant}.")
    sending.refuse_own_agent(machine, to)
    if to.machine != machine.name:
        run.sync(machine)
    return Outgoing(
        run.agent, to, thread=sending.joined_thread(machine, run.agent, args.thread) if args.thread else None
    )


def record_of(run: Run, mail: Message, sent: Sent) -> Json:
    refused = [queued.recipient for queued in run.findings.refused if queued.type == COPY]
    uncopied = [str(address) for address in dict.fromkeys([*sent.unlinked, *refused])]
    record = {"id": mail.id, "thread": mail.thread, "to": str(mail.recipient), "state": mail.state}
    return record | {"wake": envelopes.wake(mail).to_json(), "repeat": sent.is_repeat, "uncopied": uncopied}


def line_of(mail: Message, sent: Sent) -> str:
    return row(
        mail.id,
        f"to {mail.recipient}",
        mail.thread != mail.id and f"thread {mail.thread}",
        mail.state,
        mail.state != "queued" and envelopes.wake_words(envelopes.wake(mail)),
        sent.is_repeat and "sent before with this key",
    )


def report_queued(run: Run, mail: Message, result: tuple[Json, list[str]]) -> None:
    reason = run.stall(mail.link, mail.recipient) or Reason(NOT_UPLOADED).words(mail.recipient)
    run.report_queued("The mail is queued", reason, result)


def _to_the_sender(run: Run, machine: Machine) -> Outgoing:
    # As for a send, this refusal comes before anything is pulled.
    if (known := messages.find(machine.store, run.args.id)) and known.folder == messages.IN:
        sending.refuse_own_agent(machine, known.sender)
    if not (known and known.sender.machine == machine.name):
        run.sync(machine)
    return sending.answer(machine, run.message(machine, run.args.id))


def _first_try(run: Run, machine: Machine, sent: Sent) -> Message:
    mail = _stored(machine, sent)
    if mail.recipient.machine == machine.name:
        bells.forecast_local(machine, mail, has_gateway=run.has_gateway)
    elif sent.is_repeat or any(queued.id == sent.id for queued in outbox.ready(machine.store)):
        run.sync(machine, wakes_of=(sent.id,) if sent.is_repeat else ())
    mail = _unless_refused(run, machine, sent)
    for address in sent.unlinked:
        start = linking.start(machine, address.machine)
        run.console.note(f"{address} gets no copy: there is no link with {address.machine}. To make one: {start}")
    return mail


def _unless_refused(run: Run, machine: Machine, sent: Sent) -> Message:
    mail = _stored(machine, sent)
    if mail.reason:
        run.take_refusal(sent.id)
        if not sent.is_repeat:
            sending.take_back(machine, mail)
        raise mail.reason.error(mail.recipient)
    return mail


def _stored(machine: Machine, sent: Sent) -> Message:
    """By its row: mail whose --key conflicts at the provisioner has to give up its id."""
    found = messages.select(machine.store, "seq = ? AND folder = 'out'", sent.seq)
    if not found:
        hint = "It may have arrived. Ask its recipient before you send it again."
        raise errors.UnknownId(f"{sent.id} left the store while it was being sent.", hint)
    return found[0]


def _show(run: Run, mail: Message, sent: Sent) -> None:
    record, lines = record_of(run, mail, sent), [line_of(mail, sent)]
    if mail.state == "queued":
        report_queued(run, mail, (record, lines))
    run.console.show(record, lines)
