"""Knowing a send that has been made before: by its --key, or as the twin of one that died unreported."""

import secrets

from agentwatch import errors
from agentwatch.machine.channels import writing
from agentwatch.machine.channels.writing import Target
from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import withdrawing
from agentwatch.machine.mail.outgoing import Outgoing
from agentwatch.machine.store import messages
from agentwatch.machine.store.messages import Message
from agentwatch.wire.encoding import base32, to_json
from agentwatch.wire.ids import ID_LENGTH, NONCE_BYTES, id_of, seed_of


def keyed_id(machine: Machine, mail: Outgoing, key: str) -> str:
    """The id that the mail has if it is sent with that key."""
    return id_of(seed_of(machine.keys.public.raw, _keyed_nonce(machine, mail, key)))


def nonce_and_digest(machine: Machine, mail: Outgoing, target: Target | None) -> tuple[bytes, str | None]:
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


def sent_with_its_key(machine: Machine, mail: Outgoing, id: str, digest: str | None) -> Message | None:
    """The same mail, if it has gone before. Raise `KeyConflict` if another has taken its place."""
    earlier = messages.sent(machine.store, id)
    if earlier and earlier.reason and not earlier.was_held:  # It never got anywhere, so its key is still free.
        withdrawing.take_back(machine, earlier)
        earlier = None
    if earlier and earlier.digest == digest:
        return earlier
    if mail.answers and mail.answers.answered_by and mail.is_only_answer:
        raise answered_already(mail.reply_to, mail.answers.answered_by)
    if earlier:
        raise errors.KeyConflict(f"That --key was used for a different message, {earlier.id}.")
    if messages.was_pruned(machine.store, id, mail.agent):
        hint = "If this is the same message, it has gone already. For another, use a new key."
        raise errors.KeyConflict(f"That --key was used for {id}, which has been pruned.", hint)
    return None


def answered_already(id: str | None, answer: str) -> errors.KeyConflict:
    hint = "Send nothing. Only for a further answer, leave out --key."
    return errors.KeyConflict(f"Not sent: {id} has been answered already, by {answer}.", hint)


def is_twin(machine: Machine, mail: Outgoing, sent: Message) -> bool:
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


def _keyed_nonce(machine: Machine, mail: Outgoing, key: str | None) -> bytes:
    named = {"agent": mail.agent, "key": key} | ({} if mail.is_lead else {"to": str(mail.to)})
    return machine.keys.derive("nonce", to_json(named))[:NONCE_BYTES]


def _key_of_the_only_answer(mail: Outgoing) -> str | None:
    """The key for a mail's one answer. Each answer that was held and then failed has used one up."""
    own = [m for m in (mail.thread.messages if mail.thread else ()) if m.folder == messages.OUT]
    failures = sum(m.place.reply_to == mail.reply_to and m.was_held and m.reason is not None for m in own)
    return f"{mail.reply_to} {failures}" if failures else mail.reply_to
