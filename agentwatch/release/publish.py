"""Putting a signed release on the shelf. The manifest goes last, so all that it names is there before it."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from agentwatch import files
from agentwatch.errors import BadReleaseKey, Malformed, PublishFailed
from agentwatch.release import wheels
from agentwatch.release.shelf import Shelf
from agentwatch.release.source import Built
from agentwatch.times import LAST_TIME
from agentwatch.wire.manifests import Manifest, ReleaseKey, verified
from agentwatch.wire.releases import Download


class Signer(NamedTuple):
    key: ReleaseKey
    now: int
    life: int


def publish(
    shelf: Shelf, built: Built, channel: str, signer: Signer, *, with_wheels: bool, spare: Path | None = None
) -> Manifest:
    _check_lineage(shelf, signer.key)
    if with_wheels:
        wheels.gather(built.requirements.decode(), shelf.wheels, spare)
    sha256 = hashlib.sha256(built.tarball).hexdigest()
    tarball = Download.of(f"agentwatch-{built.version}-{sha256[:8]}.tar.gz", built.tarball)
    requirements = f"requirements-{hashlib.sha256(built.requirements).hexdigest()}.txt"
    files.write_private(shelf.folder / tarball.name, built.tarball)
    files.write_private(shelf.folder / requirements, built.requirements)
    files.write_private(shelf.installer_path(channel), built.installer)
    return _sign(shelf, Manifest(channel, built.version, 0, 0, tarball, with_wheels, ""), signer)


def renew(shelf: Shelf, signer: Signer) -> list[Manifest]:
    """Sign each channel's release again, with a new expiry and this key."""
    _check_lineage(shelf, signer.key)
    manifests = shelf.manifests()
    if not manifests:
        raise PublishFailed(f"Nothing is published in {shelf.folder}.", "Run: agentwatch release publish --key FILE")
    for channel, claimed in manifests.items():
        # The folder may have been on the server. What was not signed before must not be signed now.
        path = shelf.manifest_path(channel)
        try:
            verified(path.read_bytes(), shelf.signature_path(channel).read_bytes(), claimed.key, channel)
        except Malformed as error:
            raise PublishFailed(f"{path} is refused: {error.message}.", "Publish the channel again.") from error
    return [_sign(shelf, manifest, signer) for manifest in manifests.values()]


def _check_lineage(shelf: Shelf, key: ReleaseKey) -> None:
    for channel, manifest in shelf.manifests().items():
        if manifest.key not in key.lineage:
            raise BadReleaseKey(
                f"The {channel} channel is signed with the key {manifest.key}, so machines would refuse this one.",
                f"Use that key or its successor. If it is lost, move {shelf.folder} away and publish again; "
                "each machine must then run the installer with --release-key.",
            )


def _sign(shelf: Shelf, release: Manifest, signer: Signer) -> Manifest:
    earlier = shelf.manifest(release.channel)
    manifest = release._replace(
        # From the clock, so that it rises even when the folder is new or was restored from a backup.
        sequence=max(signer.now, earlier.sequence + 1 if earlier else 0),
        expires_at=min(signer.now + signer.life, LAST_TIME),
        key=signer.key.public,
        handovers=signer.key.handovers,
    )
    data = manifest.to_bytes()
    files.write_private(shelf.signature_path(manifest.channel), signer.key.sign(data).encode() + b"\n")
    files.write_private(shelf.manifest_path(manifest.channel), data)
    return manifest
