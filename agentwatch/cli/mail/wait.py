"""`wait mail` and `mail ask`."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from agentwatch import errors, files, limits
from agentwatch.cli.core import roles
from agentwatch.cli.core.console import counted
from agentwatch.cli.core.run import Run
from agentwatch.cli.core.spec import Need
from agentwatch.cli.mail import envelopes, filters, read, send
from agentwatch.deadlines import Deadline
from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import reading
from agentwatch.machine.net.polling import Poller
from agentwatch.machine.store import messages, threads
from agentwatch.machine.store.messages import Filter, Message, Page
from agentwatch.program import command_line
from agentwatch.times import SECOND
from agentwatch.wire.http.listening import Listener

T = TypeVar("T")


def mail(run: Run) -> None:
    args = run.args
    if args.reply_to and (args.thread or args.sender):
        raise errors.Usage("--reply-to names one mail's answer.", "Leave out --thread and --from.")
    if not (args.reply_to or args.thread or args.sender):  # A gateway tells its sessions of all other mail.
        roles.check(run.command.name, Need.MAILBOX)
    run.deadline = Deadline(args.timeout)
    page = _answer(run) if args.reply_to else _new_mail(run)
    with run.revisit() as machine:
        record, lines = envelopes.listing(run, machine, page)
        earlier = 0 if args.reply_to else reading.count_announced(machine, run.agent)
    lines.append(f"next: {command_line('mail', 'get', *(mail.id for mail in page.messages))}")
    if earlier:
        lines.append(_still_unread(run, earlier))
    run.console.show(record | {"announced_before": earlier}, lines)
    with run.despite_a_full_disk(), run.revisit() as machine:
        reading.mark_announced(machine, page.messages)


def ask(run: Run) -> None:
    run.deadline, manner = Deadline(run.args.timeout), send.Manner(is_question=True, outlasts_an_outage=False)
    with send.until_reported(run) as unreported:
        posted = send.post(run, partial(send.to_the_agent_named, run), manner, unreported)
        run.console.note(f"Asked: {send.line_of(run, posted)}")
        run.console.flush_notes()
        waiting = _ForAnswer(run, posted.mail.id, posted.mail)
        reply = _wait_for(run, waiting.look, has_begun=True)
        posted = posted._replace(mail=waiting.question or posted.mail)
        if posted.queued_copies:
            with suppress(errors.LockBusy):
                posted = posted._replace(queued_copies=send.queued_copies(run))
        record = send.record_of(run, posted)
        if reply:
            read.show_reply(run, reply, record)
            return send.report_queued(run, posted, None)
        record |= {"messages": [], "more": 0, "synced": run.synced}
        send.report_queued(run, posted, (record, []))
        run.console.show(record, [], failure := waiting.timeout())
    raise failure


def _new_mail(run: Run) -> Page:
    args, has_looked = run.args, False

    def look(machine: Machine) -> tuple[Page | None, Listener]:
        nonlocal has_looked
        page = reading.unannounced(machine, which := filters.chosen(run, machine), run.args.limit)
        if not (page.messages or has_looked) and (earlier := reading.count_announced(machine, run.agent)):
            run.console.note(_still_unread(run, earlier))
        has_looked = True
        tag = threads.tag(machine.store, run.agent, which.thread) if which.thread else None
        return page if page.messages else None, Listener(run.agent, str(which.sender) if which.sender else None, tag)

    if page := _wait_for(run, look):
        return page
    flags = {"--thread": args.thread, "--from": args.sender, "--timeout": f"{args.timeout / SECOND:g}"}
    again = command_line("wait", "mail", *(each for flag in flags.items() if flag[1] for each in flag), agent=run.agent)
    raise errors.Timeout(
        f"No {'such' if args.thread or args.sender else 'new'} mail for {run.agent} in {args.timeout / SECOND:g} s.",
        f"To go on waiting: {again}",
    )


def _answer(run: Run) -> Page:
    waiting = _ForAnswer(run, run.args.reply_to)
    if reply := _wait_for(run, waiting.look):
        return Page([reply])
    raise waiting.timeout()


class _ForAnswer:
    """A wait for the answer to one of the machine's mails, whether or not someone has read that answer."""

    def __init__(self, run: Run, prefix: str, question: Message | None = None) -> None:
        self._run, self._prefix = run, prefix
        self.question = question  # As the last look found it.
        self._nearby: Sequence[Message] = ()

    def look(self, machine: Machine) -> tuple[Message | None, Listener]:
        named = self._run.message(machine, self._prefix)
        question = messages.sent(machine.store, named.id)
        if question is None:
            raise errors.Usage(
                f"{named.id} is not a mail that this machine sent.", "Give the id that its send printed."
            )
        self.question, reply = question, reading.answer_to(machine, question)
        if question.reason and not reply:
            raise question.reason.error(question.recipient)
        nearby = Filter(question.agent, question.recipient, question.thread)
        self._nearby = reading.unannounced(machine, nearby, 1).messages
        return reply, Listener(question.agent, str(question.recipient), reply_to=question.id)

    def timeout(self) -> errors.Timeout:
        question = self.question
        assert question is not None
        message = (
            f"No reply to {question.id} came in {self._run.args.timeout / SECOND:g} s. Its state is {question.state}."
        )
        for other in self._nearby:
            message += f" Its recipient's mail {other.id} is unread in its thread."
        if question.is_question and question.state in ("delivered", "read") and question.answer_due_at is None:
            hint = "Stop waiting: nothing reminds its recipient any more. Ask again, or tell your operator."
            return errors.Timeout(message, hint)
        go_on = command_line("wait", "mail", "--reply-to", question.id, "--timeout", limits.REPLY_WAIT // SECOND)
        return errors.Timeout(message, f"Do not ask again. To go on waiting: {go_on}")


def _still_unread(run: Run, count: int) -> str:
    return (
        f"still unread, from an earlier wait ({counted(count, 'mail')}): {command_line('mail', 'get', agent=run.agent)}"
    )


def _wait_for(run: Run, look: Callable[[Machine], tuple[T | None, Listener]], *, has_begun: bool = False) -> T | None:
    """None if the time runs out first. Each look gives what it found, and which mail is worth waiting for."""
    assert run.deadline is not None
    deadline, poller, pause = run.deadline, Poller(run.deadline), _Pause(run)
    while True:
        try:
            with run.visit() as machine:
                if Need.PULL not in run.command.needs:
                    run.sync(machine)
                run.settle(machine)  # That is an exchange too, and may bring the very mail.
                found, listener = look(machine)
                poll = partial(poller.wait, run.connection.client(machine), machine.cursor, listener)
                written_at, has_begun = files.written_at(run.home.store), True
        except errors.LockBusy as error:
            if not (has_begun and deadline.is_over):
                raise run.timed_out(error) from error
            run.console.note(error.message)
            return None
        if found or deadline.is_over:
            return found
        if run.outage:
            run.tell_outage("Still waiting.")
            run.console.flush_notes()
            pause.during(deadline.back_off, written_at)
        elif not run.upload():
            pause.during(poll, written_at)


class _Pause:
    """The time between two looks. It ends the command if nobody is left to read its output, so that a doorbell rings.

    Mail between a tunnel machine's sessions ends no long poll. So there, a write to the store ends the pause too.
    """

    def __init__(self, run: Run) -> None:
        self._console, self._store = run.console, run.home.store if run.home.is_tunnel else None
        self._thread: threading.Thread | None = None

    def during(self, waiting: Callable[[], object], written_at: int) -> None:
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=_quietly, args=(waiting,), daemon=True)
            self._thread.start()
        while True:
            self._thread.join(limits.GATEWAY_TICK / SECOND)
            if self._console.is_reader_gone():
                raise errors.OutputFailed("Nobody reads this command's output any more, so it stops waiting.")
            if not self._thread.is_alive() or (self._store and files.written_at(self._store) != written_at):
                return


def _quietly(waiting: Callable[[], object]) -> None:
    with suppress(errors.AgentwatchError):  # The next exchange meets the same error, and reports it.
        waiting()
