"""What a host's sandbox has to allow for an agent's commands: three folders, and the provisioner's host.

The keys, the pinned release key and the sessions' wake commands stay read-only. Whoever could write those could have a
program run outside the sandbox.
"""

from pathlib import Path
from urllib.parse import urlsplit

from agentwatch import program
from agentwatch.hooks.hosts import CLAUDE, CODEX, CURSOR
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.settings import Settings, installers_provisioner
from agentwatch.setup import codex_sandbox
from agentwatch.setup.additions import Needs, Record, items
from agentwatch.setup.places import Places
from agentwatch.setup.settings_file import SettingsFile


def folders(home: Home) -> list[Path]:
    return [home.agents.parent, home.store.parent, home.clock.parent]


def needs(file: SettingsFile, places: Places, home: Home, record: Record) -> Needs:
    paths = [_as_written(folder, places) for folder in folders(home)]
    settings = Settings.read(home)
    url = urlsplit((settings.provisioner if settings else installers_provisioner(home)) or "")
    host = url.netloc if places.host == CLAUDE else url.hostname  # The others allow a host with all its ports.
    allowed = [f"writing to {', '.join(paths)}", *([f"connecting to {host}"] if host else [])]
    notes = [] if host else ["No provisioner is known yet. Run this again after agentwatch register."]
    if places.host == CODEX:
        return codex_sandbox.needs(record.without_ours(file), places, Needs([], allowed, notes), paths, host)
    writable, reachable = {
        CLAUDE.name: (("sandbox", "filesystem", "allowWrite"), ("sandbox", "network", "allowedDomains")),
        CURSOR.name: (("additionalReadwritePaths",), ("networkPolicy", "allow")),
    }[places.host.name]
    return Needs(items(writable, paths) + items(reachable, [host] if host else []), allowed, notes)


def _as_written(folder: Path, places: Places) -> str:
    """With `~`, since such files are shared between machines. Cursor does not say that it reads one."""
    users = program.users_home()
    if users and folder.is_relative_to(users) and (places.project or places.host != CURSOR):
        return f"~/{folder.relative_to(users)}"
    return str(folder)
