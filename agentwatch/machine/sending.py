"""Sending mail: the checks, the mail itself and its silent copies, all in one transaction."""

import secrets
from dataclasses import dataclass
from typing import NamedTuple

from agentwatch import errors, limits
from agentwatch.machine import intake, messages, status, threads
from agentwatch.machine.agents import Agents
from agentwatch.machine.machine import Machine
from agentwatch.machine.messages import Message
from agentwatch.machine.settings import Settings
from agentwatch.machine.threads import Thread
from agentwatch.wire.encoding import base32, to_json
from agentwatch.wire.ids import ID_LENGTH, NONCE_BYTES, id_of, seed_of
from agentwatch.wire.items import Draft
from agentwatch.wire.links import MAIL_GRANT, Link
from agentwatch.wire.names import Address
from agentwatch.wire.routes import COPY, MAIL
from agentwatch.wire.threads import Letter, Place, copy_body, read_mail


@dataclass(frozen=True)
class Outgoing:
    agent: str
    to: Address
    text: str
    thread: Thread | None = None
    reply_to: str | None = None
    key: str | None = None


class Sent(NamedTuple):
    id: str
    is_repeat: bool = False
    unlinked: tuple[Address, ...] = ()  # Participants who get no copy.


def refuse_own_agent(settings: Settings, agents: Agents, to: Address) -> None:
    if to.machine != settings.machine:
        return
    hint = None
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


def answer(machine: Machine, message: Message, text: str, key: str | None) -> Outgoing:
    """A reply signs as the agent that the mail went to."""
    if message.kind == "notice":
        raise errors.NotAnswerable(f"{message.id} is a notice from agentwatch itself.", "It needs no reply.")
    if message.folder != messages.IN:
        is_own = message.folder == messages.OUT
        other = message.recipient if is_own else message.forwarded_by or message.sender
        raise errors.NotAnswerable(
            f"{message.id} is {'mail that this machine sent' if is_own else 'a copy of mail to someone else'}.",
            f"To write in its thread: agentwatch mail send {other} --thread {message.thread} --text TEXT",
        )
    refuse_own_agent(machine.settings, machine.agents, message.sender)
    thread = threads.load(machine.store, message.agent, message.thread)
    return Outgoing(message.agent, message.sender, text, thread, message.id, key)


def send(machine: Machine, mail: Outgoing) -> Sent:
    """Commit the mail to the outbox. The next exchange posts it."""
    nonce, digest = _nonce_and_digest(machine, mail)
    seed = seed_of(machine.keys.public.raw, nonce)
    earlier = messages.sent(machine.store, id_of(seed))
    if earlier and earlier.reason and not earlier.was_held:  # It never got anywhere, so its key is still free.
        take_back(machine, earlier)
    elif earlier:
        if earlier.digest != digest:
            raise errors.KeyConflict(f"That --key was used for a different message, {earlier.id}.")
        return Sent(earlier.id, is_repeat=True)
    link = _link_to(machine, mail.to.machine)
    if link is None:
        raise _no_link(machine, mail.to.machine)

    me, thread = Address(machine.name, mail.agent), mail.thread
    present = thread.participants if thread else []
    participants = tuple(dict.fromkeys([*present, me, mail.to]))
    if len(participants) > limits.PARTICIPANTS:
        if mail.to not in present:
            raise errors.TooLarge(
                f"A thread has at most {limits.PARTICIPANTS} participants.", "Leave out --thread to start a new one."
            )
        participants = tuple(dict.fromkeys([me, mail.to, *present]))[: limits.PARTICIPANTS]
    place = Place(thread.messages[0].place.secret if thread else seed, participants, mail.reply_to)
    draft = Draft(
        MAIL,
        link.party(mail.to.agent),
        agent=mail.agent,
        link=link.id,
        digest=digest,
        body=place.to_json(),
        text=mail.text,
        not_before=thread.messages[-1].sent_at + 1 if thread else 0,
        nonce=nonce,
    )
    with machine.transaction():
        letter = read_mail(intake.post(machine, draft))
        if thread and mail.to not in present:
            for message in thread.shared:
                _copy(machine, messages.letter_of(machine.store, message), mail.to, letter)
        others = [address for address in participants if address not in (me, mail.to)]
        unlinked = [address for address in others if not _copy(machine, letter, address, letter)]
    return Sent(letter.id, unlinked=tuple(unlinked))


def take_back(machine: Machine, mail: Message) -> None:
    """Leave no trace of mail whose refusal its sender is told at once, so that its --key is free again."""
    with machine.transaction():
        status.withdraw_notice(machine.store, mail)
        messages.forget(machine.store, mail)


def _copy(machine: Machine, letter: Letter, to: Address, occasion: Letter) -> bool:
    """Queue a copy behind the mail that occasions it. Return False if no link leads there."""
    link = _link_to(machine, to.machine)
    if link is None and to.machine != machine.name:
        return False
    party = link.party(to.agent) if link else machine.party(to.agent)
    link_id = link.id if link else None
    draft = Draft(COPY, party, agent=occasion.sender.agent, link=link_id, body=copy_body(letter), text=letter.text)
    intake.post(machine, draft, after=occasion.id)
    return True


def _nonce_and_digest(machine: Machine, mail: Outgoing) -> tuple[bytes, str | None]:
    if mail.key is None:
        return secrets.token_bytes(NONCE_BYTES), None
    nonce = machine.keys.derive("nonce", to_json({"agent": mail.agent, "key": mail.key}))[:NONCE_BYTES]
    thread = mail.thread.id if mail.thread else None
    content = to_json({"to": str(mail.to), "thread": thread, "reply_to": mail.reply_to, "text": mail.text})
    return nonce, base32(machine.keys.derive("digest", nonce + content), ID_LENGTH)


def _link_to(machine: Machine, name: str) -> Link | None:
    return next((link for link in machine.links.standing(name) if MAIL_GRANT in link.holds), None)


def _no_link(machine: Machine, name: str) -> errors.NoLink:
    now = machine.clock()
    if offers := machine.links.offers_received(now, name):
        hint = f"Its offer waits here. If the operator asks for the link: agentwatch link accept {offers[0].id}"
    elif offers := machine.links.offers_made(now, name):
        hint = f"This machine's offer waits for {name} to run: agentwatch link accept {offers[0].id}"
    elif machine.links.pin(name):
        hint = f"The link with it has ended. If the operator asks for a new one: agentwatch link offer {name}"
    else:
        hint = (
            f"Check the name with agentwatch link list. If the operator asks for a link: agentwatch link offer {name}"
        )
    return errors.NoLink(f"There is no link with {name} that takes mail.", hint)
