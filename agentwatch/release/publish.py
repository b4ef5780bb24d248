"""Putting a signed release on the shelf. The manifest goes last, so all that it names is there before it.

The shelf may have been on a server that was broken into, so nothing is taken over from it unless it is signed.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentwatch import files
from agentwatch.errors import BadReleaseKey, Malformed, PublishFailed
from agentwatch.release import wheels
from agentwatch.release.shelf import Shelf
from agentwatch.release.source import Built
from agentwatch.times import LAST_TIME
from agentwatch.wire.manifests import Manifest, ReleaseKey, verified
from agentwatch.wire.releases import Download, sha256_of


class Signer(NamedTuple):
    key: ReleaseKey
    now: int
    life: int


def publish(
    shelf: Shelf, built: Built, channel: str, signer: Signer, *, with_wheels: bool, spare: Path | None = None
) -> Manifest:
    _check_lineage(shelf, signer.key)
    if with_wheels:
        wheels.gather((built.requirements + built.gateway_requirements).decode(), shelf.wheels, spare)
    tarball = Download.of(f"agentwatch-{built.version}-{sha256_of(built.tarball)[:8]}.tar.gz", built.tarball)
    files.write_private(shelf.folder / tarball.name, built.tarball)
    files.write_private(shelf.folder / f"requirements-{sha256_of(built.requirements)}.txt", built.requirements)
    files.write_private(shelf.installer_path(channel), built.installer)

    sequence = signer.now  # From the clock, so that it rises even when the folder is new or was restored.
    with suppress(FileNotFoundError, Malformed):
        sequence = max(sequence, _signed_by(signer.key.public, shelf, channel).sequence + 1)
    release = Manifest(channel, built.version, sequence, 0, tarball, with_wheels, sha256_of(built.installer), "")
    return _sign(shelf, release, signer)


def renew(shelf: Shelf, signer: Signer, *, is_handover: bool = False) -> list[Manifest]:
    """Sign each channel's release again, with a new expiry and this key.

    A release keeps its sequence number. So renewing a stale folder cannot take a machine back to an older one.
    """
    _check_lineage(shelf, signer.key)
    manifests = shelf.manifests()
    if not manifests:
        raise PublishFailed(f"Nothing is published in {shelf.folder}.", "Use the folder that you publish into.")
    for channel, claimed in manifests.items():
        if claimed.key != signer.key.public and not is_handover:
            raise BadReleaseKey(
                f"The {channel} channel is signed with an earlier key, {claimed.key}.",
                "If you are changing the key now, add --handover. If you changed it before, the folder is stale or "
                "someone else has the earlier key: publish the channel again.",
            )
        try:
            release = _signed_by(claimed.key, shelf, channel)
            if sha256_of(shelf.installer_path(channel).read_bytes()) != release.installer:
                raise Malformed("its installer is not the one that was published")
        except Malformed as error:
            raise PublishFailed(f"The {channel} release is refused: {error.message}.", "Publish it again.") from error
    return [_sign(shelf, manifest, signer) for manifest in manifests.values()]


def _signed_by(key: str, shelf: Shelf, channel: str) -> Manifest:
    return verified(shelf.manifest_path(channel).read_bytes(), shelf.signature_path(channel).read_bytes(), key, channel)


def _check_lineage(shelf: Shelf, key: ReleaseKey) -> None:
    for channel, manifest in shelf.manifests().items():
        if manifest.key not in key.lineage:
            raise BadReleaseKey(
                f"The {channel} channel is signed with the key {manifest.key}, so machines would refuse this one.",
                f"Use that key or its successor. If it is lost, move {shelf.folder} away and publish each channel "
                "again; each machine must then run the installer with --release-key.",
            )


def _sign(shelf: Shelf, release: Manifest, signer: Signer) -> Manifest:
    expires_at = min(signer.now + signer.life, LAST_TIME)
    manifest = release._replace(expires_at=expires_at, key=signer.key.public, handovers=signer.key.handovers)
    data = manifest.to_bytes()
    files.write_private(shelf.signature_path(manifest.channel), signer.key.sign(data).encode() + b"\n")
    files.write_private(shelf.manifest_path(manifest.channel), data)
    return manifest
