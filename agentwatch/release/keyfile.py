"""The file of a private release key, plain or under a passphrase."""

import secrets
from contextlib import suppress
from pathlib import Path

from nacl.exceptions import CryptoError
from nacl.pwhash import argon2id
from nacl.secret import SecretBox

from agentwatch import statefile
from agentwatch.errors import AgentwatchError, BadReleaseKey, Damaged
from agentwatch.passphrases import normalized
from agentwatch.program import home_folder
from agentwatch.wire.encoding import Json, to_base64
from agentwatch.wire.fields import Fields
from agentwatch.wire.release.manifests import Handover, ReleaseKey

_SEED_BYTES = 32
_PASSES, _MEMORY = 3, 64 << 20  # Of Argon2id. They are part of the format.


def default_path() -> Path:
    return home_folder() / "agentwatch-release.key"


def create(path: Path, passphrase: str | None, predecessor: ReleaseKey | None = None) -> ReleaseKey:
    if path.exists() or path.is_symlink():
        raise BadReleaseKey(f"{path} exists, and a key is never overwritten.", "Name a new file.")
    seed = secrets.token_bytes(_SEED_BYTES)
    key = predecessor.successor(seed) if predecessor else ReleaseKey(seed)
    _write(path, key, passphrase)
    return key


def encrypt(path: Path, passphrase: str) -> ReleaseKey:
    """Put the key under a passphrase. Repeating this with the same passphrase does no harm."""
    key = read(path, passphrase)
    _write(path.resolve(), key, passphrase)  # Or the plain key would stay behind a link.
    return key


def read(path: Path, passphrase: str | None) -> ReleaseKey:
    def parse(fields: Fields) -> ReleaseKey:
        if "encrypted" not in fields:
            return ReleaseKey(fields.blob("secret", _SEED_BYTES), Handover.all_in(fields))
        if passphrase is None:
            raise BadReleaseKey(f"{path} is encrypted.", "Add --passphrase-file FILE, or - for stdin.")
        try:
            seed = _box(passphrase, fields.blob("salt", argon2id.SALTBYTES)).decrypt(fields.blob("encrypted"))
        except CryptoError:
            raise BadReleaseKey(f"That passphrase does not open {path}.", "Check the passphrase's file.") from None
        return ReleaseKey(seed, Handover.all_in(fields))

    try:
        key = statefile.read(path, parse, "")
    except Damaged as error:
        raise Damaged(f"{path} is not a release key.", BadReleaseKey.hint) from error
    if key is None:
        raise BadReleaseKey(f"There is no file {path}.")
    return key


def is_plain(path: Path) -> bool:
    """Whether it opens with no passphrase."""
    with suppress(AgentwatchError, OSError):
        return bool(read(path, None))
    return False


def keep_apart(path: Path, folder: Path) -> None:
    if path.resolve().is_relative_to(folder.resolve()):
        raise BadReleaseKey(
            f"{path} is inside {folder}, which is served, backed up and copied.",
            "Keep the release key outside it, and best on another computer.",
        )


def _write(path: Path, key: ReleaseKey, passphrase: str | None) -> None:
    secret: Json = {"secret": to_base64(key.seed)}
    if passphrase is not None:
        salt = secrets.token_bytes(argon2id.SALTBYTES)
        secret = {"salt": to_base64(salt), "encrypted": to_base64(_box(passphrase, salt).encrypt(key.seed))}
    statefile.write(path, secret | {"public": key.public, "handovers": [step._asdict() for step in key.handovers]})


def _box(passphrase: str, salt: bytes) -> SecretBox:
    return SecretBox(argon2id.kdf(SecretBox.KEY_SIZE, normalized(passphrase).encode(), salt, _PASSES, _MEMORY))
