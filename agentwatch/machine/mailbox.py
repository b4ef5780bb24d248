"""`Mailbox`, the Python API. Each method is one visit to the machine, as each command is. See docs/python.md."""

import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from agentwatch import errors, file_errors, files, limits
from agentwatch.machine import records
from agentwatch.machine.mail import reading
from agentwatch.machine.mail.unreported import Unreported
from agentwatch.machine.net.client import Connection
from agentwatch.machine.operations import (
    directory,
    downloads,
    lookups,
    naming,
    posting,
    queued_mail,
    reports,
    send_reports,
    waiting,
    working,
)
from agentwatch.machine.operations.posting import Content, Posted
from agentwatch.machine.records import Agent, Envelope, File, Mail, Sent, Status
from agentwatch.machine.state.home import Home
from agentwatch.machine.store import threads
from agentwatch.machine.store.kept_store import KeptStore
from agentwatch.machine.store.threads import Showing
from agentwatch.machine.taken_job import Job
from agentwatch.machine.visit import LogReporter, Policy, Reporter, Visit
from agentwatch.program import RUN_VARIABLE, home_folder
from agentwatch.times import SECOND, system_clock
from agentwatch.wire.ids import typed_id
from agentwatch.wire.names import agent_name, channel_address, user_address

BY_ID = Policy(agent="optional", pulls_first=True)  # What is stored stays readable, even on a revoked machine.
LISTING = Policy(agent="required", pulls_first=True, needs_valid_key=True)
SENDING = Policy(agent="required", needs_valid_key=True)  # It checks the address before it pulls.

WORKING = SENDING._replace(agent="optional")
_LOG = LogReporter(logging.getLogger("agentwatch").warning)


