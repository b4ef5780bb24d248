"""The `Mailbox` of one tool call. What says that the agent has seen something waits until the result is written."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from threading import Event

from agentwatch import errors, limits
from agentwatch.cli.mcp_server import results
from agentwatch.deadlines import Deadline
from agentwatch.machine import records
from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import reading
from agentwatch.machine.mail.unreported import Unreported
from agentwatch.machine.mailbox import BY_ID, LISTING, WORKING, Mailbox
from agentwatch.machine.net.client import Connection
from agentwatch.machine.operations import lookups, naming, reports, waiting, working
from agentwatch.machine.operations.posting import Content
from agentwatch.machine.state.agents import optional_shell_id
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.identity import has_sessions
from agentwatch.machine.store import threads
from agentwatch.machine.store.messages import Message, Page
from agentwatch.machine.visit import LogReporter, Policy, Visit
from agentwatch.times import SECOND, rfc3339
from agentwatch.wire.encoding import Json
from agentwatch.wire.ids import complete, typed_id
from agentwatch.wire.names import Address, channel_address

# How many pages of a long mail an agent was shown, by its name and the mail's id. The store's count is of the longer
# pages that commands print.
PagesShown = dict[tuple[str, str], int]


class CallReporter(LogReporter):
    """Keeps the notes for the result, and knows what became of that."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.deadline = Deadline(limits.TOOL_WAIT)  # Of any wait. The host counts from when it made the call.
        self.is_written = False
        self.ended = Event()  # The result is written, or never will be.
        super().__init__(self.notes.append)

    def is_reader_gone(self) -> bool:
        return self.ended.is_set()


