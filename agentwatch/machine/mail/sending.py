"""Sending mail: the checks, the mail itself and its silent copies, all in one transaction."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from agentwatch import errors, limits
from agentwatch.machine.attachments import uploads
from agentwatch.machine.channels import writing
from agentwatch.machine.channels.writing import Target
from agentwatch.machine.items import intake
from agentwatch.machine.links import linking, shared_agents
from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import reading, withdrawing
from agentwatch.machine.mail.unreported import Unreported
from agentwatch.machine.state.agents import filled_in
from agentwatch.machine.store import messages, stored_channels, threads
from agentwatch.machine.store.messages import Message
from agentwatch.machine.store.stored_leases import Lease
from agentwatch.machine.store.threads import Thread
from agentwatch.machine.teams import pairing
from agentwatch.program import command_line, elsewhere
from agentwatch.wire import grants, guards
from agentwatch.wire.encoding import base32, to_json
from agentwatch.wire.ids import ID_LENGTH, NONCE_BYTES, PREFIX_LENGTH, id_of, seed_of
from agentwatch.wire.items import Draft, id_for, long_hold_end
from agentwatch.wire.links import Link
from agentwatch.wire.names import ASSISTANT, Address
from agentwatch.wire.routes import Work
from agentwatch.wire.sending import Readers, copy_draft, mail_draft, sort_readers
from agentwatch.wire.teams.team import Pair
from agentwatch.wire.threads import Extras, Letter, Place, participants_with, read_mail

LOCAL_FAILURES = (errors.DiskFull, errors.FileFailed, errors.LockBusy)


class Outgoing(NamedTuple):
    agent: str
    to: Address
    text: str = ""
    thread: Thread | None = None
    answers: Message | None = None
    key: str | None = None
    user: str | None = None  # Whose link it takes, if its agent is not a session.
    extras: Extras = Extras()
    is_quiet: bool = False
    is_question: bool = False
    copy_all: bool = False  # Also to participants whom its writer has not been shown.
    lease: Lease | None = None  # Of the job that it is the result of, if it `answers` that, or else a question about.
    together: tuple[Address, ...] = ()  # All the recipients, if this is one mail of a send to several.

    @property
    def is_lead(self) -> bool:
        """Whether it has the id that a single mail would have. The order in which a list is typed does not matter."""
        return self.to == min(self.together, default=self.to)

    @property
    def work(self) -> Work:
        return Work(self.lease.job, self.lease.id, is_result=self.answers is not None) if self.lease else Work()

    @property
    def reply_to(self) -> str | None:
        return self.answers.id if self.answers else None

    @property
    def is_only_answer(self) -> bool:
        """A reply whose key is the id of the mail that it answers goes only if no other has."""
        key = (self.key or "").lower()
        return len(key) >= PREFIX_LENGTH and (self.reply_to or "").startswith(key)


class Sent(NamedTuple):
    id: str
    seq: int
    is_repeat: bool = False
    is_only_answer: bool = False
    unlinked: tuple[Address, ...] = ()  # Participants who get no copy, since no link leads there,
    strangers: tuple[Address, ...] = ()  # or since the writer has not been shown them.
    has_copies: bool = False


class _Identified(NamedTuple):
    mail: Outgoing
    target: Target | None
    nonce: bytes
    digest: str | None
    seed: bytes
    id: str
    earlier: Message | None  # The same mail, if it has gone before.


class Ready(NamedTuple):
    """A mail that has passed this machine's checks, and is yet to be committed."""

    mail: Outgoing
    id: str
    draft: Draft
    user: str | None
    is_local: bool
    history: list[Message]
    readers: Readers


def refuse_machine_as_agent(machine: Machine, name: str) -> None:
    """Refuse a bare name that is a linked machine's: its writer has left the agent out."""
    if links := machine.links.standing(name):
        known = agents_known_at(machine, links)
        hint = f"Write {name}/AGENT." + (f" Known here: {', '.join(f'{name}/{a}' for a in known)}" if known else "")
        raise errors.Usage(f"{name} is a machine, and mail goes to one of its agents.", hint)


def agents_known_at(machine: Machine, links: Sequence[Link]) -> list[str]:
    """Some agents at the other end: from its list, and from the latest mail that came from there or got there."""
    listed = [
        name
        for link in links
        if (roster := shared_agents.get(machine.store, link, is_ours=False))
        for name in roster.agents
    ]
    latest = messages.correspondents(machine.store, limits.BATCH_ITEMS)
    met = [address.agent for address in latest if address.machine == links[0].machine]
    return list(dict.fromkeys([*listed, *met]))[: limits.LISTED]


