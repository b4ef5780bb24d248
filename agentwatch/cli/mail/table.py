"""The command table's rows for mail."""

from agentwatch import limits
from agentwatch.cli.core import values
from agentwatch.cli.core.spec import (
    ARCHIVE,
    LIMIT,
    LOCAL,
    ONLINE,
    PULLS_LATER,
    SINCE,
    Arg,
    Command,
    Need,
)
from agentwatch.times import SECOND
from agentwatch.wire.ids import typed_id
from agentwatch.wire.names import user_address

_ID = Arg("ID", "a message's id, or its first 8 or more characters", typed_id)
_PAGE = Arg("[--page N]", "which page of the first message, if it is long", values.count, "1")
_TEXT = (
    Arg("[--text TEXT]", "the text; write --text=TEXT if it starts with a dash"),
    Arg("[--text-file FILE]", "read the text from a file; - is stdin"),
    Arg("[--key KEY]", "makes the send safe to repeat: one key, one id, one delivery"),
    Arg(
        "[--attach FILE]...",
        "a file, a folder, or - for stdin; repeat the flag for more, up to 20 and 25 MiB. It needs no text",
        values.path_or_dash,
    ),
    Arg("[--attach-name NAME]", "the file name for --attach -"),
    Arg("[--allow-secret]", "send a text or a file that seems to contain a key or a token"),
    Arg("[--copy-all]", "copy it also to participants of the thread whom you have not been shown"),
)
_MANNER = (
    Arg("[--expect-reply]", "make it a question: it rings again while unanswered, and you are told if it stays so"),
    Arg("[--quiet]", "ring no doorbell"),
    Arg("[--no-reply]", "tell the reader that it needs no answer"),
)
_TO = Arg("TO", "MACHINE/AGENT")
_THREAD = Arg("[--thread THREAD]", "post into a thread and bring TO in", typed_id)
_FROM = Arg("[--from SENDER]", "only from this MACHINE or MACHINE/AGENT", user_address, dest="sender")
_NARROWING = (_FROM, SINCE, Arg("[--before ID]", "the page before this message", typed_id), LIMIT)
_ALL_AGENTS = Arg("[--all-agents]", "the mail of every agent of this machine")

_SENT = (
    '{"id", "thread", "to", "state", "wake": {"state", "detail"}, "repeat", "uncopied": [ADDRESS], "unseen", '
    '"queued_copies"}'
)
_LISTING = '{"messages": [ENVELOPE], "more", "synced"}'
_PAGED = '"more", "before", "synced"}'
_TEXTS = '{"messages": [ENVELOPE with "text", "unseen", "missing" and "hand_off"], "more", "synced"}'

