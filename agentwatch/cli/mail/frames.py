"""The lines around a mail's text in `mail get`: its envelope, who else reads along, and the commands that follow."""

import json
from collections.abc import Sequence

from agentwatch import limits
from agentwatch.cli.core.console import counted, row
from agentwatch.cli.mail import envelopes
from agentwatch.cli.mail.envelopes import short
from agentwatch.machine.machine import Machine
from agentwatch.machine.store import threads
from agentwatch.machine.store.messages import IN, Message
from agentwatch.program import command_line
from agentwatch.times import rfc3339
from agentwatch.wire.attachments import shortened
from agentwatch.wire.encoding import Json
from agentwatch.wire.names import Address

_NAME_BYTES = 60  # Of an attachment, as it is shown. Twenty of them fit beside a full page.


class Frames:
    """The lines around each message of one output. Valid only while the machine's lock is held."""

    def __init__(self, machine: Machine, wanted: Sequence[Message], agent: str | None, *, has_context: bool) -> None:
        """`agent` is the shell's. `has_context` says that the reader was there for the earlier mail of its threads."""
        self._name, self._now, self._has_context, store = machine.name, machine.clock(), has_context, machine.store
        self._view = envelopes.View(agent, self._now)
        self._firsts = places = {(m.agent, m.thread): m for m in reversed(wanted)}
        printed = {message.id for message in wanted}
        self._participants = {place: threads.participants(store, *place)[: limits.PARTICIPANTS] for place in places}
        self._unseen = {place: [id for id in threads.unseen(store, *place) if id not in printed] for place in places}
        self._missing = {place: threads.missing_history(store, *place) for place in places}

    def frame(self, message: Message, quoted: list[str], page: str | None) -> list[str]:
        lines = [self._view.line(message, *_remarks(message), page), *quoted, *self._attachments(message)]
        if others := self._others(message):
            lines.append(f"also in this thread: {', '.join(map(str, others))}")
        if self._firsts[place := (message.agent, message.thread)] == message:
            lines += envelopes.unseen(message, self._unseen[place]) + envelopes.missing(self._missing[place])
        return lines

    def commands(self, shown: Sequence[Message]) -> list[str]:
        """How to answer the messages, and to read what came before them. For several, each command is given once."""
        lines, is_one = [], len(shown) == 1
        label = "" if is_one else " (ID is the id above its text)"
        if any(message.takes_a_reply and not message.answered_by for message in shown):
            # With this key, only one run's reply goes. The id stays whole, so that no other mail can make it ambiguous.
            id, key = (shown[0].id, short(shown[0].id)) if is_one else ("ID", "ID")
            lines.append(f"reply{label}: {command_line('mail', 'reply', id, '--text', 'TEXT', '--key', key)}")
        later = () if self._has_context else (m for m in shown if m.thread != m.id and m.kind != "notice")
        for agent, thread in dict.fromkeys((m.agent, short(m.thread) if is_one else "ID") for m in later):
            lines.append(f"thread{label}: {command_line('mail', 'thread', thread, agent=agent)}")
        return lines

    def counts(self, message: Message) -> Json:
        """How many messages of its thread its agent has not seen, and how many have not arrived."""
        place = message.agent, message.thread
        return {"unseen": len(self._unseen[place]), "missing": self._missing[place]}

    def _others(self, message: Message) -> list[Address]:
        named = (message.sender, message.recipient, Address(self._name, message.agent))
        return [address for address in self._participants[message.agent, message.thread] if address not in named]

    def _attachments(self, message: Message) -> list[str]:
        lines = [
            row(
                f"attachment {json.dumps(shortened(each.name, _NAME_BYTES), ensure_ascii=False)}",
                counted(each.size, "byte"),
            )
            for each in message.extras.attachments
        ]
        if lines and (until := message.attached_until(self._now)) <= self._now:
            lines.append(f"gone: the attachments expired at {rfc3339(until)}. If they matter, ask their sender again.")
        elif lines:
            lines.append(f"save (until {rfc3339(until)}): {command_line('mail', 'save', message.id)}")
        return lines


def _remarks(message: Message) -> list[str | None]:
    if message.folder == IN:
        return [None if message.is_unread or message.purpose == "job" else "read before", envelopes.answer(message)]
    return [message.state, message.reason and message.reason.words(message.recipient), envelopes.answer(message)]
