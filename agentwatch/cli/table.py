"""Every command. The allowlist, the parsers, `--help` and docs/commands.md all come from this table.

The operator's rows are in `operator_table`, and those that need a gateway in `tunnel_table`.
"""

from agentwatch import limits
from agentwatch.cli import operator_table, tunnel_table, values
from agentwatch.cli.spec import CHANGED_LINK_JSON, FINGERPRINT, GRANT, LEVEL, LIMIT, LINK, LINK_JSON, Arg, Command, Need
from agentwatch.times import SECOND
from agentwatch.wire.ids import typed_id
from agentwatch.wire.names import agent_name, machine_name, user_address
from agentwatch.wire.urls import provisioner_url

_LOCAL = Need.HOME | Need.ANY_AGENT
_ARCHIVE = _LOCAL | Need.PULL  # What is in the store stays readable, even on a revoked machine.
_ONLINE = _ARCHIVE | Need.STANDING
_OWN_PULL = _LOCAL | Need.STANDING  # The command has a check to make, or a question to ask, first.
_AGENTS = Need.HOME | Need.MAILBOX

_ID = Arg("ID", "a message's id, or its first 8 or more characters", typed_id)
_OFFER = Arg("OFFER_ID", "an id from `link offers`", typed_id)
_PAGE = Arg("[--page N]", "which page of the first message, if it is long", values.count, "1")
_TEXT = (
    Arg("[--text TEXT]", "the text; write --text=TEXT if it starts with a dash"),
    Arg("[--text-file FILE]", "read the text from a file; - is stdin"),
    Arg("[--key KEY]", "makes the send safe to repeat: one key, one id, one delivery", values.send_key),
    Arg("[--attach FILE...]", "a file; repeat the flag for more, up to 20 and 25 MiB. It needs no text", values.path),
    Arg("[--allow-secret]", "send a text that seems to hold a key or a token"),
)
_MANNER = (Arg("[--quiet]", "ring no doorbell"), Arg("[--no-reply]", "tell the reader that it needs no answer"))
_TO = Arg("TO", "MACHINE/AGENT")
_THREAD = Arg("[--thread THREAD]", "post into a thread and bring TO in", typed_id)
_FROM = Arg("[--from SENDER]", "only from this MACHINE or MACHINE/AGENT", user_address)
_SINCE = Arg("[--since WHEN]", "only from then on: 2h, 7d, or a UTC date or time", values.moment)
_NARROWING = (_FROM, _SINCE, Arg("[--before ID]", "the page before this message", typed_id), LIMIT)
_ALL_AGENTS = Arg("[--all-agents]", "the mail of every agent of this machine")

_SENT = '{"id", "thread", "to", "state", "wake": {"state", "detail"}, "repeat", "uncopied": [ADDRESS]}'
_LISTING = '{"messages": [ENVELOPE], "more", "synced"}'
_PAGED = '"more", "before", "synced"}'
_TEXTS = '{"messages": [ENVELOPE with "text"], "more", "synced"}'
_REQUEST = '{"id", "to", "grant", "state", "expires_at"}'
_HOOKS = (
    Arg("[--host HOST]", "claude, cursor or codex; by default, each that is here", values.host),
    Arg("[--project]", "the file of the project in the current folder, in place of the user's"),
)
_HOOK_FILES = '{"hooks": [{"host", "file", "changed"}]}'

