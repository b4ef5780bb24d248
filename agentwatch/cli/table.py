"""Every command. The allowlist, the parsers, `--help` and docs/commands.md all come from this table.

Mail's rows are in `mail_table`, the operator's in `operator_table`, and those that need a gateway in `tunnel_table`.
"""

from agentwatch.cli import mail_table, operator_table, tunnel_table, values
from agentwatch.cli.spec import (
    ARCHIVE,
    CHANGED_LINK_JSON,
    FINGERPRINT,
    GRANT,
    LEVEL,
    LIMIT,
    LINK,
    LINK_JSON,
    LOCAL,
    ONLINE,
    OWN_PULL,
    SINCE,
    Arg,
    Command,
    Need,
)
from agentwatch.wire.ids import typed_id
from agentwatch.wire.names import agent_name, machine_name, user_address
from agentwatch.wire.urls import provisioner_url

_AGENTS = Need.HOME | Need.MAILBOX

_OFFER = Arg("OFFER_ID", "an id from `link offers`", typed_id)
_REQUEST = '{"id", "to", "grant", "state", "expires_at"}'
_HOOKS = (
    Arg("[--host HOST]", "claude, cursor or codex; by default, each that is here", values.host),
    Arg("[--project]", "the file of the project in the current folder, in place of the user's"),
)
_HOOK_FILES = '{"hooks": [{"host", "file", "changed"}]}'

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
        '{"machine", "state": "waiting"|"registered", "code", "fingerprint", "former_peers"?, '
        '"former": {"machine", "folder", "queued": [ID]}}',
    ),
    Command(
        "whoami",
        "register.whoami",
        LOCAL,
        "Say which machine and agent this shell is.",
        (),
        '{"machine", "agent", "agent_source", "agent_messaging", "hand_offs", "fingerprint", "provisioner"}',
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
        (SINCE, LIMIT),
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
        '{"agents": [{"name", "last_active", "conversations": [{"id", "this_shell", "in_use"}]}]}',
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
        OWN_PULL | Need.MAILBOX,
        "Offer a link to another machine.",
        (Arg("MACHINE", "its name", machine_name), FINGERPRINT),
        '{"id", "to", "fingerprint", "state"}',
    ),
    Command(
        "link offers",
        "link.offers",
        ONLINE | Need.MAILBOX,
        "List the offers that wait here.",
        (LIMIT,),
        '{"offers": [{"id", "from", "user", "fingerprint", "grants", "expires_at", "key_changed"}], "more", "synced"}',
    ),
    Command(
        "link accept",
        "link.accept",
        ONLINE | Need.MAILBOX,
        "Accept an offer. Do so only when the operator asks.",
        (_OFFER, FINGERPRINT),
        CHANGED_LINK_JSON,
    ),
    Command(
        "link decline",
        "link.decline",
        ARCHIVE | Need.MAILBOX,
        "Drop an offer. Nothing is sent.",
        (_OFFER,),
        '{"id", "from"}',
    ),
    Command(
        "link list",
        "link.listing",
        ARCHIVE,
        "List the links, and this machine's open offers and its requests.",
        (),
        f'{{"links": [{LINK_JSON[:-1]}, "ended"}}], "offered": [{{"id", "to", "fingerprint", "expires_at"}}], '
        f'"requests": [{_REQUEST}], "synced"}}',
    ),
    Command(
        "link request",
        "link_grants.request",
        OWN_PULL,
        "Ask a tunnel machine's operator for a grant, or with mail.sessions for a link.",
        (Arg("TO", "MACHINE or MACHINE/USER", user_address), GRANT, LEVEL),
        f'{_REQUEST}, where "state" is "granted" if there was no need to ask',
    ),
    Command(
        "link grant",
        "link_grants.grant",
        ONLINE | Need.MAILBOX,
        "Let a tunnel machine see this machine's agents.",
        (LINK, GRANT._replace(help="mail.list")),
        CHANGED_LINK_JSON,
    ),
    Command(
        "link revoke",
        "link_grants.revoke",
        ARCHIVE | Need.MAILBOX,
        "Stop that, and have it drop its copy.",
        (LINK, GRANT._replace(help="mail.list")),
        CHANGED_LINK_JSON,
    ),
    Command(
        "link remove",
        "link.remove",
        ARCHIVE,
        "End a link for good, or withdraw an offer.",
        (LINK, Arg("[--grant GRANT]", "list: keep the link, and do as `link revoke` does")),
        '{"machine", "removed": [ID], "state"}',
    ),
    Command(
        "link identity",
        "link.identity",
        LOCAL,
        "Print this machine's name and fingerprint.",
        (),
        '{"machine", "fingerprint"}',
    ),
)


SECTIONS = {
    **mail_table.SECTIONS,
    "Machine and agents": _MACHINE,
    "Links": _LINKS,
    **tunnel_table.SECTIONS,
    **operator_table.SECTIONS,
}
COMMANDS = {command.name: command for section in SECTIONS.values() for command in section}

# A mailbox machine has no daemon, so it refuses whatever starts with these, rather than call it unknown.
GATEWAY_NOUNS = ("gateway", "session")
