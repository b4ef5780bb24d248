"""What a host's sandbox has to allow for an agent's commands: three folders, and the provisioner's host.

The keys, the pinned release key and the sessions' wake commands stay read-only. Whoever could write those could have a
program run outside the sandbox.
"""

import copy
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from agentwatch import program
from agentwatch.hooks.hosts import CLAUDE, CODEX, CURSOR
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.settings import Settings, installers_provisioner
from agentwatch.setup.additions import Addition, Record
from agentwatch.setup.places import Places
from agentwatch.setup.settings_file import SettingsFile

_PROXY = ("features", "network_proxy")
_WORKSPACE = "sandbox_workspace_write"
_USE_MCP = "Use the MCP server there: agentwatch setup --mcp"


class Needs(NamedTuple):
    additions: list[Addition]
    allowed: list[str]  # The same in words.
    notes: list[str]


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
        return _of_codex(_without_ours(file, record), places, Needs([], allowed, notes), paths, host)
    writable, reachable = {
        CLAUDE.name: (("sandbox", "filesystem", "allowWrite"), ("sandbox", "network", "allowedDomains")),
        CURSOR.name: (("additionalReadwritePaths",), ("networkPolicy", "allow")),
    }[places.host.name]
    return Needs(_items(writable, paths) + _items(reachable, [host] if host else []), allowed, notes)


def _of_codex(theirs: SettingsFile, places: Places, needs: Needs, paths: list[str], host: str | None) -> Needs:
    """Codex opens the network for all hosts or none. Only its proxy can narrow that to a list."""
    mode, profile = theirs.get("sandbox_mode"), theirs.get("default_permissions")
    if mode == "danger-full-access" or (not mode and profile == ":danger-full-access"):
        return Needs([], [], [])
    if places.project and _has_a_sandbox(users := SettingsFile(places._replace(project=None).folder / "config.toml")):
        why = f"{users.path} has sandbox settings, which a project's would replace."
        return Needs([], [], [f"{why} To allow agentwatch there, run this without --project."])
    if mode == "read-only" or (not mode and str(profile).startswith(":")):
        return Needs([], [], [f"Codex's {mode or profile} sandbox takes no additions. {_USE_MCP}"])

    switch: tuple[str, ...] = (_WORKSPACE, "network_access")
    if mode or not isinstance(profile, str):
        additions = _items((_WORKSPACE, "writable_roots"), paths)
    else:
        additions = [Addition(("permissions", profile, "filesystem", path), "write") for path in paths]
        switch = ("permissions", profile, "network", "enabled")
    is_open, proxy = theirs.get(*switch) is True, theirs.get(*_PROXY)
    if host is None or (is_open and True not in (proxy, theirs.get(*_PROXY, "enabled"))):
        return needs._replace(additions=additions, allowed=needs.allowed[:1])
    if isinstance(proxy, bool):
        additions += [Addition(_PROXY, {"enabled": True, "domains": {host: "allow"}})]
    else:
        additions += [Addition((*_PROXY, "enabled"), True), Addition((*_PROXY, "domains", host), "allow")]
    return needs._replace(additions=[*additions, Addition(switch, True)])


def _has_a_sandbox(file: SettingsFile) -> bool:
    return bool(file.get(_WORKSPACE) or file.get("default_permissions") or file.get(*_PROXY))


def _without_ours(file: SettingsFile, record: Record) -> SettingsFile:
    theirs = copy.deepcopy(file)
    for addition in reversed(record.of(file)):
        addition.take_from(theirs)
    return theirs


def _items(keys: tuple[str, ...], values: list[str]) -> list[Addition]:
    return [Addition(keys, value, is_item=True) for value in values]


def _as_written(folder: Path, places: Places) -> str:
    """With `~`, since such files are shared between machines. Cursor does not say that it reads one."""
    users = program.users_home()
    if users and folder.is_relative_to(users) and (places.project or places.host != CURSOR):
        return f"~/{folder.relative_to(users)}"
    return str(folder)
