"""The command table's rows for links."""

from agentwatch.cli.core.spec import (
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
    PULLS_LATER,
    Arg,
    Command,
    Need,
)
from agentwatch.wire.ids import typed_id
from agentwatch.wire.names import machine_name, user_address

_OFFER = Arg("OFFER_ID", "an id from `link offers`", typed_id, dest="id")
_REQUEST = '{"id", "to", "grant", "state", "expires_at"}'

_LINKS = (
    Command(
        "link offer",
        "links.link.offer",
        PULLS_LATER | Need.MAILBOX,
        "Offer a link to another machine.",
        (Arg("MACHINE", "its name", machine_name), FINGERPRINT),
        '{"id", "to", "fingerprint", "state"}',
    ),
    Command(
        "link offers",
        "links.link.offers",
        ONLINE | Need.MAILBOX,
        "List the offers that wait here.",
        (LIMIT,),
        '{"offers": [{"id", "from", "user", "fingerprint", "grants", "expires_at", "key_changed"}], "more", "synced"}',
    ),
    Command(
        "link accept",
        "links.link.accept",
        ONLINE | Need.MAILBOX,
        "Accept an offer. Do so only when the operator asks.",
        (_OFFER, FINGERPRINT),
        CHANGED_LINK_JSON,
    ),
    Command(
        "link decline",
        "links.link.decline",
        ARCHIVE | Need.MAILBOX,
        "Drop an offer. Nothing is sent.",
        (_OFFER,),
        '{"id", "from"}',
    ),
    Command(
        "link list",
        "links.link.listing",
        ARCHIVE,
        "List the links, and this machine's open offers and its requests.",
        (LIMIT,),
        f'{{"links": [{LINK_JSON[:-1]}, "ended"}}], "offered": [{{"id", "to", "fingerprint", "expires_at"}}], '
        f'"requests": [{_REQUEST}], "more", "synced"}}',
    ),
    Command(
        "link request",
        "links.link_grants.request",
        PULLS_LATER,
        "Ask a tunnel machine's operator for a grant, or with mail.sessions for a link.",
        (Arg("TO", "MACHINE or MACHINE/USER", user_address, dest="whom"), GRANT, LEVEL),
        f'{_REQUEST}, where "state" is "granted" if there was no need to ask',
    ),
    Command(
        "link grant",
        "links.link_grants.grant",
        ONLINE | Need.MAILBOX,
        "Let a tunnel machine see this machine's agents.",
        (LINK, GRANT._replace(help="mail.list")),
        CHANGED_LINK_JSON,
    ),
    Command(
        "link revoke",
        "links.link_grants.revoke",
        ARCHIVE | Need.MAILBOX,
        "Stop a tunnel machine seeing this machine's agents, and have it drop its list.",
        (LINK, GRANT._replace(help="mail.list")),
        CHANGED_LINK_JSON,
    ),
    Command(
        "link remove",
        "links.link.remove",
        ARCHIVE,
        "End a link for good, or withdraw an offer.",
        (LINK, Arg("[--grant GRANT]", "list: keep the link, and do as `link revoke` does", dest="only_grant")),
        '{"machine", "removed": [ID], "state"}',
    ),
    Command(
        "link identity",
        "links.link.identity",
        LOCAL,
        "Print this machine's name and fingerprint.",
        (),
        '{"machine", "fingerprint"}',
    ),
)

SECTIONS = {"Links": _LINKS}