class Mailbox:
    """One agent's mail on one machine. It is safe to share between threads."""

    def __init__(self, agent: str | None = None, *, home: File | None = None) -> None:
        """By default, the machine and the agent are those that a command would find in this process's environment."""
        with _explained():
            root = home_folder() if home is None else files.typed_path(os.fspath(home))
        named = {} if agent is None else {"AGENTWATCH_AGENT": agent_name(agent)}
        inherited = {name: value for name, value in os.environ.items() if home is None or name == RUN_VARIABLE}
        self._home = Home(root, inherited | named)
        self._connection = Connection()
        self._store: KeptStore | None = KeptStore(self._home.store)
        self._reporter: Reporter = _LOG
        self._has_waited = False

    def __enter__(self) -> "Mailbox":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection to the provisioner, and the store. A later call opens them again."""
        self._connection.close()
        if self._store:
            self._store.close()

    def send(
        self,
        to: str | Sequence[str],
        text: str | None = None,
        *,
        thread: str | None = None,
        attach: Sequence[File] = (),
        key: str | None = None,
        expect_reply: bool = False,
        quiet: bool = False,
        no_reply: bool = False,
        copy_all: bool = False,
        allow_secret: bool = False,
    ) -> Sent:
        """Send mail to MACHINE/AGENT, or to several in one thread. If the provisioner is down, it is `queued`."""
        with self._visit("mail send", SENDING) as visit:
            content = Content(text, records.paths(attach), key, allow_secret, copy_all, expect_reply, quiet, no_reply)
            return self._sent(visit, lambda mark: posting.send(visit, to, _thread_id(thread), content, mark))

    def reply(
        self,
        id: str,
        text: str | None = None,
        *,
        attach: Sequence[File] = (),
        key: str | None = None,
        expect_reply: bool = False,
        quiet: bool = False,
        no_reply: bool = False,
        copy_all: bool = False,
        allow_secret: bool = False,
    ) -> Sent:
        """Answer a mail, and mark it read. With its id as the `key`, only if it has no answer yet."""
        with self._visit("mail reply", SENDING._replace(agent="optional")) as visit:
            content = Content(text, records.paths(attach), key, allow_secret, copy_all, expect_reply, quiet, no_reply)
            return self._sent(visit, lambda mark: [posting.reply(visit, typed_id(id), content, mark)])

    def ask(
        self,
        to: str,
        text: str | None = None,
        *,
        timeout: float = limits.REPLY_WAIT / SECOND,
        thread: str | None = None,
        attach: Sequence[File] = (),
        key: str | None = None,
        copy_all: bool = False,
        allow_secret: bool = False,
    ) -> Mail:
        """Send a question, wait for its answer, and return that, marked read."""
        with self._visit("mail ask", SENDING, timeout) as visit, closing(Unreported()) as mark:
            content = Content(text, records.paths(attach), key, allow_secret, copy_all)
            posted = posting.ask(visit, to, _thread_id(thread), content, mark)
            wait = waiting.ForAnswer(visit, posted.mail.id, posted.mail)
            answer = wait.answer()
            unsent = send_reports.report_queued(visit, posted._replace(mail=wait.question or posted.mail))
            if answer is None:
                mark.end()
                raise unsent or wait.timeout()
            if unsent:  # Only copies can be left, and they must not cost the caller its answer.
                visit.reporter.note(unsent.message)
            with visit.reopen() as machine:
                mail = records.mail_of(machine, answer)
                with reports.despite_a_full_disk(visit):
                    reading.mark_read(machine, lookups.showing(machine, [answer]))
            mark.end()
            return mail

    def inbox(self, *, limit: int = limits.ROWS) -> list[Envelope]:
        """The unread mail, oldest first. Nothing is marked read."""
        limit = _count(limit)
        with self._visit("mail inbox", LISTING) as visit, visit.open() as machine:
            page = reading.inbox(machine, visit.agent, limit)
            if not page.messages:  # Or an outage would pass for an empty inbox.
                visit.require_provisioner("No unread mail is stored here, but some may be waiting.")
            return [records.envelope_of(machine, message) for message in page.messages]

    @contextmanager
    def read(self, id: str) -> Iterator[Mail]:
        """Give a mail to a `with` block, and mark it read if the block ends without an exception."""
        with self._visit("mail get", BY_ID) as visit, visit.open(settle=False, wanted=[id := typed_id(id)]) as machine:
            named = reading.named_by(machine, id, visit.named_agent)[:1]
            if not named:
                raise lookups.unknown(visit, machine, [id])
            mail, shown = records.mail_of(machine, named[0]), lookups.showing(machine, named)
            with suppress(errors.DiskFull), machine.transaction():  # A reply from inside the block knows its readers.
                threads.note_shown(machine.store, Showing((), shown.participants))
            with suppress(errors.DiskFull):
                reading.begin_showing(machine, named)
        yield mail  # Outside the visit, so that the block's own exceptions pass through as they are.
        with _explained(), reports.despite_a_full_disk(visit), visit.reopen() as machine:
            reading.mark_read(machine, shown)

    def wait(
        self,
        *,
        timeout: float = limits.MAIL_WAIT / SECOND,
        sender: str | None = None,
        thread: str | None = None,
        reply_to: str | None = None,
    ) -> list[Envelope]:
        """Wait for unread mail that this Mailbox has yet to return; or, with `reply_to`, for that mail's answer."""
        if reply_to is not None and (sender or thread):
            raise errors.Usage("reply_to names one mail's answer.", "Leave out sender and thread.")
        with self._visit("wait mail", LISTING._replace(agent="optional"), timeout) as visit:
            if reply_to is not None:
                wait = waiting.ForAnswer(visit, typed_id(reply_to))
                if (answer := wait.answer()) is None:
                    raise wait.timeout()
                found = [answer]
            else:
                address = None if sender is None else user_address(sender)
                found = waiting.new_mail(
                    visit, address, _thread_id(thread), limits.ROWS, anew=not self._has_waited
                ).messages
                self._has_waited = True
            with visit.reopen() as machine:
                with reports.despite_a_full_disk(visit):
                    reading.mark_announced(machine, found)
                return [records.envelope_of(machine, message) for message in found]

    def thread(self, id: str) -> list[Mail]:
        """The thread with that id, or with that message in it, oldest first. Nothing is marked read."""
        with self._visit("mail thread", BY_ID._replace(agent="required")) as visit, visit.open() as machine:
            found = lookups.thread(visit, machine, typed_id(id)).messages
            with reports.despite_a_full_disk(visit), machine.transaction():
                threads.note_shown(machine.store, lookups.showing(machine, found))
            return [records.mail_of(machine, message) for message in found]

    def status(self, id: str) -> Status:
        """What became of a mail."""
        with self._visit("mail status", BY_ID) as visit:
            mail, cause = lookups.status(visit, typed_id(id))
        reason = cause.words(mail.recipient) if cause else None
        return Status(mail.id, mail.state, reason, mail.answered_by, lookups.wake(mail).state)

    def save(self, id: str, to: File | None = None) -> list[Path]:
        """Fetch a mail's attachments into a folder, by default the mail's own, and return their paths."""
        with self._visit("mail save", BY_ID) as visit:
            saved = downloads.save(visit, typed_id(id), None if to is None else files.typed_path(os.fspath(to)))
            if saved.failure:
                raise saved.failure
        return [each.path for _, each in saved.files]

    @contextmanager
    def take(self, queue: str, *, timeout: float = 0, lease: float | None = None) -> Iterator[Job]:
        """Give the oldest free job to a `with` block, and keep its lease meanwhile. An exception is `job fail`."""
        with self._visit("job take", WORKING, timeout) as visit:
            taken = working.take(visit, channel_address(queue), None if lease is None else max(_length(lease), SECOND))
            with visit.reopen() as machine:
                mail = records.mail_of(machine, taken.job)
        with working.LeaseKeeper(taken) as keeper:
            job = Job(mail, taken, keeper, lambda name: self._visit(name, WORKING))
            try:
                yield job
            except BaseException as exception:
                with suppress(errors.AgentwatchError):  # The lease runs out by itself, and the exception matters more.
                    _give_up(job, exception)
                raise
            if not job.is_over:
                job.fail("Its worker left the job without a result.")

    def who(self, *words: str, limit: int = limits.ROWS) -> list[Agent]:
        """The agents that mail can go to, or those with all the words in their address and description."""
        with self._visit("who", SENDING._replace(agent="optional")) as visit:
            return [records.agent_of(entry) for entry in directory.search(visit, words, _count(limit)).entries]

    def about(self, text: str) -> None:
        """Say in one line what this agent is doing, for `who` on other machines. An empty text clears that."""
        with self._visit("agent about", SENDING) as visit:
            naming.describe(visit, text)

    def flush(self, *, timeout: float = limits.REPLY_WAIT / SECOND) -> None:
        """Keep trying the outbox until it is empty."""
        with self._visit("mail outbox", BY_ID, timeout) as visit:
            if left := queued_mail.flush(visit):
                raise errors.Timeout(f"The outbox is not empty. Items left: {len(left)}.")

    @contextmanager
    def _visit(self, name: str, policy: Policy, timeout: float | None = None) -> Iterator[Visit]:
        visit = Visit(self._home, name, policy, system_clock, self._connection, self._reporter, self._store)
        if timeout is not None:
            visit.start_timeout(_length(timeout))
        try:
            with _explained():
                visit.move_in()
                yield visit
        except errors.AgentwatchError as error:
            reports.finish(visit, error.code)
            raise
        reports.finish(visit, None)

    def _sent(self, visit: Visit, post: Callable[[Unreported], list[Posted]]) -> Sent:
        with self._until_reported() as mark:
            posted = post(mark)
        return records.sent_of(visit, *posted)

    @contextmanager
    def _until_reported(self) -> Iterator[Unreported]:
        """Around a send. A program has its result as soon as the call returns."""
        with closing(Unreported()) as mark:
            yield mark
            mark.end()


def _give_up(job: Job, exception: BaseException) -> None:
    if job.is_over:
        return
    if not isinstance(exception, Exception):  # Ctrl-C is no fault of the job.
        job.release()
        return
    try:
        job.fail(f"{type(exception).__name__}: {exception}".encode(errors="replace").decode())
    except (errors.SecretInText, errors.TooLarge):
        job.fail(type(exception).__name__)


def _length(seconds: float) -> int:
    if not 0 <= seconds < math.inf:
        raise errors.Usage(f"{seconds} is not a time-out.", "Give a number of seconds, from 0 up.")
    return round(seconds * SECOND)


def _count(limit: int) -> int:
    if limit < 1:
        raise errors.Usage(f"{limit} is not a count.", "Give a whole number from 1 up.")
    return limit


def _thread_id(typed: str | None) -> str | None:
    return None if typed is None else typed_id(typed)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise file_errors.explain(error) from error
