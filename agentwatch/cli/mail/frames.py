"""The lines around a mail's text in `mail get`: its envelope, who else reads along, and the commands that follow."""

import json
from collections.abc import Sequence

from agentwatch import limits
from agentwatch.cli.core.console import counted, row
from agentwatch.cli.mail import envelopes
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

    def __init__(self, machine: Machine, wanted: Sequence[Message]) -> None:
        self._name, self._now, store = machine.name, machine.clock(), machine.store
        places, printed = {(m.agent, m.thread) for m in wanted}, {message.id for message in wanted}
        self._participants = {place: threads.participants(store, *place)[: limits.PARTICIPANTS] for place in places}
        self._unseen = {place: [id for id in threads.unseen(store, *place) if id not in printed] for place in places}
        self._missing = {place: threads.missing_history(store, *place) for place in places}

    def frame(self, message: Message, quoted: list[str], page: str | None) -> list[str]:
        lines = [envelopes.line(message, *_remarks(message), page), *quoted, *self._attachments(message)]
        if others := self._others(message):
            lines.append(f"also in this thread: {', '.join(map(str, others))}")
        lines += envelopes.unseen(message, self._unseen[message.agent, message.thread])
        lines += envelopes.missing(self._missing[message.agent, message.thread])
        if message.takes_a_reply and not message.answered_by:  # With this key, only one run's reply goes.
            lines.append(f"reply: {command_line('mail', 'reply', message.id, '--text', 'TEXT', '--key', message.id)}")
        if message.kind != "notice":
            lines.append(f"thread: {command_line('mail', 'thread', message.thread, agent=message.agent)}")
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
        return [None if message.is_unread else "read before", envelopes.answer(message)]
    return [message.state, message.reason and message.reason.words(message.recipient), envelopes.answer(message)]
