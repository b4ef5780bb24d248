"""An alert as Slack, Discord and ntfy want it."""

import html

from agentwatch.wire.encoding import to_json

SLACK = "slack"
DISCORD = "discord"
NTFY = "ntfy"

TITLES = {SLACK: "Slack webhook", DISCORD: "Discord webhook", NTFY: "ntfy topic"}
NTFY_HEADERS = {"content-type": "text/plain; charset=utf-8", "title": "agentwatch"}

KIND_AT = {"hooks.slack.com": SLACK, "discord.com": DISCORD, "discordapp.com": DISCORD, "ntfy.sh": NTFY}


def body(kind: str, text: str) -> bytes:
    """The content to post. Nothing in the text can mention anyone."""
    if kind == NTFY:
        return text.encode(errors="replace")
    text = text.replace("@", "@\N{ZERO WIDTH SPACE}")  # Some chats that take these forms act on a bare @name.
    if kind == SLACK:
        return to_json({"text": html.escape(text, quote=False)})  # Its mentions and links begin with <.
    return to_json({"content": text, "allowed_mentions": {"parse": []}})
