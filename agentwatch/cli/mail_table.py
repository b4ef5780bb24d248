"""The command table's rows for mail."""

from agentwatch import limits
from agentwatch.cli import values
from agentwatch.cli.spec import (
    ARCHIVE,
    LIMIT,
    LOCAL,
    ONLINE,
    OWN_PULL,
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
    Arg("[--key KEY]", "makes the send safe to repeat: one key, one id, one delivery", values.send_key),
    Arg("[--attach FILE]...", "a file; repeat the flag for more, up to 20 and 25 MiB. It needs no text", values.path),
    Arg("[--allow-secret]", "send a text that seems to hold a key or a token"),
)
_MANNER = (Arg("[--quiet]", "ring no doorbell"), Arg("[--no-reply]", "tell the reader that it needs no answer"))
_TO = Arg("TO", "MACHINE/AGENT")
_THREAD = Arg("[--thread THREAD]", "post into a thread and bring TO in", typed_id)
_FROM = Arg("[--from SENDER]", "only from this MACHINE or MACHINE/AGENT", user_address)
_NARROWING = (_FROM, SINCE, Arg("[--before ID]", "the page before this message", typed_id), LIMIT)
_ALL_AGENTS = Arg("[--all-agents]", "the mail of every agent of this machine")

_SENT = '{"id", "thread", "to", "state", "wake": {"state", "detail"}, "repeat", "uncopied": [ADDRESS]}'
_LISTING = '{"messages": [ENVELOPE], "more", "synced"}'
_PAGED = '"more", "before", "synced"}'
_TEXTS = '{"messages": [ENVELOPE with "text"], "more", "synced"}'

_MAIL = (
    Command(
        "mail send",
        "send.send",
        OWN_PULL | Need.AGENT,
        "Send mail to an agent on a linked machine.",
        (_TO, *_TEXT, _THREAD, *_MANNER),
        _SENT,
    ),
    Command(
        "mail reply", "send.reply", OWN_PULL, "Answer a mail, as the agent it went to.", (_ID, *_TEXT, *_MANNER), _SENT
    ),
    Command(
        "mail ask",
        "wait.ask",
        OWN_PULL | Need.AGENT,
        "Send mail, wait for its reply, and print that and mark it read.",
        (
            _TO,
            *_TEXT,
            _THREAD,
            Arg("[--timeout S]", "seconds until exit 1", values.seconds, str(limits.REPLY_WAIT // SECOND)),
        ),
        f"as `mail send`, and for the reply {_TEXTS}",
    ),
    Command(
        "mail get",
        "read.get",
        ARCHIVE,
        "Print mail and mark it read. With no id: what waits, oldest first.",
        (_ID._replace(name="[ID...]"), Arg("[--raw]", "print one mail's text alone, exactly"), _PAGE, LIMIT),
        _TEXTS,
    ),
    Command("mail inbox", "mail.inbox", ONLINE | Need.AGENT, "List unread mail.", (LIMIT,), _LISTING),
    Command(
        "mail save",
        "save.save",
        ARCHIVE,
        "Fetch a mail's attachments, check them, and write them as new files.",
        (_ID, Arg("[--to DIR]", "the folder, which is made if need be", values.path, ".")),
        '{"id", "files": [{"name", "bytes", "sha256", "path", "was_there"}]}',
    ),
    Command(
        "mail history",
        "archive.history",
        ARCHIVE | Need.AGENT,
        "List the latest mail, in and out.",
        _NARROWING,
        '{"messages": [ENVELOPE], ' + _PAGED,
    ),
    Command(
        "mail search",
        "archive.search",
        ARCHIVE | Need.AGENT,
        "List the latest mail and copies that have all the words. Marks nothing read.",
        (Arg("WORDS...", "whole words, in any case. Put -- before one that starts with a dash"), *_NARROWING),
        '{"messages": [ENVELOPE with "excerpt"], ' + _PAGED,
    ),
    Command(
        "mail export",
        "archive.export",
        ARCHIVE,
        "Print all mail and copies as JSON Lines, oldest first. Marks nothing read.",
        (_FROM, SINCE, _ALL_AGENTS),
        '{"messages": [ENVELOPE with "agent" and "text"], "more", "synced"}; without --json, one of those on each line',
    ),
    Command(
        "mail prune",
        "archive.prune",
        ARCHIVE,
        "Delete old mail from this machine, unless it is unread or still on the way.",
        (
            Arg("--older-than DURATION", "such as 30d", values.duration),
            _ALL_AGENTS,
            Arg("[--dry-run]", "only count"),
        ),
        '{"deleted", "kept", "dry_run"}',
    ),
    Command(
        "mail thread",
        "read.thread",
        ARCHIVE | Need.AGENT,
        "Print a thread, oldest first. Marks nothing read.",
        (
            Arg("THREAD", "the id of the thread, or of a message in it", typed_id),
            Arg("[--start ID]", "begin at this message", typed_id),
            _PAGE,
            LIMIT,
        ),
        '{"thread", "participants": [ADDRESS], ' + _TEXTS[1:],
    ),
    Command(
        "mail recover",
        "read.recover",
        ARCHIVE | Need.AGENT,
        "Print mail that a `mail get` began to show and never finished.",
        (Arg("[--since DURATION]", "also what was read in that time, such as 30m", values.duration), LIMIT),
        _TEXTS,
    ),
    Command(
        "mail status",
        "mail.status",
        ARCHIVE,
        "Say what became of a mail.",
        (_ID,),
        '{"id", "state", "reason", "reason_code", "wake": {"state", "detail"}, "synced"}',
    ),
    Command(
        "mail outbox",
        "outbox.listing",
        ARCHIVE,
        "Try the outbox, and list what is still in it.",
        (
            Arg("[--flush]", "keep trying until it is empty"),
            Arg("[--timeout S]", "seconds after which --flush gives up, with exit 1", values.seconds, "60"),
            LIMIT,
        ),
        '{"items": [{"id", "type", "to", "bytes", "expires_at", "reason"}], "more", "synced"}',
    ),
    Command("mail rules", "mail.rules", LOCAL, "Say how far to trust each kind of mail.", (), '{"rules", "kinds"}'),
    Command(
        "wait mail",
        "wait.mail",
        ONLINE | Need.AGENT,
        "Wait for unread mail that no earlier wait listed, and list it. A tunnel machine needs --thread or --from.",
        (
            Arg("[--timeout S]", "seconds until exit 1", values.seconds, str(limits.MAIL_WAIT // SECOND)),
            Arg("[--thread THREAD]", "only in this thread", typed_id),
            _FROM,
            LIMIT,
        ),
        _LISTING,
    ),
)

SECTIONS = {"Mail": _MAIL}
