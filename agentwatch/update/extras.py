"""The MCP SDK, which a machine gets only if it asks. It is a second set of packages, beside the machine's own."""

import importlib.util
import shutil
import sys
from pathlib import Path

from agentwatch import files, limits
from agentwatch.errors import MissingExtra, Unreachable, UpdateFailed
from agentwatch.machine.state import lock
from agentwatch.program import is_installed
from agentwatch.update import builds, packages
from agentwatch.update.fetch import PUBLISH_AGAIN, Fetcher
from agentwatch.update.layout import MCP_PACKAGES, MCP_PYTHON, MCP_REQUIREMENTS, Layout, running
from agentwatch.update.records import Install

_SET_UP = "As the user who installed it, and outside any sandbox, run: agentwatch setup --mcp"


def bring_mcp(*, dry_run: bool = False) -> bool:
    """See that `agentwatch mcp` has its SDK, now and after updates. Return whether it had to be installed."""
    layout = running()
    if layout is None or sys.version_info < MCP_PYTHON:
        _require_sdk()
        return False
    is_missing = not _library(_running_build()).is_dir()
    if dry_run or (layout.mcp_mark.exists() and not is_missing):
        return is_missing
    if not layout.is_writable:
        raise UpdateFailed(f"The MCP SDK cannot be installed: {layout.builds} is read-only here.", _SET_UP)
    with lock.held(layout.lock, "mcp", limits.LOCK_WAIT):
        if not _library(_running_build()).is_dir():  # Each of a host's sessions starts a server at the same moment.
            _add_to(_running_build(), layout)
        files.write_private(layout.mcp_mark, b"")
    return is_missing


def load_mcp() -> None:
    """Make the SDK importable. A build from before the machine asked for it, as after a rollback, gets it now."""
    if (layout := running()) and layout.mcp_mark.exists():
        bring_mcp()
    load_installed_mcp()
    _require_sdk()


def load_installed_mcp() -> bool:
    """Put the running build's SDK on the path, if it has one."""
    if not (is_installed() and (library := _library(_running_build())).is_dir()):
        return False
    sys.path.append(str(library))
    return True


def _add_to(build: Path, layout: Layout) -> None:
    """The hashes are in the build, so they came under the release's signature."""
    install, manifest = Install.read(layout.root), builds.manifest_of(build)
    if not (manifest and (build / MCP_REQUIREMENTS).is_file()):
        raise UpdateFailed(f"{build} does not say which MCP SDK it takes.", "Run the installer again.")
    fetcher = Fetcher(install.provisioner, layout.downloads, limits.UPDATE_TIME_LIMIT)
    sources = builds.Sources(install, fetcher, limits.UPDATE_TIME_LIMIT, layout.downloads, reuse=layout.backup)
    try:
        folder = builds.mcp_packages(layout, build, manifest, sources)
    except (Unreachable, UpdateFailed) as error:
        is_unserved = error.hint == PUBLISH_AGAIN  # A publisher from before this extra gathers no wheels for it.
        hint = "Ask the operator to upgrade agentwatch, and then to publish again." if is_unserved else error.hint
        raise type(error)(f"The MCP SDK cannot be installed. {error.message}", hint) from error
    layout.point(build / MCP_PACKAGES, folder)
    try:
        builds.check(build, manifest.version)
    except BaseException:
        (build / MCP_PACKAGES).unlink()
        raise
    shutil.rmtree(layout.downloads, ignore_errors=True)


def _require_sdk() -> None:
    if sys.version_info < MCP_PYTHON:
        step = "run the installer again" if is_installed() else "install agentwatch with it"
        raise MissingExtra(
            "The MCP server needs Python 3.11 or later, and agentwatch runs on 3.10 here.",
            f"Make a newer Python the first python3 on the PATH, and {step}.",
        )
    if importlib.util.find_spec("mcp_types") is None:  # Version 1 of the SDK, which will not do, has no such package.
        hint = _SET_UP if is_installed() else "In a checkout of agentwatch, run: pip install '.[mcp]'"
        raise MissingExtra("The MCP server needs the MCP SDK, which is not installed.", hint)


def _running_build() -> Path:
    return Path(sys.argv[0]).resolve().parent


def _library(build: Path) -> Path:
    return build / MCP_PACKAGES / packages.LIB
