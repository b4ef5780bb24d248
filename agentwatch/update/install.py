"""The second half of install-agentwatch.sh, which calls `main` once it has verified this very release."""

import secrets
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from agentwatch import file_errors, files, limits
from agentwatch.errors import AgentwatchError, UpdateFailed
from agentwatch.machine.state import keyfiles, lock
from agentwatch.machine.state.home import Home
from agentwatch.program import LAUNCHER, home_folder, in_this_home
from agentwatch.times import system_clock
from agentwatch.update import builds, records, service
from agentwatch.update.fetch import Fetcher
from agentwatch.update.layout import GATEWAY_ROLE, MANIFEST, Layout
from agentwatch.update.records import Install
from agentwatch.wire.http.urls import provisioner_url
from agentwatch.wire.release.manifests import Manifest


def main(work: Path, url: str, role: str) -> int:
    """Install the release whose manifest, tarball and wheels are in `work`, in `.cache/agentwatch` of the target home.

    Older installers call this too, with the packages of their own day. So its arguments stay as they are.
    """
    layout, manifest = Layout(work.parents[2]), Manifest.parse((work / MANIFEST).read_bytes())
    try:
        with lock.held(layout.lock, "installer", limits.UPDATE_TIME_LIMIT):
            before = _earlier_install(layout, manifest)
            sequences = (before.sequences if before else {}) | {manifest.channel: manifest.sequence}
            install = Install(role, manifest.channel, provisioner_url(url), manifest.key, sequences)
            if before and (kept := _rolled_back_to(layout, before, manifest, role)):
                install._replace(rolled_back=before.rolled_back).write(layout.root)
                builds.repair_links(layout, install)
                layout.link_program()
                sys.stdout.write(
                    f"Staying on {kept}: {manifest.version} was rolled back, and there is no newer build.\n"
                )
                return _set_up_gateway(layout.root) if role == GATEWAY_ROLE else 0
            _install(layout, manifest, install, work)
    except (AgentwatchError, OSError) as cause:
        error = file_errors.explain(cause) if isinstance(cause, OSError) else cause
        sys.stderr.write(f"Nothing was installed. {error.message}\n")
        return error.status
    change = f", in place of {before.channel}" if before and before.channel != install.channel else ""
    sys.stdout.write(f"Installed {layout.program} on the {install.channel} channel{change}.\n")
    sys.stdout.write(f"Release key: {manifest.key}\n")
    return _set_up_gateway(layout.root) if role == GATEWAY_ROLE else 0


def _set_up_gateway(root: Path) -> int:
    """Set the gateway up as a service. One that runs already notices the new build by itself."""
    home = Home(home_folder())
    try:
        keyfiles.make_api_token(home)
        written = service.install(home.root, root / LAUNCHER)
        if written and home.gateway.exists() and not lock.is_held(home.gateway_lock):
            service.start(home.root)
    except AgentwatchError as error:
        sys.stderr.write(f"The gateway is not set up as a service. {error.message} {error.hint}\n")
        return error.status
    serve = in_this_home(shlex.join([str(root / LAUNCHER), "gateway", "serve"]))
    by_hand = f"There is no systemd or launchd here. Once registered, keep this running: {serve}"
    sys.stdout.write(f"Service: {written}\n" if written else f"{by_hand}\n")
    return 0


def _install(layout: Layout, manifest: Manifest, install: Install, work: Path) -> None:
    for folder in (layout.builds, layout.program.parent):
        files.make_private_folder(folder)
    for link in (layout.current, layout.backup):
        if link.exists() and not link.is_symlink():  # A copy of the home turned the link into a folder.
            link.rename(layout.builds / f"copy-{secrets.token_hex(3)}")
    layout.tidy()  # The build that this run replaces is left to the next check: a command may be just starting it.

    # Nothing of the current build is reused: this run may be meant to repair it.
    fetcher = Fetcher(install.provisioner, layout.downloads, limits.UPDATE_TIME_LIMIT)
    try:
        build = builds.prepare(
            layout, manifest, builds.Sources(install, fetcher, limits.UPDATE_TIME_LIMIT, nearby=work)
        )
    except BaseException:
        layout.tidy()
        raise
    install.write(layout.root)
    current = builds.manifest_of(layout.build_at(layout.current))
    if current and current.tarball == manifest.tarball:
        layout.point(layout.current, build)  # A repair keeps the backup.
    else:
        layout.switch(build)
    layout.link_program()
    records.checks(layout).note_try(system_clock())


def _rolled_back_to(layout: Layout, before: Install, offered: Manifest, role: str) -> str | None:
    """The version that stays, if the build on offer was rolled back. One that no longer starts cannot stay."""
    build = layout.build_at(layout.current)
    if (
        build
        and (current := builds.manifest_of(build))
        and (before.rolled_back, before.role) == (offered.tarball.sha256, role)
    ):
        with suppress(UpdateFailed):
            builds.check(build, current.version)
            return current.version
    return None


def _earlier_install(layout: Layout, manifest: Manifest) -> Install | None:
    """The record of an earlier install. It is ignored if its release key was replaced and not handed over."""
    with suppress(AgentwatchError):
        if (before := Install.read(layout.root)).release_key in manifest.lineage:
            return before
    return None
