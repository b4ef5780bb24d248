"""Waiting for mail. The lock is taken for each look, and is free while a long poll waits."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from agentwatch import errors, files, limits
from agentwatch.machine.channels import batches
from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import reading
from agentwatch.machine.net.polling import Poller
from agentwatch.machine.operations import lookups, reports
from agentwatch.machine.store import messages, threads
from agentwatch.machine.store.messages import Filter, Message, Page
from agentwatch.machine.visit import Visit
from agentwatch.program import command_line
from agentwatch.times import SECOND
from agentwatch.wire.http.listening import Listener, Worker
from agentwatch.wire.names import Address

T = TypeVar("T")


def new_mail(visit: Visit, sender: Address | None, thread: str | None, limit: int, *, anew: bool = False) -> Page:
    """Unread mail that no earlier wait has listed. The caller marks it as announced once it has passed it on.

    With `anew`, earlier waits do not count, since the program that made them may have crashed before it read the mail.
    """
    if visit.home.is_tunnel and not (sender or thread):
        raise errors.WrongRole(
            "Waiting for any mail is for mailbox machines, and this is a tunnel machine.",
            "There, the gateway tells a session of its mail. To wait for some, add --reply-to, --thread or --from.",
        )
    has_looked = False

    def look(machine: Machine) -> tuple[Page | None, Listener]:
        nonlocal has_looked
        agent, id = visit.agent, lookups.thread(visit, machine, thread).id if thread else None
        if anew and not has_looked:
            with suppress(errors.DiskFull), machine.transaction():
                messages.forget_announcements(machine.store, agent)
        page = reading.unannounced(machine, Filter(agent, sender and lookups.sender(machine, sender), id), limit)
        if not (page.messages or has_looked) and (earlier := reading.count_announced(machine, agent)):
            visit.reporter.note(still_unread(agent, earlier))
        has_looked, tag = True, threads.tag(machine.store, agent, id) if id else None
        return page if page.messages else None, Listener(agent, str(sender) if sender else None, tag)

    if page := wait_for(visit, look):
        return page
    seconds, agent = f"{visit.timeout / SECOND:g}", visit.agent
    flags = {"--thread": thread, "--from": sender, "--timeout": seconds}
    again = command_line("wait", "mail", *(each for flag in flags.items() if flag[1] for each in flag), agent=agent)
    what = "such" if thread or sender else "new"
    raise errors.Timeout(f"No {what} mail for {agent} in {seconds} s.", f"To go on waiting: {again}")


def still_unread(agent: str, count: int) -> str:
    mails = f"{count} mail{'s' * (count > 1)}"
    return f"still unread, from an earlier wait ({mails}): {command_line('mail', 'get', agent=agent)}"


class ForAnswer:
    """A wait for the answer to one of the machine's mails, whether or not someone has read that answer."""

    def __init__(self, visit: Visit, prefix: str, question: Message | None = None) -> None:
        self._visit, self._prefix = visit, prefix
        self.question = question  # As the last look found it.
        self._nearby: Sequence[Message] = ()

    def answer(self) -> Message | None:
        """None if the time runs out first."""
        return wait_for(self._visit, self._look, has_begun=self.question is not None)

    def timeout(self) -> errors.Timeout:
        question = self.question
        assert question is not None
        message = (
            f"No reply to {question.id} came in {self._visit.timeout / SECOND:g} s. Its state is {question.state}."
        )
        for other in self._nearby:
            message += f" Its recipient's mail {other.id} is unread in its thread."
        if question.is_question and question.state in ("delivered", "read") and question.answer_due_at is None:
            hint = "Stop waiting: nothing reminds its recipient any more. Ask again, or tell your operator."
            return errors.Timeout(message, hint)
        go_on = command_line("wait", "mail", "--reply-to", question.id, "--timeout", limits.REPLY_WAIT // SECOND)
        return errors.Timeout(message, f"Do not ask again. To go on waiting: {go_on}")

    def _look(self, machine: Machine) -> tuple[Message | None, Listener]:
        self.question = question = lookups.own_mail(self._visit, machine, self._prefix)
        reply = reading.answer_to(machine, question)
        if question.purpose == "post":
            raise errors.Usage(
                f"{question.id} is a post, which has no one answer.", "For any reply, wait with --thread."
            )
        if question.purpose == "job" and not reply:
            batches.require_open(machine, question)
        if question.reason and not reply:
            raise question.reason.error(question.recipient)
        nearby = Filter(question.agent, question.recipient, question.thread)
        self._nearby = reading.unannounced(machine, nearby, 1).messages
        answerer = None if question.purpose == "job" else str(question.recipient)
        return reply, Listener(question.agent, answerer, reply_to=question.id)


def wait_for(
    visit: Visit, look: Callable[[Machine], tuple[T | None, Listener | Worker]], *, has_begun: bool = False
) -> T | None:
    """None if the visit's time runs out first. Each look gives what it found, and which mail is worth waiting for."""
    deadline, poller, pause = visit.deadline, Poller(visit.deadline), _Pause(visit)
    while True:
        try:
            with visit.open() as machine:
                if not visit.policy.pulls_first:
                    visit.sync(machine)
                visit.settle(machine)  # That is an exchange too, and may bring the very mail.
                found, listener = look(machine)
                poll = partial(poller.wait, visit.connection.client(machine), machine.position, listener)
                written_at, has_begun = files.written_at(visit.home.store), True
        except errors.LockBusy as error:
            if not (has_begun and deadline.is_over):
                raise reports.timed_out(visit, error) from error
            visit.reporter.note(error.message)
            return None
        if found or deadline.is_over:
            return found
        if visit.outage:
            visit.tell_outage("Still waiting.")
            visit.reporter.flush_notes()
            pause.during(deadline.back_off, written_at)
        elif not visit.upload():
            pause.during(poll, written_at)


class _Pause:
    """The time between two looks. It ends the command if nobody is left to read its output, so that a doorbell rings.

    Mail between a tunnel machine's sessions ends no long poll. So there, a write to the store ends the pause too.
    """

    def __init__(self, visit: Visit) -> None:
        self._reporter, self._store = visit.reporter, visit.home.store if visit.home.is_tunnel else None
        self._thread: threading.Thread | None = None

    def during(self, waiting: Callable[[], object], written_at: int) -> None:
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=_quietly, args=(waiting,), daemon=True)
            self._thread.start()
        while True:
            self._thread.join(limits.GATEWAY_TICK / SECOND)
            if self._reporter.is_reader_gone():
                raise errors.OutputFailed("Nobody reads this command's output any more, so it stops waiting.")
            if not self._thread.is_alive() or (self._store and files.written_at(self._store) != written_at):
                return


def _quietly(waiting: Callable[[], object]) -> None:
    with suppress(errors.AgentwatchError):  # The next exchange meets the same error, and reports it.
        waiting()
