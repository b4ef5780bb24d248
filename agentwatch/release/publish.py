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
from agentwatch.wire.release.downloads import Download, sha256_of
from agentwatch.wire.release.manifests import Manifest, ReleaseKey, verified


class Signer(NamedTuple):
    key: ReleaseKey
    now: int
    life: int


def publish(
    shelf: Shelf, built: Built, channel: str, signer: Signer, *, with_wheels: bool, spare: Path | None = None
) -> Manifest:
    _check_lineage(shelf, signer.key)
    if with_wheels:
        wheels.gather((built.requirements + built.further_requirements).decode(), shelf.wheels, spare)
    tarball = Download.of(f"agentwatch-{built.version}-{sha256_of(built.tarball)[:8]}.tar.gz", built.tarball)
    files.write_private(shelf.folder / tarball.name, built.tarball)
    files.write_private(shelf.folder / f"requirements-{sha256_of(built.requirements)}.txt", built.requirements)
    release = Manifest(channel, built.version, 0, 0, tarball, with_wheels, sha256_of(built.installer), "")
    return _succeed(shelf, release, built.installer, signer)


def promote(shelf: Shelf, signer: Signer) -> Manifest:
    """Make the unstable build the stable one."""
    _check_lineage(shelf, signer.key)
    if shelf.manifest("unstable") is None:
        raise PublishFailed(f"{shelf.folder} has no unstable release.", "Publish one with --channel unstable.")
    release, installer = _verified(shelf, "unstable", signer.key.public)
    return _serve_again(shelf, release._replace(channel="stable"), installer, signer, keeps_previous=False)


def roll_back(shelf: Shelf, channel: str, signer: Signer) -> Manifest:
    """Serve the channel's previous build again. That stays the previous one, so a repeat changes nothing."""
    _check_lineage(shelf, signer.key)
    if shelf.previous.manifest(channel) is None:
        hint = "To go back, publish an earlier checkout with --source."
        raise PublishFailed(f"{shelf.folder} has no previous release of the {channel} channel.", hint)
    return _serve_again(shelf, *_verified(shelf.previous, channel, signer.key.public), signer, keeps_previous=True)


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
        _verified(shelf, channel, claimed.key)
    for channel, claimed in manifests.items():
        with suppress(PublishFailed):  # So that a rollback still finds it signed with the key in use.
            _sign(shelf.previous, _verified(shelf.previous, channel, claimed.key)[0], signer)
    return [_sign(shelf, manifest, signer) for manifest in manifests.values()]


def whole(shelf: Shelf, channel: str) -> Manifest:
    """The channel's release, verified with its installer against the key that it names."""
    claimed = shelf.manifest(channel)
    if claimed is None:
        raise PublishFailed(f"{shelf.folder} has no {channel} release.", "Publish one first.")
    return _verified(shelf, channel, claimed.key)[0]


def _serve_again(
    shelf: Shelf, release: Manifest, installer: bytes, signer: Signer, *, keeps_previous: bool
) -> Manifest:
    tarball = shelf.folder / release.tarball.name
    if not (tarball.is_file() and release.tarball.matches(tarball.read_bytes())):
        raise PublishFailed(f"{tarball} is missing, or is not what was signed.", "Publish its checkout again.")
    with suppress(PublishFailed):
        if (present := _verified(shelf, release.channel, signer.key.public)[0]).tarball == release.tarball:
            return present
    return _succeed(shelf, release, installer, signer, keeps_previous=keeps_previous)


def _succeed(
    shelf: Shelf, release: Manifest, installer: bytes, signer: Signer, *, keeps_previous: bool = False
) -> Manifest:
    """Put the release in the place of its channel's, which becomes the previous one."""
    channel, sequence = release.channel, signer.now  # From the clock, so that it rises even when the folder is new.
    with suppress(FileNotFoundError, Malformed):
        sequence = max(sequence, _signed_by(signer.key.public, shelf, channel).sequence + 1)
    with suppress(PublishFailed):
        leaving, its_installer = _verified(shelf, channel, signer.key.public)
        if not keeps_previous and leaving.tarball != release.tarball:
            files.write_private(shelf.previous.installer_path(channel), its_installer)
            _sign(shelf.previous, leaving, signer)
    files.write_private(shelf.installer_path(channel), installer)
    return _sign(shelf, release._replace(sequence=sequence), signer)


def _verified(shelf: Shelf, channel: str, key: str) -> tuple[Manifest, bytes]:
    """The channel's release and its installer, if that key has signed them."""
    try:
        release, installer = _signed_by(key, shelf, channel), shelf.installer_path(channel).read_bytes()
        if sha256_of(installer) != release.installer:
            raise Malformed("its installer is not the one that was published")
    except (Malformed, FileNotFoundError) as error:
        cause = error.message if isinstance(error, Malformed) else f"{error.filename} is missing"
        raise PublishFailed(f"The {channel} release is refused: {cause}.", "Publish it again.") from error
    return release, installer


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