def refuse_own_agent(machine: Machine, to: Address) -> None:
    """Refuse mail between a mailbox machine's own agents. A tunnel machine's sessions have no other channel."""
    if to.machine != machine.name or machine.is_tunnel:
        return
    hint = None
    if tool := machine.settings.agent_messaging:
        tool = filled_in(tool, to.agent, machine.agents.newest_chat(to.agent))
        hint = f"Talk to your own agents with your platform's own messaging: {tool}"
    raise errors.OwnAgent(f"{to} is an agent on this machine. agentwatch mail is for agents on other machines.", hint)


def joined_thread(machine: Machine, agent: str, prefix: str) -> Thread:
    thread = threads.find(machine.store, agent, prefix)
    if thread is None or all(m.folder == messages.COPY or m.kind == "notice" for m in thread.messages):
        raise errors.UnknownThread(f"{agent} neither wrote nor got mail in a thread {prefix}.")
    return thread


def answer(machine: Machine, message: Message) -> Outgoing:
    """A reply, with no text yet. It signs as the agent that the mail went to."""
    if message.kind == "notice":
        raise errors.NotAnswerable(f"{message.id} is a notice from agentwatch itself.", "It needs no reply.")
    if message.kind == "board":
        hint = "It needs no reply. To comment on a task: agentwatch board reply --at MACHINE/PROJECT TASK TEXT"
        raise errors.NotAnswerable(f"{message.id} is a notice from a board.", hint)
    if message.purpose == "job" and message.folder == messages.IN:
        done, ask = (command_line("job", verb, message.id, "--text", "TEXT") for verb in ("done", "ask"))
        raise errors.NotAnswerable(f"{message.id} is a job.", f"To finish it: {done}. To ask its sender: {ask}")
    if message.folder != messages.IN and (message.purpose, message.folder) != ("post", messages.COPY):
        is_own = message.folder == messages.OUT
        writer = message.forwarded_by or message.sender
        is_out_of_reach = writer.machine == machine.name and not machine.is_tunnel
        other = message.recipient if is_own or is_out_of_reach else writer
        line = command_line("mail", "send", other, "--thread", message.thread, "--text", "TEXT", agent=message.agent)
        raise errors.NotAnswerable(
            f"{message.id} is {'mail that this machine sent' if is_own else 'a copy of mail to someone else'}.",
            f"To write in its thread: {line}",
        )
    refuse_own_agent(machine, message.sender)
    thread = threads.load(machine.store, message.agent, message.thread)
    return Outgoing(message.agent, message.sender, thread=thread, answers=message)


def send(machine: Machine, mail: Outgoing, unreported: Unreported | None = None) -> Sent:
    """Commit the mail to the outbox, for the next exchange to post; or, between sessions, to the inbox."""
    return send_together(machine, [mail], unreported)[0]


def send_together(
    machine: Machine,
    mails: Sequence[Outgoing],
    unreported: Unreported | None,
    check: Callable[[Sequence[Ready]], None] = lambda ready: None,
) -> list[Sent]:
    """Commit all the mails of one send that have not gone before, or none. `check` has the last word."""
    unreported = None if mails[0].key else unreported
    found = [_identify(machine, mail, unreported) for mail in mails]
    sent = {each.id: Sent(each.earlier.id, each.earlier.seq, is_repeat=True) for each in found if each.earlier}
    if new := [each for each in found if not each.earlier]:
        lead = next(each for each in found if each.mail.is_lead)
        earlier = next((each.earlier for each in found if each.earlier), None)
        if lead.mail.key and not earlier:
            _refuse_key_of_a_list(machine, lead)
        ready = [_prepare(machine, each, lead.seed, earlier) for each in new]
        check(ready)
        if unreported:
            for each in ready:
                unreported.begin(machine, each.id)
        with _naming_any_doubt(machine, ready[0].id), machine.transaction():
            now = machine.clock()
            for each in ready:
                _file(machine, each, now)
        sent |= {each.id: _sent(machine, each) for each in ready}
    return [sent[each.id] for each in found]


def _identify(machine: Machine, mail: Outgoing, unreported: Unreported | None) -> _Identified:
    target = _target(machine, mail)
    nonce, digest = _nonce_and_digest(machine, mail, target)
    seed = seed_of(machine.keys.public.raw, nonce)
    id = id_for(mail.work, seed)
    twin = unreported.take_over(machine, partial(_is_twin, machine, mail)) if unreported else None
    return _Identified(mail, target, nonce, digest, seed, id, twin or _sent_with_its_key(machine, mail, id, digest))