class CallMailbox(Mailbox):
    def __init__(self, home: Home, connection: Connection, reporter: CallReporter, pages: PagesShown) -> None:
        super().__init__(home=home.root)
        self._home, self._connection, self._reporter = home, connection, reporter
        self._store = None  # It serves one call, and is never closed.
        self._deadline, self._pages = reporter.deadline, pages
        self._once_written: list[Callable[[], None]] = []
        self._held = ExitStack()

    @property
    def conversation(self) -> str | None:
        return optional_shell_id(self._home.environ)

    def confirm(self) -> None:
        """Record that the agent has the result."""
        for step in self._once_written:
            step()

    def close(self) -> None:
        """The connection is the server's, and stays open."""
        self._held.close()

    def register(self, name: str, about: str | None) -> naming.Registered:
        with self._visit("agent register", Policy(needs_valid_key=True)) as visit:
            registered = naming.register(visit, name, self.conversation, about)
            visit.tell_outage("The provisioner learns of this from a later call.")
            return registered

    def address(self) -> Address:
        with self._visit("whoami", Policy(agent="required")) as visit, visit.open() as machine:
            return Address(machine.name, visit.agent)

    def get_unread(self) -> Json:
        with self._visit("mail get", LISTING) as visit, visit.open(settle=False) as machine:
            unread = reading.inbox(machine, visit.agent, limits.ROWS)
            if not unread.messages:
                visit.require_provisioner("No unread mail is stored here, but some may be waiting.")
            return self._show(visit, machine, unread, 1)

    def get(self, id: str, page: int) -> Json:
        with self._visit("mail get", BY_ID) as visit, visit.open(settle=False, wanted=[id := typed_id(id)]) as machine:
            if not (named := reading.named_by(machine, id, visit.named_agent)[:1]):
                raise lookups.unknown(visit, machine, [id])
            return self._show(visit, machine, Page(named), page)

    def get_answer(self, id: str, timeout: float) -> Json | None:
        """Wait for the answer to a mail. None if the time runs out."""
        timeout = min(timeout, self._deadline.left / SECOND)
        with self._visit("mail ask", LISTING._replace(agent="optional"), timeout) as visit:
            if (answer := waiting.ForAnswer(visit, typed_id(id)).answer()) is None:
                return None
            with visit.reopen() as machine:
                return self._show(visit, machine, Page([answer]), 1)

    def get_thread(self, id: str, start: str | None) -> Json:
        with self._visit("mail thread", BY_ID._replace(agent="required")) as visit, visit.open() as machine:
            found = lookups.thread(visit, machine, typed_id(id))
            ids = [message.id for message in found.messages]
            if (first := complete(typed_id(start), ids) if start else ids[0]) is None:
                raise errors.UnknownId(f"{start} is not in the thread {found.id}.", "Leave out start.")
            wanted = found.messages[ids.index(first) :]
            shown = results.fitting((records.mail_of(machine, message) for message in wanted), 1)
            is_cut = "pages" in shown[0]
            showing = lookups.showing(machine, wanted[: len(shown)])
            showing = showing._replace(messages=()) if is_cut else showing
            remarks = _remarks(machine, wanted[0], wanted)

        def note_shown(machine: Machine) -> None:
            with machine.transaction():
                threads.note_shown(machine.store, showing)

        self._later(visit, note_shown)
        steps = [f"For all of {first}, call mail_get with that id."] if is_cut else []
        steps += [f"For the rest, call again with start {each.id}." for each in wanted[len(shown) :][:1]]
        return {"mail": shown} | results.present(remarks | {"more": len(wanted) - len(shown), "next": " ".join(steps)})

    def take_job(self, queue: str, timeout: float) -> Json:
        with self._visit("job take", WORKING, min(timeout, self._deadline.left / SECOND)) as visit:
            try:
                job, _, _, terms, *_ = working.take(visit, channel_address(queue), None)
            except errors.Timeout as error:
                raise errors.Timeout(error.message, "Stop, or call again with wait_seconds.") from None
            with visit.reopen() as machine:
                (shown,) = results.fitting([records.mail_of(machine, job)], 1)
        rest = "pages" in shown and f"For the rest of its text, call mail_get with id {job.id} and page 2."
        lease = {"state": "taken", "attempt": terms.attempt, "lease_until": rfc3339(terms.until)}
        return {"job": shown | lease} | results.present({"next": rest})

    def end_job(self, id: str, text: str, *, has_failed: bool) -> Json:
        with self._visit("job done", WORKING) as visit:
            lease = working.lease_of(visit, typed_id(id))
            if has_failed:
                terms = working.fail(visit, lease, text)
                return {"id": lease.job, "state": "failed" if terms.attempt >= terms.attempts else "held"}
            return results.sent(
                records.sent_of(visit, working.finish(visit, lease, Content(text if text.strip() else None)))
            )

    def _show(self, visit: Visit, machine: Machine, wanted: Page, page: int) -> Json:
        """As much of the messages as fits. A long one is read once each of its pages was written, in order."""
        shown = results.fitting((records.mail_of(machine, message) for message in wanted.messages), page)
        found, more = wanted.messages[: len(shown)], len(wanted.messages) - len(shown) + wanted.more
        next_page = page + 1 if found and page != shown[0].get("pages", 1) else None
        first = (found[0].agent, found[0].id) if found else ("", "")
        if found and found[0].is_unread and self._pages.get(first, 0) < page - 1:
            next_page = self._pages.get(first, 0) + 1
        showing = lookups.showing(machine, [] if next_page else found)
        with suppress(errors.DiskFull):
            reading.begin_showing(machine, found)

        def mark(machine: Machine) -> None:
            if next_page is None:
                self._pages.pop(first, None)
            elif self._pages.get(first, 0) == page - 1:
                self._pages[first] = page
            reading.mark_read(machine, showing)

        self._later(visit, mark)
        step = "Call mail_get again for the rest." if more else None
        if next_page:
            step = f"Call mail_get with id {found[0].id} and page {next_page}."
        mail = [each | _remarks(machine, message, found) for each, message in zip(shown, found, strict=True)]
        return {"mail": mail} | results.present({"more": more, "next": step})

    def _later(self, visit: Visit, record: Callable[[Machine], None]) -> None:
        def step() -> None:
            with reports.despite_a_full_disk(visit), visit.reopen() as machine:
                record(machine)

        self._once_written.append(step)

    @contextmanager
    def _visit(self, name: str, policy: Policy, timeout: float | None = None) -> Iterator[Visit]:
        if self._home.is_tunnel and policy.agent == "optional":  # With no session, an id would reach any user's mail.
            policy = policy._replace(agent="required")
        try:
            with super()._visit(name, policy._replace(lock_wait=limits.TOOL_LOCK_WAIT), timeout) as visit:
                yield visit
        except errors.NoAgent:
            if has_sessions(self._home):
                hint = "In this agent's tmux pane, run: agentwatch session adopt NAME"
                raise errors.NoAgent("You run in no session of this tunnel machine.", hint) from None
            raise errors.NoAgent("You have no name yet.", "Call agent_register, and then this tool again.") from None

    @contextmanager
    def _until_reported(self) -> Iterator[Unreported]:
        """So a send that the host gave up on, and that the agent then repeats, is one mail."""
        yield (mark := self._held.enter_context(closing(Unreported())))
        self._once_written.append(mark.end)


def _remarks(machine: Machine, message: Message, shown: Sequence[Message]) -> Json:
    """How many messages of its thread the agent has not seen, and how many have not arrived."""
    place = machine.store, message.agent, message.thread
    unseen = set(threads.unseen(*place)) - {each.id for each in shown}
    return results.present({"unseen_in_thread": len(unseen), "missing_from_thread": threads.missing_history(*place)})
