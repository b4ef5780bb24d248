"""The file that holds a private release key."""

import secrets
from pathlib import Path

from agentwatch.errors import BadReleaseKey, Damaged
from agentwatch.machine import statefile
from agentwatch.wire.encoding import to_base64
from agentwatch.wire.fields import Fields
from agentwatch.wire.manifests import Handover, ReleaseKey

_SEED_BYTES = 32


def create(path: Path, predecessor: ReleaseKey | None = None) -> ReleaseKey:
    if path.exists() or path.is_symlink():
        raise BadReleaseKey(f"{path} exists, and a key is never overwritten.", "Name a new file.")
    seed = secrets.token_bytes(_SEED_BYTES)
    key = predecessor.successor(seed) if predecessor else ReleaseKey(seed)
    handovers = [step._asdict() for step in key.handovers]
    statefile.write(path, {"secret": to_base64(seed), "public": key.public, "handovers": handovers})
    return key


def read(path: Path) -> ReleaseKey:
    def parse(fields: Fields) -> ReleaseKey:
        return ReleaseKey(fields.blob("secret", _SEED_BYTES), Handover.all_in(fields))

    try:
        key = statefile.read(path, parse, "")
    except Damaged as error:
        raise Damaged(f"{path} is not a release key.", BadReleaseKey.hint) from error
    if key is None:
        raise BadReleaseKey(f"There is no file {path}.")
    return key


def keep_apart(path: Path, folder: Path) -> None:
    if path.resolve().is_relative_to(folder.resolve()):
        raise BadReleaseKey(
            f"{path} is inside {folder}, which is served, backed up and copied.",
            "Keep the release key outside it, and best on another computer.",
        )