_MAIL = (
    Command(
        "mail send",
        "send.send",
        _OWN_PULL | Need.AGENT,
        "Send mail to an agent on a linked machine.",
        (_TO, *_TEXT, _THREAD, *_MANNER),
        _SENT,
    ),
    Command(
        "mail reply", "send.reply", _OWN_PULL, "Answer a mail, as the agent it went to.", (_ID, *_TEXT, *_MANNER), _SENT
    ),
    Command(
        "mail ask",
        "wait.ask",
        _OWN_PULL | Need.AGENT,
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
        _ARCHIVE,
        "Print mail and mark it read. With no id: what waits, oldest first.",
        (_ID._replace(name="[ID...]"), Arg("[--raw]", "print one mail's text alone, exactly"), _PAGE, LIMIT),
        _TEXTS,
    ),
    Command("mail inbox", "mail.inbox", _ONLINE | Need.AGENT, "List unread mail.", (LIMIT,), _LISTING),
    Command(
        "mail save",
        "save.save",
        _ARCHIVE,
        "Fetch a mail's attachments, check them, and write them as new files.",
        (_ID, Arg("[--to DIR]", "the folder, which is made if need be", values.path, ".")),
        '{"id", "files": [{"name", "bytes", "sha256", "path", "was_there"}]}',
    ),
    Command(
        "mail history",
        "archive.history",
        _ARCHIVE | Need.AGENT,
        "List the latest mail, in and out.",
        _NARROWING,
        '{"messages": [ENVELOPE], ' + _PAGED,
    ),
    Command(
        "mail search",
        "archive.search",
        _ARCHIVE | Need.AGENT,
        "List the latest mail and copies that have all the words. Marks nothing read.",
        (Arg("WORDS...", "whole words, in any case. Put -- before one that starts with a dash"), *_NARROWING),
        '{"messages": [ENVELOPE with "excerpt"], ' + _PAGED,
    ),
    Command(
        "mail export",
        "archive.export",
        _ARCHIVE,
        "Print all mail and copies as JSON Lines, oldest first. Marks nothing read.",
        (_FROM, _SINCE, _ALL_AGENTS),
        '{"messages": [ENVELOPE with "agent" and "text"], "more", "synced"}; without --json, one of those on each line',
    ),
    Command(
        "mail prune",
        "archive.prune",
        _ARCHIVE,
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
        _ARCHIVE | Need.AGENT,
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
        _ARCHIVE | Need.AGENT,
        "Print mail that a `mail get` began to show and never finished.",
        (Arg("[--since DURATION]", "also what was read in that time, such as 30m", values.duration), LIMIT),
        _TEXTS,
    ),
    Command(
        "mail status",
        "mail.status",
        _ARCHIVE,
        "Say what became of a mail.",
        (_ID,),
        '{"id", "state", "reason", "reason_code", "wake": {"state", "detail"}, "synced"}',
    ),
    Command(
        "mail outbox",
        "outbox.listing",
        _ARCHIVE,
        "Try the outbox, and list what is still in it.",
        (
            Arg("[--flush]", "keep trying until it is empty"),
            Arg("[--timeout S]", "seconds after which --flush gives up, with exit 1", values.seconds, "60"),
            LIMIT,
        ),
        '{"items": [{"id", "type", "to", "bytes", "expires_at", "reason"}], "more", "synced"}',
    ),
    Command("mail rules", "mail.rules", _LOCAL, "Say how far to trust each kind of mail.", (), '{"rules", "kinds"}'),
    Command(
        "wait mail",
        "wait.mail",
        _OWN_PULL | Need.AGENT,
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

_MACHINE = (
    Command(
        "register",
        "register.register",
        Need.HOME,
        "Register this machine under a reserved name. Run again, it resumes.",
        (
            Arg("[--name NAME]", "the name that the operator reserved; needed without an invite", machine_name),
            Arg("[--tunnel]", "as a tunnel machine, which runs a gateway"),
            Arg("[--invite-file FILE]", "the operator's invite, which needs no approval; - is stdin"),
            Arg("[--provisioner URL]", "needed the first time, unless an installer recorded it", provisioner_url),
            Arg("[--no-wait]", "print the code and exit; run again once it is approved"),
        ),
        '{"machine", "state": "waiting"|"registered", "code", "fingerprint"}',
    ),
    Command(
        "whoami",
        "register.whoami",
        _LOCAL,
        "Say which machine and agent this shell is.",
        (),
        '{"machine", "agent", "agent_source", "agent_messaging", "fingerprint", "provisioner"}',
    ),
    Command(
        "doctor",
        "doctor.doctor",
        Need.HOME,
        "Check this machine, and give the fix for each finding. A problem is exit 1; a warning is not.",
        (),
        '{"ok", "checks": [{"check", "state": "ok"|"warning"|"problem"|"skipped", "detail", "fix"}]}',
    ),
    Command(
        "logs",
        "logs.show",
        Need.NOTHING,
        "List what this machine did lately. The log holds no text and no secret.",
        (_SINCE, LIMIT),
        '{"events": [{"time", "event", ...}], "more"}',
    ),
    Command(
        "identity export",
        "identity.export",
        Need.HOME,
        "Write the secret with which an empty home becomes this machine. Do so only when the operator asks.",
        (Arg("--to FILE", "a new file, which gets mode 0600; - is stdout"),),
        '{"machine", "fingerprint", "file"}; with --to -, "identity" in place of "file"',
    ),
    Command(
        "update",
        "update.update",
        Need.NOTHING,
        "Check for a new build now, and switch to it.",
        (Arg("[--rollback]", "go back to the build before the last update, until there is a newer one"),),
        '{"state": "current"|"updated"|"rolled_back", "version", "previous"}',
    ),
    Command(
        "agent register",
        "agent.register",
        _AGENTS | Need.STANDING,
        "Name the agent of this shell, and make it reachable.",
        (Arg("--name NAME", "1 to 32 characters of a-z, 0-9 and -", agent_name),),
        '{"agent", "address", "conversation", "previous", "synced"}',
    ),
    Command(
        "agent list",
        "agent.listing",
        _AGENTS,
        "List this machine's agents and their conversation ids.",
        (),
        '{"agents": [{"name", "last_active", "conversations": [{"id", "this_shell"}]}]}',
    ),
    Command(
        "agent remove",
        "agent.remove",
        _AGENTS | Need.STANDING,
        "Retire an agent, so that mail to it is refused.",
        (Arg("NAME", "the agent", agent_name),),
        '{"agent", "unread", "synced"}',
    ),
    Command(
        "agent messaging",
        "agent.messaging",
        _AGENTS,
        "Show or name the tool that this machine's agents use among themselves.",
        (
            Arg("[--set TEXT]", "one line; {agent} and {conversation} in it are filled in"),
            Arg("[--clear]", "go back to the generic words"),
        ),
        '{"agent_messaging"}',
    ),
    Command(
        "doorbell listen",
        "listen.listen",
        Need.NOTHING,
        "Take an agent's rings over HTTP, and run a command for them, one run at a time.",
        (
            Arg("--agent NAME", "whose rings", agent_name),
            Arg("--secret-file FILE", "the doorbell's whsec_ secret; - is stdin"),
            Arg("[--listen HOST:PORT]", "port 0 takes any free one", values.listen_address, "127.0.0.1:8751"),
            Arg("-- COMMAND...", "gets the ids in AGENTWATCH_MAIL_IDS, with spaces between them"),
        ),
        '{"listening", "agent"}',
    ),
    Command(
        "hooks install", "hooks.install", Need.NOTHING, "Have a running agent told of new mail.", _HOOKS, _HOOK_FILES
    ),
    Command("hooks remove", "hooks.remove", Need.NOTHING, "Take that hook out again.", _HOOKS, _HOOK_FILES),
    Command(
        "hook",
        "hooks.hook",
        Need.NOTHING,
        "What the hook runs. It reads the host's event on stdin, and always exits 0.",
        (_HOOKS[0]._replace(help="whose event it is"),),
        "nothing, or the notice in the form that the host takes",
    ),
)

_LINKS = (
    Command(
        "link offer",
        "link.offer",
        _OWN_PULL | Need.MAILBOX,
        "Offer a link to another machine.",
        (Arg("MACHINE", "its name", machine_name), FINGERPRINT),
        '{"id", "to", "fingerprint", "state"}',
    ),
    Command(
        "link offers",
        "link.offers",
        _ONLINE | Need.MAILBOX,
        "List the offers that wait here.",
        (LIMIT,),
        '{"offers": [{"id", "from", "user", "fingerprint", "grants", "expires_at", "key_changed"}], "more", "synced"}',
    ),
    Command(
        "link accept",
        "link.accept",
        _ONLINE | Need.MAILBOX,
        "Accept an offer. Do so only when the operator asks.",
        (_OFFER, FINGERPRINT),
        CHANGED_LINK_JSON,
    ),
    Command(
        "link decline",
        "link.decline",
        _ARCHIVE | Need.MAILBOX,
        "Drop an offer. Nothing is sent.",
        (_OFFER,),
        '{"id", "from"}',
    ),
    Command(
        "link list",
        "link.listing",
        _ARCHIVE,
        "List the links, and this machine's open offers and its requests.",
        (),
        f'{{"links": [{LINK_JSON}], "offered": [{{"id", "to", "fingerprint", "expires_at"}}], '
        f'"requests": [{_REQUEST}], "synced"}}',
    ),
    Command(
        "link request",
        "link_grants.request",
        _OWN_PULL,
        "Ask a tunnel machine's operator for a grant, or with mail.sessions for a link.",
        (Arg("TO", "MACHINE or MACHINE/USER", user_address), GRANT, LEVEL),
        f'{_REQUEST}, where "state" is "granted" if there was no need to ask',
    ),
    Command(
        "link grant",
        "link_grants.grant",
        _ONLINE | Need.MAILBOX,
        "Let a tunnel machine see this machine's agents.",
        (LINK, GRANT._replace(help="mail.list")),
        CHANGED_LINK_JSON,
    ),
    Command(
        "link revoke",
        "link_grants.revoke",
        _ARCHIVE | Need.MAILBOX,
        "Stop that, and have it drop its copy.",
        (LINK, GRANT._replace(help="mail.list")),
        CHANGED_LINK_JSON,
    ),
    Command(
        "link remove",
        "link.remove",
        _ARCHIVE,
        "End a link for good, or withdraw an offer.",
        (LINK, Arg("[--grant GRANT]", "list: keep the link, and do as `link revoke` does")),
        '{"machine", "removed": [ID], "state"}',
    ),
    Command(
        "link identity",
        "link.identity",
        _LOCAL,
        "Print this machine's name and fingerprint.",
        (),
        '{"machine", "fingerprint"}',
    ),
)


SECTIONS = {
    "Mail": _MAIL,
    "Machine and agents": _MACHINE,
    "Links": _LINKS,
    **tunnel_table.SECTIONS,
    **operator_table.SECTIONS,
}
COMMANDS = {command.name: command for section in SECTIONS.values() for command in section}

# A mailbox machine has no daemon, so it refuses whatever starts with these, rather than call it unknown.
GATEWAY_NOUNS = ("gateway", "session")
