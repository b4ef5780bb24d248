"""The commands that print texts: `mail get`, `mail recover` and `mail thread`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from agentwatch import errors, limits
from agentwatch.cli.core.console import counted, row
from agentwatch.cli.core.run import Run
from agentwatch.cli.mail import envelopes, transcript
from agentwatch.cli.mail.frames import Frames
from agentwatch.cli.mail.transcript import Transcript
from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import reading
from agentwatch.machine.operations import lookups, reports
from agentwatch.machine.store import messages, threads
from agentwatch.machine.store.messages import IN, Message, Page
from agentwatch.machine.store.threads import Showing, Thread
from agentwatch.program import command_line
from agentwatch.wire.encoding import Json
from agentwatch.wire.ids import complete


class _Output(NamedTuple):
    """What a command will print. It is prepared under the lock, and printed without it."""

    shown: Showing
    record: Json
    lines: list[str]
    paged: Message | None = None  # A long message of which this is one page, and not its end.

    @property
    def shown_now(self) -> Sequence[Message]:
        return [self.paged] if self.paged else self.shown.messages


def get(run: Run) -> None:
    args = run.args
    if args.raw and (len(args.ids) != 1 or run.console.as_json or args.page > 1):
        raise errors.Usage("--raw prints the whole text of one mail.", "Give one id, and neither --json nor --page.")
    if args.whole and args.page > 1:
        raise errors.Usage("--whole prints no pages.", "Leave out --page.")
    with run.visit.open(settle=False, wanted=args.ids) as machine:
        found = {prefix: _named_by(run, machine, prefix) for prefix in args.ids}
        missing = [prefix for prefix, each in found.items() if not each]
        failure = lookups.unknown(run.visit, machine, missing) if missing else None
        if failure and len(missing) == len(found):
            raise failure
        named = list(dict.fromkeys(message for each in found.values() for message in each))
        if named:
            run.visit.acts_for = named[0].agent
        page = Page(named) if named else reading.inbox(machine, run.visit.agent, args.limit)
        number = None if args.whole else args.page
        if args.raw:
            output = _Output(Showing(named), {}, [messages.text_of(machine.store, named[0])])
        else:
            output = _prepare(run, machine, page, number, by_id=bool(named))
        try:
            reading.begin_showing(machine, output.shown_now)
        except errors.DiskFull:  # The store cannot keep the reader's place, so the printed command has to.
            in_order = page._replace(messages=[each._replace(pages_shown=args.page - 1) for each in page.messages])
            output = output if args.raw else _prepare(run, machine, in_order, number, by_id=True)

    if args.raw:
        run.console.raw(output.lines[0])
        if named[0].folder == IN and not named[0].is_unread:
            run.console.note(row(f"{named[0].id} was read before.", envelopes.answer(named[0])))
    else:
        run.console.show(output.record, output.lines if page.messages else run.nothing("unread mail"), failure)
    _mark_read(run, output, args.page)
    if failure:
        raise failure


def show_reply(run: Run, reply: Message, question: Json, failure: errors.AgentwatchError | None) -> None:
    """Print the answer to `mail ask` as `mail get` would, and mark it read."""
    with run.visit.open(settle=False) as machine:
        output = _prepare(run, machine, Page([lookups.message(run.visit, machine, reply.id)]), 1, by_id=True)
        reading.begin_showing(machine, output.shown_now)
    run.console.show(question | output.record, output.lines, failure)
    _mark_read(run, output, page=1)
    if failure:
        raise failure


def recover(run: Run) -> None:
    with run.visit.open(settle=False) as machine:
        since = None if run.args.within is None else machine.clock() - run.args.within
        page = reading.interrupted(machine, run.visit.agent, since, run.args.limit)
        output = _prepare(run, machine, page, 1, by_id=True)
        latest = [] if page.messages else reading.unanswered(machine, run.visit.agent)[-1:]
        view = envelopes.View(run.visit.agent, machine.clock())
    lines = output.lines or ["Nothing to recover."]
    for mail in latest:
        printing = f"next: {command_line('mail', 'get', mail.id)}"
        lines = [
            "No output was cut off. The latest mail that was read and has no answer:",
            view.line(mail),
            printing,
        ]
    run.console.show(output.record | {"unanswered": latest[0].id if latest else None}, lines)
    _mark_read(run, output, page=1)


def thread(run: Run) -> None:
    with run.visit.open(settle=False) as machine:
        found = threads.find(machine.store, run.visit.agent, run.args.id)
        if found is None:
            raise errors.UnknownId(f"{run.visit.agent} holds no thread {run.args.id}.")
        wanted = _part_of(run, found)
        page = Page(wanted[: run.args.limit], len(wanted[run.args.limit :]))
        participants = threads.participants(machine.store, run.visit.agent, found.id)
        names = [str(address) for address in participants]
        record = {"thread": found.id, "participants": names} | _record(run, machine, page)

        earlier = len(found.messages) - len(wanted) if run.args.last or run.args.new else 0
        header = [
            row(f"thread {found.id}", names and f"participants {', '.join(names)}", earlier and f"{earlier} earlier")
        ]
        view = envelopes.View(run.visit.agent, machine.clock(), found.id, participants)
        shown = _fit(machine, page, partial(_thread_frame, view), run.args.page, transcript.size(header))
        lines = header + shown.lines
        wanted_ids = {message.id for message in wanted}
        left_out = [id for id in threads.unseen(machine.store, run.visit.agent, found.id) if id not in wanted_ids]
        record["unseen"] = len(left_out)
        record["missing"] = missing = threads.missing_history(machine.store, run.visit.agent, found.id)
        lines += envelopes.unseen(found.messages[0], left_out) + envelopes.missing(missing)
        if rest := wanted[len(shown.finished) :]:
            words = ("mail", "thread", found.id, "--start", rest[0].id, *_page_flag(shown))
            lines.append(f"next: {command_line(*words, agent=run.visit.agent)}")
    run.console.show(record, [*lines, _end(shown, len(rest))])
    seen = page.messages if run.console.as_json else shown.finished
    with reports.despite_a_full_disk(run.visit), run.visit.reopen() as machine, machine.transaction():
        threads.note_shown(machine.store, Showing(seen, {(run.visit.agent, found.id): participants}))


def _named_by(run: Run, machine: Machine, prefix: str) -> list[Message]:
    if not run.args.raw:
        return reading.named_by(machine, prefix, run.visit.named_agent)
    found = reading.find(machine, prefix, run.visit.named_agent)  # Its reader could not tell a notice from the text.
    return [found] if found else []


def _part_of(run: Run, found: Thread) -> list[Message]:
    args, ids = run.args, [message.id for message in found.messages]
    start = complete(args.start, ids) if args.start else ids[0]
    if start is None:
        raise errors.UnknownId(f"{args.start} is not in the thread {found.id}.", "Leave out --start.")
    wanted = found._replace(messages=found.messages[ids.index(start) :])
    return (wanted.since_own_last if args.new else wanted.messages)[-(args.last or 0) :]


def _prepare(run: Run, machine: Machine, page: Page, page_number: int | None, *, by_id: bool) -> _Output:
    """Lay the messages out for printing. With no `page_number`, nothing is cut."""
    frames = Frames(machine, page.messages, run.visit.named_agent, has_context=_has_context(run))
    hand_offs = _hand_offs(run, machine, page.messages)
    if run.console.as_json or not page.messages:
        record = _record(run, machine, page, lambda m: frames.counts(m) | {"hand_off": hand_offs.get(m.agent)})
        return _Output(lookups.showing(machine, page.messages), record, [])
    footer = [f"hand-off: {line}" for line in hand_offs.values()]
    ids_bytes = sum(len(message.id) + 1 for message in page.messages) if by_id else 0
    reserved = ids_bytes + transcript.size(frames.commands(page.messages) + footer)
    shown, first = _fit(machine, page, frames.frame, page_number, reserved), page.messages[0]
    lines = shown.lines + frames.commands(shown.finished or [first]) + footer
    if first.is_unread and first.pages_shown < (page_number or 1) - 1:  # Pages were skipped, so it stays unread.
        shown = Transcript(lines, (), page.messages, first.pages_shown + 1)
    if shown.rest and (by_id or not shown.finished):
        rest = shown.rest if by_id else shown.rest[:1]
        owner = None if rest[0].folder == IN else rest[0].agent  # Or the id would name its recipient's mail.
        lines.append(f"next: {command_line('mail', 'get', *(m.id for m in rest), *_page_flag(shown), agent=owner)}")
    elif unread := _still_unread(machine, first.agent, shown):
        count = unread if machine.selection is None else "more"  # A run with no disk has counted only some threads.
        lines.append(f"next ({count} unread): {command_line('mail', 'get', agent=first.agent)}")
    if by_id and page.more:
        lines.append(f"{page.more} more; --limit {len(page.messages) + page.more} includes all")
    lines.append(_end(shown, len(shown.rest) + page.more))
    return _Output(lookups.showing(machine, shown.finished), {}, lines, paged=None if shown.finished else first)


def _has_context(run: Run) -> bool:
    """Whether the reader has just asked, or is the agent's own chat. A run that a ring started knows nothing."""
    name, found = run.command.name, run.visit.found
    return name == "mail ask" or (name == "mail get" and found is not None and found.source != "env")