def _prepare(machine: Machine, identified: _Identified, seed: bytes, earlier: Message | None) -> Ready:
    """`seed` is the secret of a new thread, unless an `earlier` mail of the same send has started it."""
    mail, target, nonce, digest, _, id, _ = identified
    user = mail.user or (machine.user_of(mail.agent) if machine.is_tunnel and not mail.lease else None)
    link = target or _link_for(machine, mail, user)

    me, thread, recipients = Address(machine.name, mail.agent), mail.thread, mail.together or (mail.to,)
    if thread:
        guards.refuse_loop(thread.id, thread.dates, machine.loop_limits, machine.clock())
    present = threads.participants(machine.store, mail.agent, thread.id) if thread else []
    history = thread.shared if thread and mail.to not in present else []
    if thread and earlier:  # That mail names this recipient too, who may be new all the same.
        before = [message for message in thread.shared if message.sent_at < earlier.sent_at]
        history = [] if any(mail.to in message.place.participants for message in before) else before
    attachments = tuple(each._replace(owner=machine.fingerprint) for each in mail.extras.attachments)
    participants = (me,) if target else participants_with(present, me, *recipients)
    others = [address for address in participants if address not in (me, *recipients)]
    readers = sort_readers(
        others,
        lambda name: name == machine.name or _link_to(machine, name, user),
        _known_readers(machine, mail, others),
    )
    first = thread.messages[0] if thread else earlier
    draft = mail_draft(
        link.party(mail.to.agent) if link else machine.party(mail.to.agent),
        mail.agent,
        link.id if link else None,
        Place(first.place.secret if first else seed, participants, mail.reply_to),
        mail.text,
        mail.extras._replace(attachments=attachments, history=len(history)),
        nonce=nonce,
        follows=thread.messages[-1].sent_at if thread else None,
        is_question=mail.is_question,
    )._replace(digest=digest, is_quiet=mail.is_quiet)
    if target:
        key = writing.team_digest(target, mail.key.encode()) if mail.key and target.is_queue else None
        draft = writing.for_the_channel(machine, target, draft, Work(key=key))
    elif mail.lease:
        draft = about_the_job(machine, draft, mail.lease, mail.work)
    return Ready(mail, id, draft, user, not (link or mail.lease), history, readers)


def _file(machine: Machine, ready: Ready, now: int) -> None:
    mail, _, draft, user, is_local, history, readers = ready
    if mail.answers and mail.answers.is_unread:
        reading.take_as_read(machine, [mail.answers])
    item = intake.deliver_locally(machine, draft, now) if is_local else intake.post(machine, draft, now=now)
    letter, local_until = read_mail(item), long_hold_end(item.route.expires_at) if is_local else None
    uploads.add(machine.store, letter.id, mail.extras.attachments, local_until)
    for message in history:
        _copy(machine, messages.letter_of(machine.store, message), mail.to, letter, user)
    for address in readers.copied:
        _copy(machine, letter, address, letter, user)


def _sent(machine: Machine, ready: Ready) -> Sent:
    stored, readers = messages.sent(machine.store, ready.id), ready.readers
    assert stored is not None
    uncopied = tuple(readers.unlinked), tuple(readers.strangers)
    return Sent(ready.id, stored.seq, False, ready.mail.is_only_answer, *uncopied, bool(ready.history or any(readers)))


def about_the_job(machine: Machine, draft: Draft, lease: Lease, work: Work) -> Draft:
    """Add what a worker's item needs: the queue checks its lease."""
    queue = stored_channels.get(machine.store, lease.channel)
    assert queue is not None
    return draft._replace(team=queue.root, channel=queue.address, work=work)


def keyed_id(machine: Machine, mail: Outgoing, key: str) -> str:
    """The id that the mail has if it is sent with that key."""
    return id_of(seed_of(machine.keys.public.raw, _keyed_nonce(machine, mail, key)))


def refusal(machine: Machine, mail: Message, sent: Sent) -> errors.AgentwatchError | None:
    """The error for a mail that has failed."""
    if mail.reason and mail.reason.code == "key_conflict" and sent.is_only_answer:
        return _answered_already(mail.place.reply_to, sent.id)
    error = mail.reason.error(mail.recipient) if mail.reason else None
    if isinstance(error, errors.UnknownAgent):
        return with_known_agents(machine, error, mail.agent, mail.recipient, mail.link)
    return error


