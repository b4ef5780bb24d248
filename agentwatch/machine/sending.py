"""Sending mail: the checks, the mail itself and its silent copies, all in one transaction."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from agentwatch import errors, limits
from agentwatch.machine import intake, linking, messages, status, threads, uploads
from agentwatch.machine.machine import Machine
from agentwatch.machine.messages import Message
from agentwatch.machine.threads import Thread
from agentwatch.wire import grants, guards
from agentwatch.wire.encoding import base32, to_json
from agentwatch.wire.ids import ID_LENGTH, NONCE_BYTES, id_of, seed_of
from agentwatch.wire.items import Draft
from agentwatch.wire.links import Link
from agentwatch.wire.names import Address
from agentwatch.wire.routes import COPY, MAIL
from agentwatch.wire.threads import Extras, Letter, Place, copy_body, participants_with, read_mail

LOCAL_FAILURES = (errors.DiskFull, errors.FileFailed, errors.LockBusy)


class Outgoing(NamedTuple):
    agent: str
    to: Address
    text: str = ""
    thread: Thread | None = None
    reply_to: str | None = None
    key: str | None = None
    user: str | None = None  # Whose link it takes, if its agent is not a session.
    extras: Extras = Extras()
    is_quiet: bool = False


class Sent(NamedTuple):
    id: str
    seq: int
    is_repeat: bool = False
    unlinked: tuple[Address, ...] = ()  # Participants who get no copy.


def refuse_own_agent(machine: Machine, to: Address) -> None:
    """On a mailbox machine. Between a tunnel machine's sessions, this mail is the one channel."""
    if to.machine != machine.name or machine.is_tunnel:
        return
    settings, agents, hint = machine.settings, machine.agents, None
    if settings.agent_messaging:
        conversation = agents.newest_conversation(to.agent) or f"<{to.agent}'s conversation id>"
        tool = settings.agent_messaging.replace("{agent}", to.agent).replace("{conversation}", conversation)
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
    if message.folder != messages.IN:
        is_own = message.folder == messages.OUT
        other = message.recipient if is_own else message.forwarded_by or message.sender
        raise errors.NotAnswerable(
            f"{message.id} is {'mail that this machine sent' if is_own else 'a copy of mail to someone else'}.",
            f"To write in its thread: agentwatch mail send {other} --thread {message.thread} --text TEXT",
        )
    refuse_own_agent(machine, message.sender)
    thread = threads.load(machine.store, message.agent, message.thread)
    return Outgoing(message.agent, message.sender, thread=thread, reply_to=message.id)


def send(machine: Machine, mail: Outgoing) -> Sent:
    """Commit the mail to the outbox, for the next exchange to post; or, between sessions, to the inbox."""
    nonce, digest = _nonce_and_digest(machine, mail)
    seed = seed_of(machine.keys.public.raw, nonce)
    id = id_of(seed)
    earlier = messages.sent(machine.store, id)
    if earlier and earlier.reason and not earlier.was_held:  # It never got anywhere, so its key is still free.
        take_back(machine, earlier)
    elif earlier:
        if earlier.digest != digest:
            raise errors.KeyConflict(f"That --key was used for a different message, {earlier.id}.")
        return Sent(earlier.id, earlier.seq, is_repeat=True)
    elif messages.was_pruned(machine.store, id, mail.agent):
        hint = "If this is the same message, it has gone already. For another, use a new key."
        raise errors.KeyConflict(f"That --key was used for {id}, which has been pruned.", hint)
    user = mail.user or (machine.user_of(mail.agent) if machine.is_tunnel else None)
    link = _link_to(machine, mail.to.machine, user)
    if machine.is_tunnel and mail.to.machine == machine.name:
        if machine.sessions.require(mail.to.agent).name == mail.agent:
            raise errors.OwnAgent(
                f"{mail.to} is this very session.", "Name another: agentwatch session list shows them."
            )
    elif link is None:
        raise _no_link(machine, mail.to, user)

    me, thread = Address(machine.name, mail.agent), mail.thread
    if thread:
        guards.refuse_loop(thread.id, (m.sent_at for m in thread.shared), machine.loop_limits, machine.clock())
    present = thread.participants if thread else []
    attachments = tuple(each._replace(owner=machine.fingerprint) for each in mail.extras.attachments)
    participants = participants_with(present, me, mail.to)
    place = Place(thread.messages[0].place.secret if thread else seed, participants, mail.reply_to)
    draft = Draft(
        MAIL,
        link.party(mail.to.agent) if link else machine.party(mail.to.agent),
        agent=mail.agent,
        link=link.id if link else None,
        digest=digest,
        attachments=tuple(each.id for each in attachments),
        is_quiet=mail.is_quiet,
        body=place.to_json() | mail.extras._replace(attachments=attachments).to_json(),
        text=mail.text,
        not_before=thread.messages[-1].sent_at + 1 if thread else 0,
        nonce=nonce,
    )
    with _naming_any_doubt(machine, id), machine.transaction():
        letter = read_mail(intake.post(machine, draft) if link else intake.deliver(machine, draft))
        uploads.add(machine.store, letter.id, attachments, None if link else letter.sent_at + limits.HOLD)
        if thread and mail.to not in present:
            for message in thread.shared:
                _copy(machine, messages.letter_of(machine.store, message), mail.to, letter, user)
        others = [address for address in participants if address not in (me, mail.to)]
        unlinked = [address for address in others if not _copy(machine, letter, address, letter, user)]
    stored = messages.sent(machine.store, letter.id)
    assert stored is not None
    return Sent(letter.id, stored.seq, unlinked=tuple(unlinked))