def _hand_offs(run: Run, machine: Machine, found: Sequence[Message]) -> dict[str, str]:
    """How a shell with no agent, such as a routine's, reaches the chat of each agent that has mail to answer."""
    if run.visit.found or machine.is_tunnel:
        return {}
    waiting = dict.fromkeys(m.agent for m in found if m.folder == IN and not m.answered_by)
    lines = {agent: machine.agents.hand_off(agent, machine.settings.agent_messaging) for agent in waiting}
    return {agent: line for agent, line in lines.items() if line}


def _still_unread(machine: Machine, agent: str, shown: Transcript) -> int:
    if agent in machine.agents.retired:  # A command under its name would bring it back.
        return 0
    return reading.count_unread(machine, agent) - sum(m.is_unread and m.agent == agent for m in shown.finished)


def _fit(machine: Machine, page: Page, frame: transcript.Frame, number: int | None, reserved: int) -> Transcript:
    text_of = partial(messages.text_of, machine.store)
    if number is None:
        return transcript.whole(page.messages, text_of, frame)
    return transcript.fit(page.messages, text_of, frame, number, limits.PAGE_BYTES - transcript.FOOTER_BYTES - reserved)


def _record(run: Run, machine: Machine, page: Page, more_of: Callable[[Message], Json] = lambda _: {}) -> Json:
    wanted = page.messages if run.console.as_json else []
    full = [
        envelope | {"text": messages.text_of(machine.store, message)} | more_of(message)
        for message, envelope in zip(wanted, envelopes.records(machine, wanted), strict=True)
    ]
    return {"messages": full, "more": page.more, "synced": run.visit.synced}


def _mark_read(run: Run, output: _Output, page: int) -> None:
    with reports.despite_a_full_disk(run.visit), run.visit.reopen() as machine:
        if output.paged:
            reading.mark_page(machine, output.paged, page)
        reading.mark_read(machine, output.shown)


def _thread_frame(view: envelopes.View, message: Message, quoted: list[str], page: str | None) -> list[str]:
    return [view.line(message, envelopes.state(message), page), *quoted]


def _page_flag(shown: Transcript) -> tuple[object, ...]:
    return ("--page", shown.next_page) if shown.next_page > 1 else ()


def _end(shown: Transcript, more: int) -> str:
    if shown.rest and not shown.finished:
        return row("end", "the message goes on")
    return row("end", counted(len(shown.finished), "message"), more and f"{more} more")