def with_known_agents(
    machine: Machine, error: errors.UnknownAgent, agent: str, to: Address, link_id: str | None
) -> errors.UnknownAgent:
    """Add to the hint where the writer finds the right name."""
    if to.machine != ASSISTANT and (link := machine.links.get(link_id)):
        known = [name for name in agents_known_at(machine, [link]) if name != to.agent]
        error.hint += f" Known here: {', '.join(known)}." if known else ""
        if grants.LIST in link.holds:
            error.hint += f" To list them: agentwatch session list --at {to.machine}"
        else:
            error.hint += " For the addresses in earlier mail: " + command_line("mail", "history", agent=agent)
    elif isinstance(machine.link_or_pair(link_id), Pair):
        error.hint += f" To list them: agentwatch who {to.machine}"
    return error


def in_doubt(id: str, error: errors.AgentwatchError) -> errors.MaybeSent:
    """Turn an error into `MaybeSent`. Its own hint would have the mail sent twice."""
    hint = f"Before you send it again, run: agentwatch mail status {id}"
    return errors.MaybeSent(f"{error.message} The mail may go all the same.", hint)


@contextmanager
def _naming_any_doubt(machine: Machine, id: str) -> Iterator[None]:
    """Raise `MaybeSent` for a failed commit that may have taken effect, as when its last sync failed."""
    try:
        yield
    except LOCAL_FAILURES as error:
        is_absent = False
        with suppress(*LOCAL_FAILURES):
            is_absent = messages.sent(machine.store, id) is None
        if is_absent:
            raise
        raise in_doubt(id, error) from error


def _sent_with_its_key(machine: Machine, mail: Outgoing, id: str, digest: str | None) -> Message | None:
    """The same mail, if it has gone before. Raise `KeyConflict` if another has taken its place."""
    earlier = messages.sent(machine.store, id)
    if earlier and earlier.reason and not earlier.was_held:  # It never got anywhere, so its key is still free.
        withdrawing.take_back(machine, earlier)
        earlier = None
    if earlier and earlier.digest == digest:
        return earlier
    if mail.answers and mail.answers.answered_by and mail.is_only_answer:
        raise _answered_already(mail.reply_to, mail.answers.answered_by)
    if earlier:
        raise errors.KeyConflict(f"That --key was used for a different message, {earlier.id}.")
    if messages.was_pruned(machine.store, id, mail.agent):
        hint = "If this is the same message, it has gone already. For another, use a new key."
        raise errors.KeyConflict(f"That --key was used for {id}, which has been pruned.", hint)
    return None


def _refuse_key_of_a_list(machine: Machine, lead: _Identified) -> None:
    """A send to several whose lead was refused leaves its id free, but a mail with that id would join their thread."""
    for message in threads.load(machine.store, lead.mail.agent, lead.id).shared:
        if message.folder == messages.OUT and message.digest and len(message.place.participants) > 2:
            raise errors.KeyConflict(f"That --key was used for a different message, {message.id}.")


def _answered_already(id: str | None, answer: str) -> errors.KeyConflict:
    hint = "Send nothing. Only for a further answer, leave out --key."
    return errors.KeyConflict(f"Not sent: {id} has been answered already, by {answer}.", hint)


def _is_twin(machine: Machine, mail: Outgoing, sent: Message) -> bool:
    def facts(each: Outgoing | Message) -> object:
        attached = [(file.name, file.sha256) for file in each.extras.attachments]
        return each.agent, attached, each.extras.no_reply, each.is_quiet, each.is_question and sent.purpose != "job"

    if mail.thread:
        is_in_its_thread = sent.thread == mail.thread.id
    elif mail.together:
        is_in_its_thread = set(sent.place.participants) == {sent.sender, *mail.together}
    else:
        is_in_its_thread = sent.thread == sent.id
    is_in_place = is_in_its_thread and (mail.to, mail.reply_to) == (sent.recipient, sent.place.reply_to)
    return is_in_place and facts(mail) == facts(sent) and mail.text == messages.text_of(machine.store, sent)


def _known_readers(machine: Machine, mail: Outgoing, others: list[Address]) -> set[Address] | None:
    """The participants whom the writer knows to be in the thread. None if that does not matter."""
    if mail.copy_all or not (others and mail.thread):
        return None
    known = threads.known_readers(machine.store, mail.agent, mail.thread)
    known.update(mail.answers.place.participants if mail.answers else ())
    return known


def _copy(machine: Machine, letter: Letter, to: Address, occasion: Letter, user: str | None) -> None:
    """Queue a copy behind the mail that occasions it. With no link, it is for an agent of this machine."""
    link = _link_to(machine, to.machine, user)
    party = link.party(to.agent) if link else machine.party(to.agent)
    draft = copy_draft(letter, party, occasion.sender.agent, link.id if link else None)
    if occasion.recipient.machine != machine.name:
        intake.post(machine, draft, after=occasion.id)
    else:  # That mail has arrived already, and the provisioner never hears of it.
        (intake.post if link else intake.deliver_locally)(machine, draft)


