"""The commands that print texts: `mail get`, `mail recover` and `mail thread`."""

import json
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from agentwatch import errors, limits
from agentwatch.cli import envelopes, transcript
from agentwatch.cli.console import counted, row
from agentwatch.cli.lifecycle import Run
from agentwatch.cli.transcript import Transcript
from agentwatch.machine import messages, reading, threads
from agentwatch.machine.machine import Machine
from agentwatch.machine.messages import IN, Message, Page
from agentwatch.program import command_line
from agentwatch.times import rfc3339
from agentwatch.wire.attachments import shortened
from agentwatch.wire.encoding import Json
from agentwatch.wire.ids import complete

_FOOTER_BYTES = 1000  # The commands that go on, and the end mark.
_NAME_BYTES = 60  # Of an attachment, as it is shown. Twenty of them fit beside a full page.


class _Output(NamedTuple):
    """Prepared under the lock, and printed without it."""

    finished: Sequence[Message]
    record: Json
    lines: list[str]
    paged: Message | None = None  # A long message of which this is one page, and not its end.


def get(run: Run) -> None:
    args = run.args
    if args.raw and (len(args.id) != 1 or run.console.as_json or args.page > 1):
        raise errors.Usage("--raw prints the whole text of one mail.", "Give one id, and neither --json nor --page.")
    with run.visit(settle=False) as machine:
        found = {prefix: messages.find(machine.store, prefix) for prefix in args.id}
        missing = [prefix for prefix, message in found.items() if message is None]
        failure = run.unknown(machine, missing) if missing else None
        if failure and len(missing) == len(found):
            raise failure
        named = list(dict.fromkeys(filter(None, found.values())))
        if named:
            run.act_for(named[0])
        page = Page(named) if named else reading.inbox(machine, run.agent, args.limit)
        if args.raw:
            output = _Output(named, {}, [messages.text_of(machine.store, named[0])])
        else:
            output = _prepare(run, machine, page, args.page, by_id=bool(named))
        reading.hold(machine, [output.paged] if output.paged else output.finished)

    if args.raw:
        run.console.raw(output.lines[0])
        if named[0].folder == IN and not named[0].is_unread:
            run.console.note(f"{named[0].id} was read before.")
    else:
        record = output.record | ({"error": failure.to_json()} if failure else {})
        run.console.show(record, output.lines or ["No unread mail."])
    _mark_read(run, output, args.page)
    if failure:
        raise failure


def show_reply(run: Run, reply: Message, question: Json) -> None:
    """As `mail get` would, for `mail ask`."""
    with run.visit(settle=False) as machine:
        output = _prepare(run, machine, Page([run.message(machine, reply.id)]), 1, by_id=True)
        reading.hold(machine, [output.paged] if output.paged else output.finished)
    run.console.show(question | output.record, output.lines)
    _mark_read(run, output, page=1)


def recover(run: Run) -> None:
    with run.visit(settle=False) as machine:
        since = None if run.args.since is None else machine.clock() - run.args.since
        page = reading.interrupted(machine, run.agent, since, run.args.limit)
        output = _prepare(run, machine, page, 1, by_id=True)
    run.console.show(output.record, output.lines or ["Nothing to recover."])
    _mark_read(run, output, page=1)


def thread(run: Run) -> None:
    with run.visit() as machine:
        found = threads.find(machine.store, run.agent, run.args.thread)
        if found is None:
            raise errors.UnknownId(f"{run.agent} holds no thread {run.args.thread}.")
        ids = [message.id for message in found.messages]
        start = complete(run.args.start, ids) if run.args.start else ids[0]
        if start is None:
            raise errors.UnknownId(f"{run.args.start} is not in the thread {found.id}.", "Leave out --start.")
        wanted = found.messages[ids.index(start) :]
        page = Page(wanted[: run.args.limit], len(wanted[run.args.limit :]))
        participants = [str(address) for address in found.participants]
        record = {"thread": found.id, "participants": participants} | _record(run, machine, page)

        header = [row(f"thread {found.id}", participants and f"participants {', '.join(participants)}")]
        shown = _fit(machine, page, _thread_frame, run.args.page, transcript.size(header))
        lines = header + shown.lines
        if rest := wanted[len(shown.finished) :]:
            words = ("mail", "thread", found.id, "--start", rest[0].id, *_page_flag(shown))
            lines.append(f"next: {command_line(*words, agent=run.agent)}")
    run.console.show(record, [*lines, _end(shown, len(rest))])


