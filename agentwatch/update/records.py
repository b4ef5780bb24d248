"""What the updater remembers: the install, the last check, and the last build that failed."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from agentwatch import files, limits, statefile
from agentwatch.errors import UpdateFailed
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.periodic import PeriodicTask, is_recent
from agentwatch.update.layout import Layout
from agentwatch.wire.fields import WORD, Fields
from agentwatch.wire.http.urls import provisioner_url
from agentwatch.wire.release.downloads import CHANNEL, KEY, SHA256


class Install(NamedTuple):
    """`install.json`."""

    role: str
    channel: str
    provisioner: str
    release_key: str
    sequences: dict[str, int]  # By channel, the highest that this machine has seen.
    rolled_back: str | None = None  # The SHA-256 of a build that is not to come back.

    @classmethod
    def read(cls, root: Path) -> "Install":
        path = Home(root).install
        install = statefile.read(path, cls._from_json, "the installer makes it again")
        if install is None:
            raise UpdateFailed(f"{path} is missing.", "Run the installer again.")
        return install

    def write(self, root: Path) -> None:
        statefile.write(Home(root).install, self._asdict())

    @classmethod
    def _from_json(cls, fields: Fields) -> "Install":
        sequences = fields.child("sequences")
        return cls(
            role=fields.text("role", WORD),
            channel=fields.text("channel", CHANNEL),
            provisioner=provisioner_url(fields.text("provisioner")),
            release_key=fields.text("release_key", KEY),
            sequences={channel: sequences.number(channel) for channel in sequences},
            rolled_back=fields.optional_text("rolled_back", SHA256),
        )


class Failure(NamedTuple):
    at: int
    version: str
    reason: str


def are_checks_on(environ: Mapping[str, str]) -> bool:
    return environ.get("AGENTWATCH_NO_UPDATE", "").strip() in ("", "0")


def checks(layout: Layout) -> PeriodicTask:
    return PeriodicTask(layout.last_check, limits.UPDATE_INTERVAL, layout.lock)


def failed_lately(layout: Layout, sha256: str, now: int) -> bool:
    return is_recent(layout.last_attempt, limits.UPDATE_RETRY, now, sha256=sha256)


def last_failure(layout: Layout) -> Failure | None:
    """The last build that failed, or None if a build was switched in since."""

    def parse(fields: Fields) -> Failure:
        return Failure(fields.number("at"), fields.text("version"), fields.text("reason"))

    is_latest = files.written_at(layout.last_attempt) >= layout.current.lstat().st_mtime_ns
    return statefile.read(layout.last_attempt, parse, "nothing is lost") if is_latest else None


def note_failure(layout: Layout, version: str, sha256: str, reason: str, now: int) -> None:
    statefile.write(layout.last_attempt, {"at": now, "version": version, "sha256": sha256, "reason": reason})
