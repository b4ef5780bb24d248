"""`mail send`, `mail reply` and `mail outbox`."""

from agentwatch import errors
from agentwatch.cli import envelopes, inputs
from agentwatch.cli.console import counted, row, with_rest
from agentwatch.cli.lifecycle import Run
from agentwatch.machine import bells, linking, messages, sending
from agentwatch.machine.machine import Machine
from agentwatch.machine.messages import Message
from agentwatch.machine.outbox import Queued, pending
from agentwatch.machine.patience import Patience
from agentwatch.machine.sending import Outgoing, Sent
from agentwatch.times import rfc3339
from agentwatch.wire.names import agent_address
from agentwatch.wire.routes import COPY


def send(run: Run) -> None:
    args = run.args
    text = inputs.mail_text(args.text, args.text_file)
    with run.visit() as machine:
        to = agent_address(args.to, home=machine.name)
        if to.machine == machine.name and "/" not in args.to and to.agent not in machine.agents.last_active:
            meant = f"{to.agent}/AGENT" if machine.links.standing(to.agent) else f"MACHINE/{to.agent}"
            run.console.note(f"A bare name means an agent of this machine. For one elsewhere, write {meant}.")
        sending.refuse_own_agent(machine, to)
        if to.machine != machine.name:
            run.sync(machine)
        thread = sending.joined_thread(machine, run.agent, args.thread) if args.thread else None
        mail, sent = _post(run, machine, Outgoing(run.agent, to, text, thread, key=args.key))
    _show(run, mail, sent)


def reply(run: Run) -> None:
    text = inputs.mail_text(run.args.text, run.args.text_file)
    with run.visit() as machine:
        # As in `send`, this refusal comes before anything is pulled.
        if (known := messages.find(machine.store, run.args.id)) and known.folder == messages.IN:
            sending.refuse_own_agent(machine, known.sender)
        if not (known and known.sender.machine == machine.name):
            run.sync(machine)
        message = messages.find(machine.store, run.args.id)
        if message is None:
            raise run.unknown([run.args.id])
        mail, sent = _post(run, machine, sending.answer(machine, message, text, run.args.key))
    _show(run, mail, sent)


def outbox(run: Run) -> None:
    patience = Patience(run.args.timeout if run.args.flush else 0)
    while True:
        with run.visit() as machine:
            run.settle(machine)
            queued = pending(machine.store)
        if not queued or patience.is_over:
            break
        run.tell_outage("Still trying.")
        run.console.flush_notes()
        patience.back_off()

    listed, more = queued[: run.args.limit], len(queued[run.args.limit :])
    items = [
        {"id": item.id, "type": item.type, "to": str(item.recipient), "bytes": item.size}
        | {"expires_at": rfc3339(item.expires_at), "reason": _why_queued(run, item)}
        for item in listed
    ]
    record = {"items": items, "more": more, "synced": run.synced}
    lines = [row(item.id, item.type, f"to {item.recipient}", _why_queued(run, item)) for item in listed]
    if queued and run.args.flush:
        failure = errors.Timeout(f"The outbox still holds {counted(len(queued), 'item')}.")
        run.console.show(record | {"error": failure.to_json()}, with_rest(lines, more))
        raise failure
    run.console.show(record, with_rest(lines, more) or ["The outbox is empty."])


def _post(run: Run, machine: Machine, outgoing: Outgoing) -> tuple[Message, Sent]:
    sent = sending.send(machine, outgoing)
    mail = messages.sent(machine.store, sent.id)
    assert mail is not None
    if mail.recipient.machine == machine.name:
        bells.forecast_local(machine, mail, has_gateway=run.has_gateway)
    else:
        run.sync(machine, wakes_of=(sent.id,) if sent.is_repeat else ())
    mail = messages.refreshed(machine.store, mail)
    if mail.reason:
        run.take_refusal(sent.id)
        if not sent.is_repeat:
            sending.take_back(machine, mail)
        raise mail.reason.error(mail.recipient)
    for address in sent.unlinked:
        start = linking.start(machine, address.machine)
        run.console.note(f"{address} gets no copy: there is no link with {address.machine}. To make one: {start}")
    return mail, sent


def _show(run: Run, mail: Message, sent: Sent) -> None:
    if mail.state == "queued":
        run.tell_outage(f"The mail is queued. {run.until_sent}")
        if reason := run.findings.stalled.get(mail.link):
            run.console.note(f"The mail is queued: {reason.words(mail.recipient)}. {run.until_sent}")
    refused = [queued.recipient for queued in run.findings.refused if queued.type == COPY]
    wake = envelopes.wake(mail)
    record = {"id": mail.id, "thread": mail.thread, "to": str(mail.recipient), "state": mail.state}
    uncopied = [str(address) for address in dict.fromkeys([*sent.unlinked, *refused])]
    line = row(
        mail.id,
        f"to {mail.recipient}",
        mail.thread != mail.id and f"thread {mail.thread}",
        mail.state,
        mail.state != "queued" and envelopes.wake_words(wake),
        sent.is_repeat and "sent before with this key",
    )
    run.console.show(record | {"wake": wake.to_json(), "repeat": sent.is_repeat, "uncopied": uncopied}, [line])


def _why_queued(run: Run, item: Queued) -> str | None:
    reason = run.findings.stalled.get(item.link)
    return reason.words(item.recipient) if reason else None