_MAIL = (
    Command(
        "mail send",
        "mail.send.send",
        PULLS_LATER | Need.AGENT,
        "Send mail to an agent on another machine, or to several in one thread.",
        (Arg("TO", "MACHINE/AGENT, or several with commas between them"), *_TEXT, _THREAD, *_MANNER),
        _SENT[:-1] + ', "sent": [{"id", "to", "state", "wake", "repeat"}]}; '
        'with several addresses, "id", "to", "state", "wake" and "repeat" are only in "sent"',
        takes_loose_text=True,
    ),
    Command(
        "mail reply",
        "mail.send.reply",
        PULLS_LATER,
        "Answer a mail, as the agent it went to. With the mail's id as --key, only if it has no answer yet.",
        (_ID, *_TEXT, *_MANNER),
        _SENT,
        takes_loose_text=True,
    ),
    Command(
        "mail ask",
        "mail.wait.ask",
        PULLS_LATER | Need.AGENT,
        "Send a question, wait for its reply, and print that and mark it read.",
        (
            _TO,
            *_TEXT,
            _THREAD,
            Arg("[--timeout S]", "seconds until exit 1", values.seconds, str(limits.REPLY_WAIT // SECOND)),
        ),
        f"as that of mail reply, and for the reply {_TEXTS}",
        takes_loose_text=True,
    ),
    Command(
        "mail get",
        "mail.read.get",
        ARCHIVE,
        "Print mail and mark it read. With no id: what waits, oldest first.",
        (
            _ID._replace(name="[ID...]", dest="ids"),
            Arg("[--raw]", "print one mail's text alone, exactly"),
            Arg("[--whole]", "cut nothing into pages, for a pipe or a file"),
            _PAGE,
            LIMIT,
        ),
        _TEXTS,
    ),
    Command(
        "mail inbox",
        "mail.inbox.inbox",
        ONLINE | Need.AGENT,
        "List unread mail.",
        (Arg("[--unanswered]", "instead, mail read in the last 7 days that has no reply; questions first"), LIMIT),
        _LISTING,
    ),
    Command(
        "mail unread",
        "mail.inbox.unread",
        ARCHIVE,
        "Put mail back into the inbox. It rings again in 15 minutes at the earliest, and its sender still sees `read`.",
        (
            _ID._replace(name="[ID...]", dest="ids"),
            Arg("[--failed-run RUN]", "only what has no answer, and also all that was read under AGENTWATCH_RUN=RUN"),
        ),
        '{"unread": [ID], "synced"}',
    ),
    Command(
        "mail save",
        "mail.save.save",
        ARCHIVE,
        "Fetch a mail's attachments, check them, and write them as new files and folders.",
        (
            _ID,
            Arg(
                "[--to DIR]",
                "the folder, which is made if need be; by default the mail's own, outside any project",
                values.path,
                dest="folder",
            ),
        ),
        '{"id", "folder", "files": [{"name", "bytes", "sha256", "path", "was_there", "folder"}]}',
    ),
    Command(
        "mail history",
        "mail.archive.history",
        ARCHIVE | Need.AGENT,
        "List the latest mail, in and out.",
        _NARROWING,
        '{"messages": [ENVELOPE], ' + _PAGED,
    ),
    Command(
        "mail search",
        "mail.archive.search",
        ARCHIVE | Need.AGENT,
        "List the latest mail and copies that have all the words. Marks nothing read.",
        (Arg("WORDS...", "whole words, in any case. Put -- before one that starts with a dash"), *_NARROWING),
        '{"messages": [ENVELOPE with "excerpt"], ' + _PAGED,
    ),
    Command(
        "mail export",
        "mail.archive.export",
        ARCHIVE,
        "Print all mail and copies as JSON Lines, oldest first. Marks nothing read.",
        (_FROM, SINCE, _ALL_AGENTS),
        '{"messages": [ENVELOPE with "agent" and "text"], "more", "synced"}; without --json, one of those on each line',
    ),
    Command(
        "mail prune",
        "mail.archive.prune",
        ARCHIVE,
        "Delete old mail from this machine, unless it is unread, on the way or waiting for an answer.",
        (
            Arg("--older-than DURATION", "such as 30d", values.duration),
            _ALL_AGENTS,
            Arg("[--dry-run]", "only count"),
        ),
        '{"deleted", "kept", "dry_run"}',
    ),
    Command(
        "mail thread",
        "mail.read.thread",
        ARCHIVE | Need.AGENT,
        "Print a thread, oldest first. Marks nothing read.",
        (
            Arg("THREAD", "the id of the thread, or of a message in it", typed_id, dest="id"),
            Arg("[--start ID]", "begin at this message", typed_id),
            Arg("[--last N]", "only the newest N", values.count),
            Arg("[--new]", "only what came after the agent's own last message"),
            _PAGE,
            LIMIT,
        ),
        '{"thread", "participants": [ADDRESS], "messages": [ENVELOPE with "text"], '
        '"unseen", "missing", "more", "synced"}',
    ),
    Command(
        "mail recover",
        "mail.read.recover",
        ARCHIVE | Need.AGENT,
        "Print mail that a `mail get` began to show and never finished. With none, name the latest that has no answer.",
        (
            Arg("[--since DURATION]", "also what was read in that time, such as 30m", values.duration, dest="within"),
            LIMIT,
        ),
        _TEXTS[:-1] + ', "unanswered"}',
    ),
    Command(
        "mail status",
        "mail.inbox.status",
        ARCHIVE,
        "Say what became of a mail.",
        (_ID,),
        '{"id", "state", "reason", "reason_code", "answered_by", "wake": {"state", "detail"}, "synced"}',
    ),
    Command(
        "mail outbox",
        "mail.outbox.listing",
        ARCHIVE,
        "Try the outbox, and list what is still in it.",
        (
            Arg("[--flush]", "keep trying until it is empty"),
            Arg("[--timeout S]", "seconds after which --flush gives up, with exit 1", values.seconds, "60"),
            LIMIT,
        ),
        '{"items": [{"id", "type", "to", "bytes", "expires_at", "reason"}], "more", "synced"}',
    ),
    Command(
        "mail cancel",
        "mail.outbox.cancel",
        LOCAL,
        "Drop a mail that is still in the outbox, with its copies. Exit 1 if it has left.",
        (_ID,),
        '{"id", "to", "state", "synced"}',
    ),
    Command(
        "mail rules", "mail.inbox.rules", LOCAL, "Say how far to trust each kind of mail.", (), '{"rules", "kinds"}'
    ),
    Command(
        "wait mail",
        "mail.wait.mail",
        ONLINE,
        "Wait for unread mail that no earlier wait listed, and list it. A tunnel machine needs one of the filters.",
        (
            Arg("[--timeout S]", "seconds until exit 1", values.seconds, str(limits.MAIL_WAIT // SECOND)),
            Arg("[--thread THREAD]", "only in this thread", typed_id),
            _FROM,
            Arg("[--reply-to ID]", "only the answer to this mail, read or not. It needs no agent", typed_id),
            LIMIT,
        ),
        _LISTING[:-1] + ', "announced_before"}',
    ),
)

SECTIONS = {"Mail": _MAIL}
