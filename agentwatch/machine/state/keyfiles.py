"""The machine's secret keys on disk. A key file is made once and never overwritten."""

import errno
import os
import secrets
from itertools import count
from pathlib import Path

from agentwatch import file_errors, files
from agentwatch.errors import Damaged, Malformed, NotRegistered
from agentwatch.machine.state import identity
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.settings import Registration, Settings
from agentwatch.wire.encoding import from_base64, to_base64
from agentwatch.wire.ids import TOKEN
from agentwatch.wire.keys import KEY_BYTES, SecretKeys

_NO_FILE = (errno.ENOENT, errno.ELOOP, errno.EISDIR)  # A link that leads nowhere, or a folder.


def in_use(home: Home) -> SecretKeys:
    """The machine's keys, wherever they come from. This needs no lock."""
    given = identity.given(home.environ)
    return given.keys if given else load(home, Settings.require(home).machine)


def load(home: Home, machine: str) -> SecretKeys:
    if not home.identity_key.exists() and (registration := Registration.read(home)) and registration.is_by_identity:
        raise NotRegistered(
            f"This home is {machine} by an identity, and this command was not given it.",
            "Set AGENTWATCH_IDENTITY or AGENTWATCH_IDENTITY_FILE for every command.",
        )
    return SecretKeys(*(_read(path, home.register_line(machine)) for path in (home.identity_key, home.mail_key)))


def load_or_create(home: Home, machine: str) -> SecretKeys:
    paths = (home.identity_key, home.mail_key)
    for path in filter(Path.exists, paths):
        _read(path, home.register_line(machine))  # Nothing is made while the other file is in doubt.
    set_mail_key_aside(home, machine)
    write(home, new())
    return load(home, machine)


def new() -> SecretKeys:
    return SecretKeys.of(secrets.token_bytes(2 * KEY_BYTES))


def write(home: Home, keys: SecretKeys) -> None:
    """Write whichever key has no file yet. In this order, a mail key that is alone can only be a former one."""
    for path, key in ((home.identity_key, keys.raw[:KEY_BYTES]), (home.mail_key, keys.raw[KEY_BYTES:])):
        if not os.path.lexists(path):
            files.write_private(path, to_base64(key).encode() + b"\n")


def set_mail_key_aside(home: Home, machine: str) -> Path | None:
    """Retire a mail key whose identity key is gone, so that whoever has the former pair cannot open new mail.

    It is kept, for the day when that identity key turns up in a backup.
    """
    if os.path.lexists(home.identity_key) or not home.mail_key.exists():
        return None
    names = (Path(f"{home.mail_key}.{machine}{f'.{number}' if number > 1 else ''}") for number in count(1))
    aside = home.mail_key.rename(next(name for name in names if not os.path.lexists(name)))
    files.sync(aside.parent)
    return aside


def _read(path: Path, again: str) -> bytes:
    try:
        key = from_base64(files.read_state(path).strip(), KEY_BYTES)
    except (Malformed, UnicodeDecodeError, OSError) as error:
        if isinstance(error, FileNotFoundError) and not path.is_symlink():
            hint = f"Restore it from a backup, or run {again} for a new key; each link must then be made again."
            raise NotRegistered(f"The key {path} is lost.", hint) from error
        if isinstance(error, OSError) and error.errno not in _NO_FILE:  # The key itself may well be whole.
            raise file_errors.explain(error, path) from error
        hint = f"Restore it from a backup, or move it away and run {again}; each link must then be made again."
        raise Damaged(f"{path} cannot be used as a key.", hint) from error
    for private, mode in ((path, 0o600), (path.parent, 0o700)):
        if private.stat().st_mode & 0o077:  # A restore from an archive can lose the modes.
            private.chmod(mode)
    return key


def make_api_token(home: Home) -> None:
    """Make the token of the gateway's local API. Its presence also marks a tunnel install."""
    if not home.api_token.exists():
        files.write_private(home.api_token, secrets.token_hex(32).encode() + b"\n")


def api_token(home: Home) -> str:
    try:
        token = files.read_state(home.api_token).strip()
    except (FileNotFoundError, Malformed, UnicodeDecodeError):
        token = ""
    if not TOKEN.fullmatch(token):
        raise Damaged(f"{home.api_token} cannot be used as a token.", "Move it away, and start the gateway again.")
    return token
