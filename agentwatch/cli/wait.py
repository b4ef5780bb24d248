"""`wait mail` and `mail ask`."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from agentwatch import errors, files, limits
from agentwatch.cli import envelopes, filters, read, roles, send
from agentwatch.cli.lifecycle import Run
from agentwatch.cli.spec import Need
from agentwatch.machine import messages, reading, threads
from agentwatch.machine.machine import Machine
from agentwatch.machine.messages import Filter, Message, Page
from agentwatch.machine.patience import Patience
from agentwatch.machine.polling import Poller
from agentwatch.program import command_line
from agentwatch.times import SECOND
from agentwatch.wire.listening import Listener

T = TypeVar("T")


def mail(run: Run) -> None:
    args = run.args
    if args.reply_to and (args.thread or args.sender):
        raise errors.Usage("--reply-to names one mail's answer.", "Leave out --thread and --from.")
    if not (args.reply_to or args.thread or args.sender):  # A gateway tells its sessions of all other mail.
        roles.check(run.command.name, Need.MAILBOX)
    page = _answer(run) if args.reply_to else _new_mail(run)
    with run.revisit() as machine:
        record, lines = envelopes.listing(run, machine, page)
    run.console.show(record, [*lines, f"next: {command_line('mail', 'get', *(mail.id for mail in page.messages))}"])
    with run.revisit() as machine:
        reading.mark_announced(machine, page.messages)


def ask(run: Run) -> None:
    patience, manner = Patience(run.args.timeout), send.Manner(is_question=True, outlasts_an_outage=False)
    with send.until_reported(run) as unreported:
        posted = send.post(run, partial(send.to_the_agent_named, run), manner, unreported)
        run.console.note(f"Asked: {send.line_of(run, posted)}")
        run.console.flush_notes()
        waiting = _ForAnswer(run, posted.mail.id)
        reply = _wait_for(run, patience, waiting.look)
        record = send.record_of(run, posted._replace(mail=waiting.question))
        if reply:
            return read.show_reply(run, reply, record)
        record |= {"messages": [], "more": 0, "synced": run.synced}
        if waiting.question.state == "queued":
            send.report_queued(run, waiting.question, (record, []))
        run.console.show(record, [], failure := waiting.timeout())
    raise failure


def _new_mail(run: Run) -> Page:
    def look(machine: Machine) -> tuple[Page | None, Listener]:
        page = reading.unannounced(machine, which := filters.chosen(run, machine), run.args.limit)
        tag = threads.tag(machine.store, run.agent, which.thread) if which.thread else None
        return page if page.messages else None, Listener(run.agent, str(which.sender) if which.sender else None, tag)

    args = run.args
    if page := _wait_for(run, Patience(args.timeout), look):
        return page
    flags = {"--thread": args.thread, "--from": args.sender, "--timeout": f"{args.timeout / SECOND:g}"}
    again = command_line("wait", "mail", *(each for flag in flags.items() if flag[1] for each in flag), agent=run.agent)
    raise errors.Timeout(
        f"No {'such' if args.thread or args.sender else 'new'} mail for {run.agent} in {args.timeout / SECOND:g} s.",
        f"To go on waiting: {again}",
    )


def _answer(run: Run) -> Page:
    waiting = _ForAnswer(run, run.args.reply_to)
    if reply := _wait_for(run, Patience(run.args.timeout), waiting.look):
        return Page([reply])
    raise waiting.timeout()


class _ForAnswer:
    """A wait for the answer to one of the machine's mails, whether or not someone has read that answer."""

    question: Message  # As the last look found it.

    def __init__(self, run: Run, prefix: str) -> None:
        self._run, self._prefix = run, prefix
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


def _wait_for(run: Run, patience: Patience, look: Callable[[Machine], tuple[T | None, Listener]]) -> T | None:
    """None if the time runs out first. Each look gives what it found, and which mail is worth waiting for."""
    poller, pause = Poller(patience), _Pause(run)
    while True:
        with run.visit() as machine:
            if Need.PULL not in run.command.needs:
                run.sync(machine)
            run.settle(machine)  # That is an exchange too, and may bring the very mail.
            found, listener = look(machine)
            poll = partial(poller.wait, run.connection.client(machine), machine.cursor, listener)
            written_at = files.written_at(run.home.store)
        if found or patience.is_over:
            return found
        if run.outage:
            run.tell_outage("Still waiting.")
            run.console.flush_notes()
            pause.during(patience.back_off, written_at)
        elif not run.upload():
            pause.during(poll, written_at)


class _Pause:
    """Mail between a tunnel machine's sessions ends no long poll. So there, a write to the store ends the pause too."""

    def __init__(self, run: Run) -> None:
        self._home, self._is_tunnel = run.home, run.home.is_tunnel
        self._thread: threading.Thread | None = None

    def during(self, waiting: Callable[[], object], written_at: int) -> None:
        if not self._is_tunnel:
            waiting()
            return
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=_quietly, args=(waiting,), daemon=True)
            self._thread.start()
        while self._thread.is_alive() and files.written_at(self._home.store) == written_at:
            self._thread.join(limits.GATEWAY_TICK / SECOND)


def _quietly(waiting: Callable[[], object]) -> None:
    with suppress(errors.AgentwatchError):  # The next exchange meets the same error, and reports it.
        waiting()
