"""A mail that is about to be sent."""

from typing import NamedTuple

from agentwatch.machine.store.messages import Message
from agentwatch.machine.store.stored_leases import Lease
from agentwatch.machine.store.threads import Thread
from agentwatch.wire.ids import PREFIX_LENGTH
from agentwatch.wire.names import Address
from agentwatch.wire.routes import Work
from agentwatch.wire.threads import Extras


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
