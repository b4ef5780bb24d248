"""`wait mail` and `mail ask`."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from agentwatch import errors, files, limits
from agentwatch.cli import envelopes, filters, read, roles, send
from agentwatch.cli.lifecycle import Run
from agentwatch.cli.spec import Need
from agentwatch.machine import messages, reading
from agentwatch.machine.machine import Machine
from agentwatch.machine.messages import Filter, Message, Page
from agentwatch.machine.patience import Patience
from agentwatch.machine.polling import Poller
from agentwatch.program import command_line
from agentwatch.times import SECOND

T = TypeVar("T")


def mail(run: Run) -> None:
    if not (run.args.thread or run.args.sender):  # A gateway tells its sessions of all other mail.
        roles.check(run.command.name, Need.MAILBOX)

    def look(machine: Machine) -> Page | None:
        page = reading.unannounced(machine, filters.chosen(run, machine), run.args.limit)
        return page if page.messages else None

    page = _wait_for(run, Patience(run.args.timeout), look)
    if page is None:
        which = "such" if run.args.thread or run.args.sender else "new"
        raise errors.Timeout(f"No {which} mail for {run.agent} in {run.args.timeout / SECOND:g} s.")
    envelopes.show_listing(run, page, "")
    with run.revisit() as machine:
        reading.mark_announced(machine, page.messages)


def ask(run: Run) -> None:
    patience = Patience(run.args.timeout)
    question, sent = send.post(run, partial(send.to_the_agent_named, run))
    run.console.note(f"Asked: {send.line_of(question, sent)}")
    run.console.flush_notes()

    nearby = 0

    def look(machine: Machine) -> Message | None:
        nonlocal question, nearby
        nearby = len(reading.unannounced(machine, Filter(run.agent, question.recipient, question.thread), 1).messages)
        question = messages.sent(machine.store, question.id) or question
        if question.reason:
            raise question.reason.error(question.recipient)
        return reading.reply_to(machine, question)

    reply = _wait_for(run, patience, look)
    record = send.record_of(run, question, sent)
    if reply:
        return read.show_reply(run, reply, record)
    record |= {"messages": [], "more": 0, "synced": run.synced}
    if question.state == "queued":
        send.report_queued(run, question, (record, []))
    go_on = ("wait", "mail", "--thread", question.thread, "--from", question.recipient, "--timeout", 60)
    failure = errors.Timeout(
        f"No reply to {question.id} came in {run.args.timeout / SECOND:g} s. Its state is {question.state}."
        + " Other mail from its recipient is unread in its thread." * nearby,
        f"Do not ask again. To go on waiting: {command_line(*go_on, agent=run.agent)}",
    )
    run.console.show(record | {"error": failure.to_json()}, [])
    raise failure


def _wait_for(run: Run, patience: Patience, look: Callable[[Machine], T | None]) -> T | None:
    """None if the time runs out first."""
    poller, pause = Poller(patience), _Pause(run)
    while True:
        with run.visit() as machine:
            if Need.PULL not in run.command.needs:
                run.sync(machine)
            run.settle(machine)  # That is an exchange too, and may bring the very mail.
            found = look(machine)
            poll = partial(poller.wait, run.connection.client(machine), machine.cursor, run.agent)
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