def _target(machine: Machine, mail: Outgoing) -> Target | None:
    target = writing.target(machine, mail.to, mail.agent)
    if target and mail.thread:
        raise errors.Usage(f"What goes to {mail.to} starts a thread of its own.", "Leave out --thread.")
    if target and mail.is_question and not target.is_queue:
        raise errors.Usage(
            f"{mail.to} is a topic, and a post has no one answer.", "Send it with mail send, and no --expect-reply."
        )
    return target


def _nonce_and_digest(machine: Machine, mail: Outgoing, target: Target | None) -> tuple[bytes, str | None]:
    if mail.key is None:
        return secrets.token_bytes(NONCE_BYTES), None
    key = _key_of_the_only_answer(mail) if mail.is_only_answer else mail.key
    nonce = _keyed_nonce(machine, mail, key)
    thread = mail.thread.id if mail.thread else None
    attached = [(each.name, each.sha256) for each in mail.extras.attachments] or None
    to = ",".join(sorted(map(str, mail.together or [mail.to])))
    content = to_json(
        {"to": to, "thread": thread, "reply_to": mail.reply_to, "text": mail.text, "attachments": attached}
    )
    if target and target.is_queue:  # The key holds for the whole team.
        return nonce, writing.team_digest(target, content + mail.key.encode())
    return nonce, base32(machine.keys.derive("digest", nonce + content), ID_LENGTH)


def _keyed_nonce(machine: Machine, mail: Outgoing, key: str | None) -> bytes:
    named = {"agent": mail.agent, "key": key} | ({} if mail.is_lead else {"to": str(mail.to)})
    return machine.keys.derive("nonce", to_json(named))[:NONCE_BYTES]


def _key_of_the_only_answer(mail: Outgoing) -> str | None:
    """The key for a mail's one answer. Each answer that was held and then failed has used one up."""
    own = [m for m in (mail.thread.messages if mail.thread else ()) if m.folder == messages.OUT]
    failures = sum(m.place.reply_to == mail.reply_to and m.was_held and m.reason is not None for m in own)
    return f"{mail.reply_to} {failures}" if failures else mail.reply_to


def _link_for(machine: Machine, mail: Outgoing, user: str | None) -> Link | Pair | None:
    """The link or pair that the mail takes. None between two sessions of a tunnel machine."""
    if mail.lease:
        return machine.link_or_pair(mail.lease.pair)
    link = _link_to(machine, mail.to.machine, user)
    if machine.is_tunnel and mail.to.machine == machine.name:
        if machine.sessions.require(mail.to.agent).name == mail.agent:
            hint = "Name another: agentwatch session list shows them."
            raise errors.OwnAgent(f"{mail.to} is this very session.", hint)
    elif link is None:
        raise pairing.why_no_pair(machine, mail.to, user) or _no_link(machine, mail.to, user)
    return link


def _link_to(machine: Machine, name: str, user: str | None) -> Link | Pair | None:
    links = (link for link in machine.links.standing(name) if link.own_user == user and grants.MAIL in link.holds)
    return next(links, None) or pairing.pair_with(machine, name, user)


def _no_link(machine: Machine, to: Address, user: str | None) -> errors.AgentwatchError:
    name, now = to.machine, machine.clock()
    if any(link.own_user == user for link in machine.links.standing(name)):
        hint = f"To ask its operator: agentwatch link request {name} {grants.MAIL}"
        return errors.NoGrant(f"The link with {name} does not give {grants.MAIL}.", hint)
    offer = linking.start(machine, name)
    if offers := machine.links.offers_received(now, name):
        accept = linking.command(machine, "accept", offers[0].id)
        hint = f"Its offer waits here. If the operator asks for the link: {accept}"
    elif offers := machine.links.offers_made(now, name):
        hint = f"This machine's offer waits for {name} to run: {elsewhere('link', 'accept', offers[0].id)}"
    elif machine.links.pin(name) and not machine.links.standing(name):
        hint = f"The link with it has ended. If the operator asks for a new one: {offer}"
    else:
        look = "who" if machine.teams else "link list"
        hint = f"Check the name with agentwatch {look}. If the operator asks for a link: {offer}"
    return errors.NoLink(f"{f'{user} has' if user else 'There is'} no link with {name} that takes mail.", hint)
