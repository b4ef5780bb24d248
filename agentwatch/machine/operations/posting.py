"""One send from start to end: the guards, the commit to the outbox, the first try and the uploads."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from agentwatch import errors, limits
from agentwatch.deadlines import Deadline
from agentwatch.machine.attachments import spool
from agentwatch.machine.links import linking
from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import reading, sending, withdrawing
from agentwatch.machine.mail.sending import Outgoing, Sent
from agentwatch.machine.mail.unreported import Unreported
from agentwatch.machine.operations import lookups, reports
from agentwatch.machine.store import messages, outbox, threads
from agentwatch.machine.store.messages import Message
from agentwatch.machine.store.outbox import Queued
from agentwatch.machine.sync import exchange
from agentwatch.machine.teams import pairing
from agentwatch.machine.tunnel import wake_state
from agentwatch.machine.visit import Visit
from agentwatch.wire import guards
from agentwatch.wire.names import Address, agent_address
from agentwatch.wire.reasons import BEHIND, GONE, NOT_UPLOADED, Reason
from agentwatch.wire.routes import COPY
from agentwatch.wire.threads import Extras


class Content(NamedTuple):
    """What a writer chooses about a mail, besides where it goes."""

    text: str | None = None  # It may be left out if there is an attachment.
    attach: Sequence[Path] = ()
    key: str | None = None
    allow_secret: bool = False
    copy_all: bool = False
    is_question: bool = False
    is_quiet: bool = False
    no_reply: bool = False


class Posted(NamedTuple):
    mail: Message
    sent: Sent
    unseen: list[str]  # The messages of its thread that its writer has not seen.


class _AddedByAnother(errors.KeyConflict):
    """Another member has added the same job with the same --key."""

    def __init__(self, message: str, job: Message) -> None:
        super().__init__(message, f"Its id is {job.id}, and its result goes to that member.")
        self.job = job


def send(visit: Visit, to: str, thread: str | None, content: Content, unreported: Unreported) -> Posted:
    def addressed(machine: Machine) -> Outgoing:
        address = agent_address(to, home=machine.name)
        if (
            "/" not in to
            and address.agent not in (*machine.agents.active, *machine.users)
            and address.machine == machine.name
        ):
            sending.refuse_machine_as_agent(machine, name := address.agent)
            visit.reporter.note(f"A bare name means an agent of this machine. For one elsewhere, write MACHINE/{name}.")
        sending.refuse_own_agent(machine, address)
        if content.key and visit.findings.only is not None:  # An earlier run may have sent it.
            visit.findings.only += (sending.keyed_id(machine, visit.agent, content.key.strip()),)
        if address.machine != machine.name:
            known = threads.find(machine.store, visit.agent, thread) if thread and machine.teams else None
            pull_for(visit, machine, [address, *_participants(machine, visit.agent, known.id if known else None)])
        joined = sending.joined_thread(machine, visit.agent, thread) if thread else None
        return Outgoing(visit.agent, address, thread=joined)

    return post(visit, addressed, content, unreported, wanted=[thread] if thread else [])


def reply(visit: Visit, prefix: str, content: Content, unreported: Unreported) -> Posted:
    def addressed(machine: Machine) -> Outgoing:
        # As for a send, this refusal comes before anything is pulled.
        if (known := reading.find(machine, prefix, visit.named_agent)) and known.folder == messages.IN:
            sending.refuse_own_agent(machine, known.sender)
        if not (known and known.sender.machine == machine.name):
            pull_for(visit, machine, _participants(machine, known.agent, known.thread) if known else [])
        return sending.answer(machine, lookups.message(visit, machine, prefix))

    return post(visit, addressed, content, unreported, wanted=[prefix])


def check_text(text: str) -> str:
    try:
        size = len(text.encode())
    except UnicodeEncodeError as error:
        raise errors.BadText(f"The text has half a character at index {error.start}.", "Take it out.") from None
    if not text.strip():
        raise errors.BadText("The text is empty.")
    if size > limits.TEXT_BYTES:
        raise errors.TextTooLarge
    return text


def uncopied(visit: Visit, posted: Posted) -> list[Address]:
    """The thread's participants who get no copy of the mail."""
    refused = [queued.recipient for queued in visit.findings.refused if queued.type == COPY]
    return list(dict.fromkeys([*posted.sent.strangers, *posted.sent.unlinked, *refused]))


