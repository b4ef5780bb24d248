"""The folder that a provisioner serves as `/releases/`. Reading it takes no private key."""

import shlex
from pathlib import Path

from agentwatch import files, limits
from agentwatch.errors import Damaged, Malformed
from agentwatch.times import rfc3339
from agentwatch.wire.release.downloads import CHANNELS, pinned_installer, sha256_of
from agentwatch.wire.release.manifests import Manifest


class Shelf:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.wheels = folder / "wheels"

    def manifest_path(self, channel: str) -> Path:
        return self.folder / CHANNELS[channel]

    def signature_path(self, channel: str) -> Path:
        return self.folder / f"{CHANNELS[channel]}.sig"

    def installer_path(self, channel: str) -> Path:
        return self.folder / f"install-{channel}.sh"

    @property
    def previous(self) -> "Shelf":
        """The shelf with each channel's previous release: its manifest, its signature and its installer."""
        return Shelf(self.folder / "previous")

    def manifest(self, channel: str) -> Manifest | None:
        """The channel's manifest, unverified."""
        path = self.manifest_path(channel)
        try:
            return Manifest.parse(path.read_bytes())
        except FileNotFoundError:
            return None
        except Malformed as error:
            raise Damaged(f"{path} is damaged: {error.message}.", "Move it away, and publish again.") from error

    def manifests(self) -> dict[str, Manifest]:
        return {channel: manifest for channel in CHANNELS if (manifest := self.manifest(channel))}

    def published_at(self, channel: str) -> int:
        """When the channel's manifest came to this folder."""
        return self.manifest_path(channel).stat().st_mtime_ns // 1_000_000

    def installer(self, channel: str, url: str) -> bytes | None:
        """The installer as it is served: with the address, the key and the channel filled in."""
        manifest, path = self.manifest(channel), self.installer_path(channel)
        if manifest is None or not path.exists():
            return None
        blanks = {"PROVISIONER=": f"PROVISIONER={shlex.quote(url)}", "RELEASE_KEY=": f"RELEASE_KEY={manifest.key}"}
        if channel == "unstable":
            blanks["UNSTABLE=${UNSTABLE:-0}"] = "UNSTABLE=1"
        return "\n".join(blanks.get(line, line) for line in path.read_text(encoding="utf-8").split("\n")).encode()

    def pin_installer(self, channel: str, url: str) -> str | None:
        """Keep the installer as it is served now, for good, under its hash. Return that."""
        installer = self.installer(channel, url)
        if installer:
            files.write_private(self.folder / pinned_installer(sha256_of(installer)), installer)
        return sha256_of(installer) if installer else None

    def warnings(self, now: int) -> list[str]:
        try:
            manifests = self.manifests()
        except Damaged as error:
            return [f"{error.message} {error.hint}"]
        return [
            f"The {channel} manifest {'expires' if now < manifest.expires_at else 'expired'} at "
            f"{rfc3339(manifest.expires_at)}, which stops self-updates. Where the key is, run agentwatch release renew"
            for channel, manifest in manifests.items()
            if manifest.expires_at - now < limits.MANIFEST_WARNING
        ]
