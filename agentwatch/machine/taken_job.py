"""`Job`, which `Mailbox.take` gives to its `with` block."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing

from agentwatch.machine import records
from agentwatch.machine.mail.unreported import Unreported
from agentwatch.machine.operations import working
from agentwatch.machine.operations.posting import Content
from agentwatch.machine.operations.working import LeaseKeeper, Taken
from agentwatch.machine.records import File, Mail, Sent
from agentwatch.machine.visit import Visit


class Job:
    """A job under its lease. Each method that ends it raises `lease_lost` if another worker has it by then."""

    def __init__(
        self, mail: Mail, taken: Taken, keeper: LeaseKeeper, visit: Callable[[str], AbstractContextManager[Visit]]
    ) -> None:
        self.id, self.sender, self.text, self.attachments = mail.id, mail.sender, mail.text, mail.attachments
        self.attempt = taken.terms.attempt
        self.is_over = False
        self._lease, self._keeper, self._visit = taken.lease, keeper, visit

    @property
    def is_lost(self) -> bool:
        """Whether the job was cancelled, or another worker has it. Long work can look, and stop early."""
        return self._keeper.loss is not None and not self.is_over

    def done(self, text: str | None = None, *, attach: Sequence[File] = (), allow_secret: bool = False) -> Sent:
        """Send the result to the job's sender, which ends the job."""
        with self._visit("job done") as visit:
            visit.acts_for = self._lease.agent
            content = Content(text if text and text.strip() else None, records.paths(attach), allow_secret=allow_secret)
            posted = working.finish(visit, self._lease, content)
            self.is_over = True
            return records.sent_of(visit, posted)

    def ask(self, text: str, *, allow_secret: bool = False) -> Sent:
        """Put a question to the job's sender. `Mailbox.wait` with `reply_to` gets the answer."""
        with self._visit("job ask") as visit, closing(Unreported()) as mark:
            posted = working.ask(visit, self._lease, Content(text, allow_secret=allow_secret), mark)
            mark.end()
            return records.sent_of(visit, posted)

    def fail(self, why: str, *, allow_secret: bool = False) -> None:
        """End this attempt. After the last, the job's sender gets the reason."""
        with self._visit("job fail") as visit:
            working.fail(visit, self._lease, why, allow_secret=allow_secret)
        self.is_over = True

    def release(self) -> None:
        """Hand the job back, at the cost of no attempt."""
        with self._visit("job release") as visit:
            working.release(visit, self._lease)
        self.is_over = True