def queued_copies(visit: Visit, posted: Posted) -> list[Queued]:
    may_be_its_own = posted.sent.has_copies or (posted.sent.is_repeat and visit.is_diskless)
    return [queued for queued in visit.queued if queued.type == COPY] if may_be_its_own else []


def report_queued(visit: Visit, posted: Posted) -> errors.NotSent | None:
    """Say what of the send is still in the outbox. Return the error to raise, if the outbox ends with this run."""
    mail = posted.mail
    if mail.state == "queued":
        reason = lookups.stall(visit, mail) or Reason(NOT_UPLOADED if mail.extras.attachments else BEHIND)
        return reports.queued(visit, "The mail is queued", reason.words(mail.recipient))
    if copies := queued_copies(visit, posted):
        what = f"The thread is incomplete for its other readers, with {len(copies):,} of its copies still queued"
        return reports.queued(visit, what, visit.findings.why_it_waits(copies[0]))
    return None


def post(
    visit: Visit,
    addressed: Callable[[Machine], Outgoing],
    content: Content,
    unreported: Unreported,
    wanted: Sequence[str],
    *,
    may_be_empty: bool = False,
) -> Posted:
    """The files are read before the lock is taken, and uploaded after it is freed."""
    if content.is_question and (content.is_quiet or content.no_reply):
        flag = "--quiet" if content.is_quiet else "--no-reply"
        raise errors.Usage(f"--expect-reply and {flag} contradict each other.", "Give one of them.")
    if content.key is not None and not content.key.strip():  # An unset variable would make all sends one.
        raise errors.Usage("The --key is empty.", "Give a word that names this message, or leave out --key.")
    is_textless = content.text is None and (content.attach or may_be_empty)
    text = "" if is_textless else check_text(content.text or "")
    allow_secret = content.allow_secret is True  # A program may pass "false", straight from a variable.
    extras = Extras(spool.seal(visit.home, content.attach, allow_secret=allow_secret), content.no_reply)
    deadline, sent, is_in_doubt = Deadline(limits.OUTAGE_WAIT), None, False
    try:
        with visit.open(wanted=wanted, reads_no_mail=True) as machine:
            if not allow_secret:
                guards.refuse_secret(text, machine.keys)
            outgoing = addressed(machine)._replace(
                text=text, key=content.key and content.key.strip(), extras=extras, copy_all=content.copy_all
            )
            outgoing = outgoing._replace(is_quiet=content.is_quiet, is_question=content.is_question)
            _meet_newcomers(visit, machine, outgoing)
            sent = _commit(visit, machine, outgoing, unreported)
            mail = _first_try(visit, machine, sent)
            unseen = threads.unseen(machine.store, mail.agent, mail.thread)
        mail = _uploaded(visit, mail, sent)
        # A visit with a time-out goes on to wait, and so tries again by itself.
        if mail.state == "queued" and visit.outage and not (visit.has_timeout or visit.has_gateway):
            mail = _after_the_outage(visit, mail, sent, deadline)
    except _AddedByAnother as twin:
        if content.is_question or sent is None:
            raise
        return Posted(twin.job, sent._replace(id=twin.job.id, is_repeat=True), [])
    except errors.MaybeSent:
        is_in_doubt = True
        raise
    except sending.LOCAL_FAILURES as error:
        if sent is None:
            raise
        raise sending.in_doubt(sent.id, error) from error
    finally:
        if not is_in_doubt and (sent is None or sent.is_repeat):
            spool.discard(visit.home, extras.attachments)
    return Posted(mail, sent, unseen)


def pull_for(visit: Visit, machine: Machine, readers: Sequence[Address]) -> None:
    """Pull, and have the same exchange bring the memberships of those whom the mail may go to."""
    visit.findings.members_of = pairing.to_ask_for(machine, readers)
    visit.findings.met.update(visit.findings.members_of)
    visit.findings.channel = readers[0] if readers and readers[0].machine in visit.findings.members_of else None
    try:
        visit.sync(machine)
    finally:
        visit.findings.members_of, visit.findings.channel = (), None


