"""One check for an update, and a rollback. Call both under the update lock."""

import shutil
from contextlib import suppress
from typing import NamedTuple

from agentwatch import file_errors, limits
from agentwatch.errors import AgentwatchError, Malformed, Unreachable, UpdateFailed
from agentwatch.machine.state import build_troubles
from agentwatch.machine.state.clock import CorrectedClock
from agentwatch.machine.state.home import Home
from agentwatch.times import Clock, rfc3339
from agentwatch.update import builds, packages, records
from agentwatch.update.fetch import PUBLISH_AGAIN, Fetcher
from agentwatch.update.layout import PACKAGES, Layout
from agentwatch.update.records import Install
from agentwatch.wire.http import troubles
from agentwatch.wire.release.downloads import CHANNELS
from agentwatch.wire.release.manifests import Manifest, verified


class Outcome(NamedTuple):
    state: str  # current, updated, rolled_back or failed
    version: str  # The channel's; or the channel's name, if the check did not get far enough to learn it.
    failure: AgentwatchError | None = None


class Check:
    def __init__(self, layout: Layout, home: Home, clock: Clock, *, is_asked: bool) -> None:
        """An update that `is_asked` for takes its time, and tries even a build that failed a moment ago.

        `home` is that of the machine which reports a failure.
        """
        self._layout, self._home, self._clock, self._is_asked = layout, home, clock, is_asked
        self._target = "latest"
        self._step: str | None = None  # Of the check, as the code under which the provisioner hears that it failed.

    def run(self) -> Outcome:
        try:
            state = self._update()
            if state in ("current", "updated"):
                build_troubles.note_update(self._home, None)
                self._layout.last_attempt.unlink(missing_ok=True)
            return Outcome(state, self._target)
        except OSError as error:
            return self._failed(file_errors.explain(error))
        except AgentwatchError as error:
            return self._failed(error)
        finally:
            with suppress(OSError):
                self._layout.tidy()

    def refusal_of_the_manifest(self) -> AgentwatchError | None:
        """Why the served manifest would be refused, or None. It changes no install, so it needs no lock."""
        install = Install.read(self._layout.root)
        try:
            self.verified_manifest(install, Fetcher(install.provisioner, self._layout.downloads, limits.UPDATE_BUDGET))
        except (Unreachable, UpdateFailed) as error:
            return self._failed(error).failure if isinstance(error, UpdateFailed) else None
        return None

    def _failed(self, error: AgentwatchError) -> Outcome:
        """Record a failure for the provisioner, unless it is the network's: that report would not get through."""
        if self._step and not isinstance(error, Unreachable):
            code = troubles.TRIAL if error.message.startswith(builds.FAILS_ITS_TRIAL) else self._step
            build_troubles.note_update(self._home, troubles.Trouble(code, self._target))
        return Outcome("failed", self._target, error)

    def _update(self) -> str:
        layout = self._layout
        install = Install.read(layout.root)
        builds.repair_links(layout, install)
        budget = limits.UPDATE_TIME_LIMIT if self._is_asked else limits.UPDATE_BUDGET
        fetcher = Fetcher(install.provisioner, layout.downloads, budget)
        manifest = self.verified_manifest(install, fetcher)
        sequences = install.sequences | {install.channel: manifest.sequence}
        if (seen := install._replace(release_key=manifest.key, sequences=sequences)) != install:
            seen.write(layout.root)

        self._step = troubles.FILES
        sha256, current = manifest.tarball.sha256, builds.manifest_of(layout.build_at(layout.current))
        if current and current.tarball.sha256 == sha256:
            return "current"
        if install.rolled_back == sha256:
            return "rolled_back"
        if not self._is_asked and records.failed_lately(layout, sha256, self._clock()):
            return "failed"
        fetcher.renew_budget()  # Or a line that is slow to answer would spend it all on the manifest, every time.
        try:
            self._switch_to(manifest, install, fetcher)
        except Unreachable:
            if fetcher.progress >= limits.UPDATE_PROGRESS:
                layout.last_check.unlink(missing_ok=True)
            raise
        except UpdateFailed as error:
            records.note_failure(layout, manifest.version, sha256, error.message, self._clock())
            raise
        if install.rolled_back:
            Install.read(layout.root)._replace(rolled_back=None).write(layout.root)
        return "updated"

    def verified_manifest(self, install: Install, fetcher: Fetcher) -> Manifest:
        self._target, name = install.channel, CHANNELS[install.channel]
        data, signature = fetcher.small(name), fetcher.small(f"{name}.sig")
        self._step = troubles.SIGNATURE
        try:
            self._target = Manifest.parse(data).version
            manifest = verified(data, signature, install.release_key, install.channel)
        except Malformed as error:
            hint = "Try again later. If the operator has a new release key, run the installer with --release-key KEY."
            raise UpdateFailed(f"The manifest is refused: {error.message}.", hint) from error
        self._step = troubles.OLDER
        if manifest.sequence < install.sequences.get(install.channel, 0):
            raise UpdateFailed("The manifest is older than one that this machine has seen.", PUBLISH_AGAIN)
        self._step = troubles.EXPIRED
        # The provisioner's correction may only move the time on. Otherwise it could keep a manifest alive.
        if manifest.expires_at <= max(self._clock(), CorrectedClock(self._home.clock, self._clock)()):
            message = f"The manifest expired at {rfc3339(manifest.expires_at)}; the operator can renew it."
            raise UpdateFailed(message, "The operator runs: agentwatch release renew --key FILE")
        return manifest

    def _switch_to(self, manifest: Manifest, install: Install, fetcher: Fetcher) -> None:
        layout = self._layout
        layout.tidy()
        time_limit = limits.UPDATE_TIME_LIMIT if self._is_asked else limits.INDEX_BUDGET
        wheels = layout.current / PACKAGES / packages.WHEELS
        sources = builds.Sources(
            install, fetcher, time_limit, wheels, reuse=layout.current if wheels.is_dir() else None
        )
        layout.switch(builds.prepare(layout, manifest, sources))
        shutil.rmtree(layout.downloads, ignore_errors=True)


def roll_back(layout: Layout, home: Home) -> tuple[str, str]:
    """Swap the current build with the backup, and keep it from coming back. Return the two versions."""
    install = Install.read(layout.root)
    current, backup = layout.build_at(layout.current), layout.build_at(layout.backup)
    leaving, returning = builds.manifest_of(current), builds.manifest_of(backup)
    if not (backup and leaving and returning) or returning.tarball.sha256 in (
        leaving.tarball.sha256,
        install.rolled_back,
    ):
        raise UpdateFailed("There is no earlier build to go back to.", "Only the one before the last update is kept.")
    builds.check(backup, returning.version)
    install._replace(rolled_back=leaving.tarball.sha256).write(layout.root)
    layout.point(layout.current, backup)
    assert current is not None
    layout.point(layout.backup, current)
    build_troubles.note_update(home, troubles.Trouble(troubles.ROLLED_BACK, leaving.version))
    return leaving.version, returning.version


def undo(layout: Layout, home: Home, reason: str, now: int) -> bool:
    """Put the backup back after an update whose build could not be run. Return whether that worked."""
    with suppress(AgentwatchError, OSError):
        failed, backup = builds.manifest_of(layout.build_at(layout.current)), layout.build_at(layout.backup)
        if failed and backup:
            records.note_failure(layout, failed.version, failed.tarball.sha256, reason, now)
            build_troubles.note_update(home, troubles.Trouble(troubles.TRIAL, failed.version))
            layout.point(layout.current, backup)
            layout.backup.unlink()
            return True
    return False
