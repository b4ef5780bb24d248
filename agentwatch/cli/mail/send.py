"""`mail send` and `mail reply`, and what `mail ask` shares with them."""

from collections.abc import Iterator
from contextlib import contextmanager

from agentwatch.cli.core import inputs
from agentwatch.cli.core.console import row
from agentwatch.cli.core.run import Run
from agentwatch.cli.mail import envelopes
from agentwatch.machine.mail.unreported import Unreported
from agentwatch.machine.operations import lookups, posting
from agentwatch.machine.operations.posting import Content, Posted
from agentwatch.wire.encoding import Json


def send(run: Run) -> None:
    with until_reported(run) as unreported:
        _show(run, posting.send(run.visit, run.args.to, run.args.thread, _content_with_flags(run), unreported))


def reply(run: Run) -> None:
    with until_reported(run) as unreported:
        _show(run, posting.reply(run.visit, run.args.id, _content_with_flags(run), unreported))


@contextmanager
def until_reported(run: Run) -> Iterator[Unreported]:
    """Mark a send as unreported until its result is printed. If it is killed and typed again, it is one mail."""
    unreported = Unreported()
    try:
        yield unreported
    finally:
        if run.console.has_delivered:
            unreported.end()
        unreported.close()


def content_of(run: Run) -> Content:
    args = run.args
    is_bare = args.attach and args.text is None and args.text_file is None
    text = None if is_bare else inputs.mail_text(args.text, args.text_file)
    if is_bare and inputs.is_piped(patience=0):  # No error: in a `while read` loop, stdin is the loop's.
        run.console.note("Only the files are sent. A piped text is read only with --text-file -.")
    if note := inputs.newline_note(args.text):
        run.console.note(note)
    return Content(text, args.attach, args.key, args.allow_secret, args.copy_all)


def record_of(run: Run, posted: Posted) -> Json:
    mail = posted.mail
    return {
        "id": mail.id,
        "thread": mail.thread,
        "to": str(mail.recipient),
        "state": mail.state,
        "wake": lookups.wake(mail).to_json(),
        "repeat": posted.sent.is_repeat,
        "uncopied": [str(address) for address in posting.uncopied(run.visit, posted)],
        "unseen": len(posted.unseen),
        "queued_copies": len(posting.queued_copies(run.visit, posted)),
    } | ({"followers": run.visit.findings.followers.get(mail.id)} if mail.purpose == "post" else {})


def line_of(run: Run, posted: Posted) -> str:
    mail, why = posted.mail, "with this key" if run.args.key else "by a command that was cut off"
    return row(
        mail.id,
        f"to {mail.recipient}",
        mail.thread != mail.id and f"thread {envelopes.short(mail.thread)}",
        mail.state,
        mail.state != "queued" and envelopes.wake_words(lookups.wake(mail)),
        posted.sent.is_repeat and f"sent before {why}",
    )


def _content_with_flags(run: Run) -> Content:
    args = run.args
    return content_of(run)._replace(is_question=args.expect_reply, is_quiet=args.quiet, no_reply=args.no_reply)


def _show(run: Run, posted: Posted) -> None:
    lines = [line_of(run, posted), *envelopes.unseen(posted.mail, posted.unseen)]
    run.show(record_of(run, posted), lines, posting.report_queued(run.visit, posted))