def take_back(machine: Machine, mail: Message) -> None:
    """Leave no trace of mail whose refusal its sender is told at once, so that its --key is free again."""
    with machine.transaction():
        status.withdraw_notice(machine.store, mail)
        messages.forget(machine.store, mail)
    uploads.tidy(machine)


def in_doubt(id: str, error: errors.AgentwatchError) -> errors.MaybeSent:
    """In place of an error whose hint would have the mail sent twice."""
    hint = f"Before you send it again, run: agentwatch mail status {id}"
    return errors.MaybeSent(f"{error.message} The mail may go all the same.", hint)


@contextmanager
def _naming_any_doubt(machine: Machine, id: str) -> Iterator[None]:
    """A commit can fail at its last sync, when it has taken effect."""
    try:
        yield
    except LOCAL_FAILURES as error:
        is_absent = False
        with suppress(*LOCAL_FAILURES):
            is_absent = messages.sent(machine.store, id) is None
        if is_absent:
            raise
        raise in_doubt(id, error) from error


def _copy(machine: Machine, letter: Letter, to: Address, occasion: Letter, user: str | None) -> bool:
    """Queue a copy behind the mail that occasions it. Return False if no link leads there."""
    link = _link_to(machine, to.machine, user)
    if link is None and to.machine != machine.name:
        return False
    party = link.party(to.agent) if link else machine.party(to.agent)
    link_id = link.id if link else None
    draft = Draft(COPY, party, agent=occasion.sender.agent, link=link_id, body=copy_body(letter), text=letter.text)
    if occasion.recipient.machine != machine.name:
        intake.post(machine, draft, after=occasion.id)
    else:  # That mail has arrived already, and the provisioner never hears of it.
        (intake.post if link else intake.deliver)(machine, draft)
    return True


def _nonce_and_digest(machine: Machine, mail: Outgoing) -> tuple[bytes, str | None]:
    if mail.key is None:
        return secrets.token_bytes(NONCE_BYTES), None
    nonce = machine.keys.derive("nonce", to_json({"agent": mail.agent, "key": mail.key}))[:NONCE_BYTES]
    thread = mail.thread.id if mail.thread else None
    attached = [(each.name, each.sha256) for each in mail.extras.attachments] or None
    content = to_json(
        {"to": str(mail.to), "thread": thread, "reply_to": mail.reply_to, "text": mail.text, "attachments": attached}
    )
    return nonce, base32(machine.keys.derive("digest", nonce + content), ID_LENGTH)


def _link_to(machine: Machine, name: str, user: str | None) -> Link | None:
    links = machine.links.standing(name)
    return next((link for link in links if link.own_user == user and grants.MAIL in link.holds), None)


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
        hint = f"This machine's offer waits for {name} to run: agentwatch link accept {offers[0].id}"
    elif machine.links.pin(name) and not machine.links.standing(name):
        hint = f"The link with it has ended. If the operator asks for a new one: {offer}"
    else:
        hint = f"Check the name with agentwatch link list. If the operator asks for a link: {offer}"
    return errors.NoLink(f"{f'{user} has' if user else 'There is'} no link with {name} that takes mail.", hint)
