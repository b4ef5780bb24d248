"""The identity: one secret with which an empty home becomes this machine. All else comes back from its box."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from agentwatch import errors, files, limits
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.settings import Settings
from agentwatch.wire.encoding import base32, from_base64, hashed, to_base64, to_json
from agentwatch.wire.fields import Fields
from agentwatch.wire.guards import IDENTITY_PREFIX
from agentwatch.wire.ids import ID
from agentwatch.wire.keys import KEY_BYTES, SecretKeys
from agentwatch.wire.names import AGENT, WRAPPING

VARIABLE = "AGENTWATCH_IDENTITY"
FILE_VARIABLE = "AGENTWATCH_IDENTITY_FILE"

_CHECK_LENGTH = 8  # Tells a secret that was cut or mistyped from another machine's.
_MOST_BYTES = 64 * limits.KIB


class Identity(NamedTuple):
    settings: Settings
    is_tunnel: bool
    provisioner_id: str
    keys: SecretKeys
    sessions: dict[str, str]  # Of a tunnel machine: each one's user, whose grants count for its mail.

    def secret(self) -> str:
        """The identity as one line that needs no quoting, in a shell or in a .env file."""
        facts = {"tunnel": self.is_tunnel, "provisioner_id": self.provisioner_id, "keys": to_base64(self.keys.raw)}
        sessions = [{"name": name, "user": user} for name, user in self.sessions.items()]
        content = to_base64(to_json(self.settings._asdict() | facts | {"sessions": sessions or None}))
        return f"{IDENTITY_PREFIX}{content}.{_check(content)}"


def given(environ: Mapping[str, str]) -> Identity | None:
    """The identity in the variables, if any. An empty one counts as unset: that is how CI passes a missing secret."""
    secret, file = (environ.get(name, "").strip() for name in (VARIABLE, FILE_VARIABLE))
    if secret and file:
        raise errors.BadIdentity(f"Both {VARIABLE} and {FILE_VARIABLE} are set.", "Set one of them.")
    if file:
        return _parse(_read(file), f"The file that {FILE_VARIABLE} names")
    return _parse(secret, VARIABLE) if secret else None


def _read(file: str) -> str:
    """Read the identity's file. No error quotes its name, since a user may have put the secret itself there."""
    try:
        return files.decode(next(files.pieces_of(files.typed_path(file), _MOST_BYTES), b""))
    except UnicodeDecodeError:
        return ""
    except OSError as error:
        hint = f"It takes a file's name. The secret itself goes into {VARIABLE}."
        raise errors.BadIdentity(f"Cannot read the file that {FILE_VARIABLE} names: {error.strerror}.", hint) from None


def _parse(typed: str, source: str) -> Identity:
    secret = re.sub(r"\s", "", typed).strip(WRAPPING)  # An editor or a chat may have wrapped the line.
    content, _, check = secret.removeprefix(IDENTITY_PREFIX).partition(".")
    if not secret.startswith(IDENTITY_PREFIX):
        raise errors.BadIdentity(f"{source} holds no identity: one starts with {IDENTITY_PREFIX[:-1]}.")
    try:
        fields = Fields.parse(from_base64(content))
        if check != _check(content):
            raise errors.Malformed("the check does not match")
        keys = SecretKeys.of(fields.blob("keys", 2 * KEY_BYTES))
        sessions = {each.text("name", AGENT): each.text("user", AGENT) for each in fields.children("sessions")}
        settings, provisioner_id = Settings.from_json(fields), fields.text("provisioner_id", ID)
        return Identity(settings, fields.flag("tunnel"), provisioner_id, keys, sessions)
    except (errors.Malformed, errors.Usage):
        raise errors.BadIdentity(f"{source} holds an identity that was cut short or changed.") from None


def _check(content: str) -> str:
    return base32(hashed("identity", content.encode()), _CHECK_LENGTH)


def has_sessions(home: Home) -> bool:
    """Whether tmux panes name the agents. A run with no disk has none, even with a tunnel machine's identity."""
    return home.is_tunnel and given(home.environ) is None