def _prepare(run: Run, machine: Machine, page: Page, page_number: int, *, by_id: bool) -> _Output:
    record = _record(run, machine, page)
    if run.console.as_json or not page.messages:
        return _Output(page.messages, record, [])
    ids_bytes = sum(len(message.id) + 1 for message in page.messages) if by_id else 0
    shown = _fit(machine, page, partial(_mail_frame, is_diskless=machine.is_diskless), page_number, ids_bytes)
    lines, first = shown.lines, page.messages[0]
    if first.is_unread and first.pages_shown < page_number - 1:  # Pages were skipped, so it stays unread.
        shown = Transcript(lines, (), page.messages, first.pages_shown + 1)
    if shown.rest and (by_id or not shown.finished):
        ids = [message.id for message in (shown.rest if by_id else shown.rest[:1])]
        lines.append(f"next: {command_line('mail', 'get', *ids, *_page_flag(shown))}")
    elif unread := _still_unread(machine, first.agent, shown):
        lines.append(f"next ({unread} unread): {command_line('mail', 'get', agent=first.agent)}")
    if by_id and page.more:
        lines.append(f"{page.more} more; --limit {len(page.messages) + page.more} includes all")
    lines.append(_end(shown, len(shown.rest) + page.more))
    return _Output(shown.finished, record, lines, paged=None if shown.finished else first)


def _still_unread(machine: Machine, agent: str, shown: Transcript) -> int:
    if agent in machine.agents.retired:  # A command under its name would bring it back.
        return 0
    return reading.count_unread(machine, agent) - sum(m.is_unread and m.agent == agent for m in shown.finished)


def _fit(machine: Machine, page: Page, frame: transcript.Frame, number: int, reserved: int) -> Transcript:
    room = limits.PAGE_BYTES - _FOOTER_BYTES - reserved
    return transcript.fit(page.messages, partial(messages.text_of, machine.store), frame, number, room)


def _record(run: Run, machine: Machine, page: Page) -> Json:
    wanted = page.messages if run.console.as_json else []
    full = [envelopes.to_json(message) | {"text": messages.text_of(machine.store, message)} for message in wanted]
    return {"messages": full, "more": page.more, "synced": run.synced}


def _mark_read(run: Run, output: _Output, page: int) -> None:
    with run.revisit() as machine:
        if output.paged:
            reading.mark_page(machine, output.paged, page)
        reading.mark_read(machine, output.finished)


def _mail_frame(message: Message, quoted: list[str], page: str | None, *, is_diskless: bool) -> list[str]:
    remark = message.state if message.folder != IN else None if message.is_unread else "read before"
    lines = [envelopes.line(message, remark, page), *quoted]
    if attached := message.extras.attachments:
        names = (json.dumps(shortened(each.name, _NAME_BYTES), ensure_ascii=False) for each in attached)
        lines += [
            row(f"attachment {name}", counted(each.size, "byte")) for name, each in zip(names, attached, strict=True)
        ]
        lines.append(f"save (until {rfc3339(message.attached_until)}): {command_line('mail', 'save', message.id)}")
    if message.folder == IN and message.kind in ("agent", "assistant") and not message.extras.no_reply:
        once = ("--key", message.id) if is_diskless else ()  # Two runs may be at work on one mail.
        lines.append(f"reply: {command_line('mail', 'reply', message.id, '--text', 'TEXT', *once)}")
    if message.kind != "notice":
        lines.append(f"thread: {command_line('mail', 'thread', message.thread, agent=message.agent)}")
    return lines


def _thread_frame(message: Message, quoted: list[str], page: str | None) -> list[str]:
    return [envelopes.line(message, envelopes.state(message), page), *quoted]


def _page_flag(shown: Transcript) -> tuple[object, ...]:
    return ("--page", shown.next_page) if shown.next_page > 1 else ()


def _end(shown: Transcript, more: int) -> str:
    if not shown.finished:
        return row("end", "the message goes on")
    return row("end", counted(len(shown.finished), "message"), more and f"{more} more")
