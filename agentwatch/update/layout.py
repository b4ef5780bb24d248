"""Where the installed program is, and how one build takes another's place.

    ~/.local/bin/agentwatch            link to the current build's launcher
    ~/.local/share/agentwatch          link to the current build
    ~/.local/share/agentwatch.backup   link to the build before it
    ~/.local/share/agentwatch.new      a build that is being unpacked and tried
    ~/.local/share/agentwatch.builds/  the builds, and the sets of packages that they share

A switch is one rename of a link, so there is a whole build behind that link at every moment. Links are
relative, so the home may be mounted at any path.
"""

import fcntl
import os
import shutil
import sys
from pathlib import Path

from agentwatch import files, program
from agentwatch.machine.state.home import Home

# Inside a build. releases/bootstrap.py knows these names too, and an older build unpacks a newer: they stay.
BOOTSTRAP = "agentwatch.py"
LAUNCHER = "agentwatch"
MANIFEST = "manifest.json"
REQUIREMENTS = "requirements.txt"
GATEWAY_REQUIREMENTS = "requirements-gateway.txt"  # The same, and the packages of the web viewer.
GATEWAY_ROLE = "gateway"  # In `install.json`.
PACKAGES = f"packages-{sys.implementation.cache_tag}"  # Compiled packages fit only one version of Python.
# The MCP SDK, which only `agentwatch mcp` loads. Every build's `tidy` keeps what a link named `packages-*` leads to.
MCP_PACKAGES = f"packages-mcp-{sys.implementation.cache_tag}"
MCP_REQUIREMENTS = "lib/agentwatch/release/requirements-mcp.txt"  # Where a publisher of any age packs it.
MCP_PYTHON = (3, 11)  # The SDK has no release for an older one.

UPDATE_OUTSIDE = "As the user who installed it, and outside any sandbox, run: agentwatch update"


class Layout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.program = root / program.LAUNCHER
        self.current = root / ".local/share/agentwatch"
        self.backup = self.current.with_suffix(".backup")
        self.new = self.current.with_suffix(".new")
        self.builds = root / program.BUILDS
        # Not a field of `install.json`: after a rollback, an older build would write that without it.
        self.mcp_mark = Home(root).install.with_name("with-mcp")

        cache = root / ".cache/agentwatch"
        self.last_check = cache / "update-check.json"
        self.last_attempt = cache / "update-attempt.json"
        self.lock = Home(root).update_lock
        self.downloads = cache / "downloads"

    @property
    def is_writable(self) -> bool:
        """Whether this user may update. Root may not in another user's install, who could not read what root wrote."""
        return os.access(self.builds, os.W_OK) and self.builds.stat().st_uid == os.geteuid()

    @property
    def is_program_linked(self) -> bool:
        return self.program.resolve() == (self.current / LAUNCHER).resolve()

    def build_at(self, link: Path) -> Path | None:
        build = self.builds / link.readlink().name if link.is_symlink() else None
        return build if build and build.is_dir() else None

    def link_program(self) -> None:
        """Link the program through `current`, unresolved, so that it follows each switch."""
        self.mend(self.program, self.current, LAUNCHER)

    def switch(self, build: Path) -> None:
        """Make the build current. The backup moves first, so a kill between the two steps leaves the CLI as it was."""
        if leaving := self.build_at(self.current):
            self.point(self.backup, leaving)
        self.point(self.current, build)

    def point(self, link: Path, target: Path, *inside: str) -> None:
        draft = link.with_name(f".{link.name}.link")
        draft.unlink(missing_ok=True)
        draft.symlink_to(_way(link, target).joinpath(*inside))
        draft.replace(link)
        files.sync(link.parent)

    def mend(self, link: Path, target: Path, *inside: str) -> None:
        """Point the link at the target, unless it does so already."""
        if not link.is_symlink() or link.readlink() != _way(link, target).joinpath(*inside):
            self.point(link, target, *inside)

    def tidy(self) -> None:
        """Remove all that neither link leads to and no process runs from. Call under the update lock."""
        shutil.rmtree(self.new, ignore_errors=True)
        linked = (self.build_at(self.current), self.build_at(self.backup))
        folders = list(self.builds.iterdir())
        builds = [folder for folder in folders if folder in linked or _is_in_use(folder)]
        packages = {link.resolve() for build in builds for link in build.glob("packages-*")}
        for folder in folders:
            if folder not in builds and folder.resolve() not in packages:
                shutil.rmtree(folder, ignore_errors=True)


def running() -> Layout | None:
    """The install that this very process runs from. None in a copy that the installer did not install."""
    home = program.installed_home()
    return Layout(home) if home else None


def _way(link: Path, target: Path) -> Path:
    """The relative path between the real folders, since `~/.local/bin` or `~/.local/share` may itself be a link."""
    return Path(os.path.relpath(target.parent.resolve() / target.name, link.parent.resolve()))


def _is_in_use(build: Path) -> bool:
    """Whether a process runs from the build. Each has a shared lock on its build's bootstrap."""
    try:
        descriptor = os.open(build / BOOTSTRAP, os.O_RDWR)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return True
    finally:
        os.close(descriptor)
    return False