def _meet_newcomers(visit: Visit, machine: Machine, mail: Outgoing) -> None:
    """Ask for the participants whom the pull has only just brought, and who have not written here themselves."""
    others = _participants(machine, mail.agent, mail.thread.id if mail.thread else None)
    unmet = [each for each in others if each.machine not in visit.findings.met]
    user = machine.users.get(mail.agent)
    if any(not pairing.pair_with(machine, name, user) for name in pairing.to_ask_for(machine, unmet)):
        pull_for(visit, machine, unmet)


def _participants(machine: Machine, agent: str, thread: str | None) -> list[Address]:
    return threads.participants(machine.store, agent, thread) if thread and machine.teams else []


def _commit(visit: Visit, machine: Machine, mail: Outgoing, unreported: Unreported) -> Sent:
    try:
        return sending.send(machine, mail, unreported)
    except (errors.Gone, errors.UnknownChannel):
        visit.require_provisioner(f"Not sent: only the provisioner can say whether {mail.to} is in the team.")
        raise


def _first_try(visit: Visit, machine: Machine, sent: Sent) -> Message:
    mail = _stored(machine, sent)
    if mail.recipient.machine == machine.name and not mail.purpose:
        wake_state.forecast_local(machine, mail, has_gateway=visit.has_gateway)
    elif sent.is_repeat or any(queued.id == sent.id for queued in outbox.ready(machine.store)):
        visit.sync(machine, wakes_of=(sent.id,) if sent.is_repeat and not mail.purpose else ())
    mail = _unless_refused(visit, machine, sent)
    for address in sent.strangers:
        visit.reporter.note(
            f"{address} gets no copy: it is in the thread, but you have not been shown that. "
            "It gets later ones after mail thread, or with --copy-all."
        )
    for address in sent.unlinked:
        if isinstance(pairing.why_no_pair(machine, address, machine.users.get(mail.agent)), errors.Gone):
            visit.reporter.note(f"{address} gets no copy: {Reason(GONE).words(address)}.")
            continue
        start = linking.start(machine, address.machine)
        visit.reporter.note(f"{address} gets no copy: there is no link with {address.machine}. To make one: {start}")
    return mail


def _uploaded(visit: Visit, mail: Message, sent: Sent) -> Message:
    if mail.state == "queued" and visit.upload(wait=True):
        with visit.reopen() as machine:
            return _unless_refused(visit, machine, sent)
    return mail


def _after_the_outage(visit: Visit, mail: Message, sent: Sent, deadline: Deadline) -> Message:
    """The first send of an outage goes on trying, since no later command may come to send it."""
    with visit.reopen() as machine:
        is_first = exchange.is_first_to_meet_the_outage(machine)
    while is_first and mail.state == "queued" and visit.outage and visit.outlast_outage(deadline):
        with visit.reopen() as machine:
            visit.sync(machine)
            mail = _unless_refused(visit, machine, sent)
        mail = _uploaded(visit, mail, sent)
    return mail


def _unless_refused(visit: Visit, machine: Machine, sent: Sent) -> Message:
    mail = _stored(machine, sent)
    if error := sending.refusal(machine, mail, sent):
        reason = reports.take_refusal(visit, sent.id)
        if not sent.is_repeat:
            withdrawing.take_back(machine, mail)
        if reason and reason.id:
            raise _AddedByAnother(
                error.message, mail._replace(id=reason.id, thread=reason.id, state="held", reason=None)
            )
        raise error
    return mail


def _stored(machine: Machine, sent: Sent) -> Message:
    """Find the mail by its row, since mail whose --key conflicts at the provisioner has to give up its id."""
    found = messages.sent_by_seq(machine.store, sent.seq)
    if not found:
        hint = "It may have arrived. Ask its recipient before you send it again."
        raise errors.UnknownId(f"{sent.id} left the store while it was being sent.", hint)
    return found
