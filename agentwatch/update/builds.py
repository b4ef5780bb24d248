"""From a believed manifest to a build that starts."""

import secrets
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from agentwatch import files, limits
from agentwatch.errors import Malformed, UpdateFailed
from agentwatch.update import packages, programs, requirements
from agentwatch.update.fetch import Fetcher
from agentwatch.update.layout import (
    BOOTSTRAP,
    GATEWAY_REQUIREMENTS,
    GATEWAY_ROLE,
    LAUNCHER,
    MANIFEST,
    PACKAGES,
    REQUIREMENTS,
    Layout,
)
from agentwatch.update.unpack import unpack
from agentwatch.wire.manifests import Manifest

FAILS_ITS_TRIAL = "The build does not start"

_LAUNCHER = """#!/bin/sh
# The launcher of agentwatch, written by its installer or updater.
python={python}
bootstrap={bootstrap}
if [ ! -x "$python" ] || [ ! -f "$bootstrap" ]; then
  echo "agentwatch: the Python that it was installed with is gone, or its home has moved." >&2
  echo "Run the installer again, fresh from the provisioner, with --{role}. Keys, links and mail are kept." >&2
  exit 1
fi
exec "$python" -I -S "$bootstrap" "$@"
"""


class Supply(NamedTuple):
    """Where a new build's parts come from."""

    role: str
    fetcher: Fetcher
    patience: int  # For pip or uv.
    nearby: Path  # A folder that may have the tarball or wheels already.
    reuse: Path | None = None  # A build whose packages are shared, if its requirements are the same.

    @property
    def requirements(self) -> str:
        return GATEWAY_REQUIREMENTS if self.role == GATEWAY_ROLE else REQUIREMENTS


def prepare(layout: Layout, manifest: Manifest, supply: Supply) -> Path:
    """Unpack and try the build, and give it its lasting place. Nothing leads to it yet."""
    tarball = supply.fetcher.file(manifest.tarball, nearby=[supply.nearby])
    new, build = layout.new, layout.builds / f"{manifest.version}-{secrets.token_hex(3)}"
    new.mkdir(mode=0o700)
    unpack(tarball, new)
    if not (new / supply.requirements).is_file():
        raise UpdateFailed(f"The tarball has no {supply.requirements}.")
    (new / PACKAGES).symlink_to(_packages(layout, manifest, supply))
    (new / MANIFEST).write_bytes(manifest.to_bytes())

    python = Path(sys.executable).resolve()  # Not a virtual environment's link, which may be deleted.
    launcher = _LAUNCHER.format(
        role=supply.role, python=shlex.quote(str(python)), bootstrap=shlex.quote(str(build / BOOTSTRAP))
    )
    (new / LAUNCHER).write_text(launcher, encoding="utf-8", errors="surrogateescape")
    (new / LAUNCHER).chmod(0o700)
    _sync_tree(new)
    _try([python, "-I", "-S", new / BOOTSTRAP], manifest.version)
    new.rename(build)
    files.sync(layout.builds)
    check(build, manifest.version)  # The launcher works only from here.
    return build


def check(build: Path, version: str) -> None:
    _try([build / LAUNCHER], version)


def manifest_of(build: Path | None) -> Manifest | None:
    try:
        return Manifest.parse((build / MANIFEST).read_bytes()) if build else None
    except (OSError, Malformed):
        return None


def _packages(layout: Layout, manifest: Manifest, supply: Supply) -> Path:
    locked = (layout.new / supply.requirements).read_bytes()
    if supply.reuse and (supply.reuse / supply.requirements).read_bytes() == locked:
        return (supply.reuse / PACKAGES).readlink()
    served = requirements.wheels(locked.decode(errors="replace")) if manifest.wheels else {}
    wanted = served.get(requirements.this_platform() or "", [])
    wheels = {wheel.name: supply.fetcher.file(wheel, "wheels/", [supply.nearby]) for wheel in wanted}
    folder = layout.builds / f"{PACKAGES}-{secrets.token_hex(3)}"
    packages.install(folder, layout.new / supply.requirements, wheels, packages.find_uv(layout.root), supply.patience)
    _sync_tree(folder)
    return folder


def _try(command: list[str | Path], version: str) -> None:
    """In a trial, the bootstrap loads all that a machine uses before it answers."""
    failure = FAILS_ITS_TRIAL
    said = programs.output_of([*command, "--version"], {"AGENTWATCH_TRIAL": "1"}, limits.TRIAL_DEADLINE, failure)
    if said.split() != ["agentwatch", version]:
        raise UpdateFailed(f"{failure}: it does not give its version.")


def _sync_tree(folder: Path) -> None:
    """Or a VM that is cut off after the switch could wake up with a build of empty files."""
    for path in (*folder.rglob("*"), folder):
        if not path.is_symlink():
            files.sync(path)
