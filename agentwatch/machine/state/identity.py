"""The identity: one secret with which an empty home becomes this machine. All else comes back from its box."""

from collections.abc import Mapping
from typing import NamedTuple

from agentwatch import errors
from agentwatch.machine.state import variables
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.settings import Settings
from agentwatch.wire import secret_lines
from agentwatch.wire.encoding import to_base64
from agentwatch.wire.fields import Fields
from agentwatch.wire.ids import ID
from agentwatch.wire.keys import KEY_BYTES, SecretKeys
from agentwatch.wire.names import AGENT


class Identity(NamedTuple):
    settings: Settings
    is_tunnel: bool
    provisioner_id: str
    keys: SecretKeys
    sessions: dict[str, str]  # Of a tunnel machine: each one's user, whose grants count for its mail.
    kept_token: bytes | None = None  # Of a machine that a shared token made. If it idles, only that brings it back.

    def secret(self) -> str:
        facts = {"tunnel": self.is_tunnel, "provisioner_id": self.provisioner_id, "keys": to_base64(self.keys.raw)}
        sessions = [{"name": name, "user": user} for name, user in self.sessions.items()]
        optional = {"sessions": sessions or None, "kept_token": self.kept_token and to_base64(self.kept_token)}
        return secret_lines.IDENTITY.write(self.settings._asdict() | facts | optional)


def given(environ: Mapping[str, str]) -> Identity | None:
    """The identity in the variables, if any."""
    if (found := variables.IDENTITY.read(environ)) is None:
        return None
    typed, source = found
    try:
        if fields := secret_lines.IDENTITY.read(typed):
            return _from_json(fields)
    except (errors.Malformed, errors.Usage):
        raise errors.BadIdentity(f"{source} holds an identity that was cut short or changed.") from None
    hint = f"A team's token goes into {variables.TEAM_TOKEN.name}." if secret_lines.TEAM_TOKEN.prefix in typed else None
    raise errors.BadIdentity(f"{source} holds no identity: one starts with {secret_lines.IDENTITY.prefix[:-1]}.", hint)


def has_sessions(home: Home) -> bool:
    """Whether tmux panes name the agents. A run with no disk has none, even with a tunnel machine's identity."""
    return home.is_tunnel and given(home.environ) is None


def _from_json(fields: Fields) -> Identity:
    return Identity(
        settings=Settings.from_json(fields),
        is_tunnel=fields.flag("tunnel"),
        provisioner_id=fields.text("provisioner_id", ID),
        keys=SecretKeys.of(fields.blob("keys", 2 * KEY_BYTES)),
        sessions={each.text("name", AGENT): each.text("user", AGENT) for each in fields.children("sessions")},
        kept_token=fields.optional_blob("kept_token"),
    )
