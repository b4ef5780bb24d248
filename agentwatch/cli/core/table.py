"""Every command. The allowlist, the parsers, `--help` and docs/commands.md all come from this table.

Each folder of commands keeps its rows in its own `table.py`, beside their handlers.
"""

from agentwatch.cli.channels import table as channels
from agentwatch.cli.claims import table as claims
from agentwatch.cli.gateway import table as gateway
from agentwatch.cli.links import table as links
from agentwatch.cli.mail import table as mail
from agentwatch.cli.provisioner import table as provisioner
from agentwatch.cli.setup import table as setup
from agentwatch.cli.teams import table as teams

SECTIONS = {
    **mail.SECTIONS,
    **setup.SECTIONS,
    **teams.SECTIONS,
    **channels.SECTIONS,
    **claims.SECTIONS,
    **links.SECTIONS,
    **gateway.SECTIONS,
    **provisioner.SECTIONS,
}
COMMANDS = {command.name: command for section in SECTIONS.values() for command in section}

# What agents type before they have read the manual, which teaches only the names on the right.
ALIASES = {"mail read": "mail get", "mail list": "mail inbox", "mail wait": "wait mail"}

TEAM_NOUNS = ("team", "queue", "job", "topic", "claim")  # The help of a machine that is in no team leaves these out.
SERVER_NOUNS = ("provisioner", "release")  # The operator runs these, on the provisioner's host.

# A mailbox machine has no daemon, so it refuses whatever starts with these, rather than call it unknown.
GATEWAY_NOUNS = ("gateway", "session")
