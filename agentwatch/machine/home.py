"""Where a machine's files are.

The paths follow from $HOME alone. XDG variables are set in some shells and not in others, and a run that a
doorbell starts has to find the same machine as the shell that registered it.
"""

from pathlib import Path


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root
        config = root / ".config/agentwatch"
        self.mailbox = config / "mailbox.json"
        self.install = config / "install.json"
        self.registration = config / "registration.json"
        self.identity_key = config / "tokens/link-identity"
        self.mail_key = config / "tokens/mail-key"
        self.api_token = config / "tokens/api-token"  # Only a tunnel install has one.
        self.links = config / "mailbox/links.json"
        self.agents = config / "mailbox/agents.json"

        state = root / ".local/state/agentwatch"
        self.store = state / "mail.sqlite3"
        self.lock = state / "lock"

        self.clock = root / ".cache/agentwatch/clock.json"
