"""Codex's sandbox. It opens the network for all hosts or for none, and only its proxy can narrow that to a list."""

import subprocess
import tempfile
from contextlib import suppress

from agentwatch import limits
from agentwatch.setup.additions import Addition, Needs, items
from agentwatch.setup.places import Places
from agentwatch.setup.settings_file import SettingsFile
from agentwatch.times import SECOND

_PROXY = ("features", "network_proxy")
_WORKSPACE = "sandbox_workspace_write"


def needs(theirs: SettingsFile, places: Places, usual: Needs, paths: list[str], host: str | None) -> Needs:
    """`theirs` has the user's own settings, and `usual` the words for all that is wanted."""
    mode, profile = theirs.get("sandbox_mode"), theirs.get("default_permissions")
    if mode == "danger-full-access" or (not mode and profile == ":danger-full-access"):
        return Needs([], [], [])
    if places.project and _has_a_sandbox(users := SettingsFile(places._replace(project=None).folder / "config.toml")):
        why = f"{users.path} has sandbox settings, which a project's would replace."
        return Needs([], [], [f"{why} To allow agentwatch there, run this without --project."])
    if mode == "read-only" or (not mode and str(profile).startswith(":")):
        return _left_alone(f"{mode or profile} takes no additions")

    switch: tuple[str, ...]
    if mode or not isinstance(profile, str):
        additions, switch = items((_WORKSPACE, "writable_roots"), paths), (_WORKSPACE, "network_access")
    else:
        additions = [Addition(("permissions", profile, "filesystem", path), "write") for path in paths]
        switch = ("permissions", profile, "network", "enabled")
    return _with_network(theirs, places, usual._replace(additions=additions), switch, host)


def _with_network(
    theirs: SettingsFile, places: Places, needs: Needs, switch: tuple[str, ...], host: str | None
) -> Needs:
    is_open, proxy = theirs.get(*switch) is True, theirs.get(*_PROXY)
    if host is None or (is_open and True not in (proxy, theirs.get(*_PROXY, "enabled"))):
        needs = needs._replace(allowed=needs.allowed[:1])
    elif not is_open and (others := _allowed_hosts(theirs, switch) - {host}):
        return _left_alone(f"opening the network would allow {', '.join(sorted(others))} too")
    elif not _has_a_proxy(places):
        return _left_alone("this version of Codex can only open the network for all hosts")
    elif isinstance(proxy, bool):
        needs.additions.extend(
            [Addition(_PROXY, {"enabled": True, "domains": {host: "allow"}}), Addition(switch, True)]
        )
    else:
        listing = [Addition((*_PROXY, "enabled"), True), Addition((*_PROXY, "domains", host), "allow")]
        needs.additions.extend([*listing, Addition(switch, True)])
    if ruled_out := next((each for each in needs.additions if each.is_ruled_out(theirs)), None):
        return _left_alone(f"your own {'.'.join(ruled_out.keys)} stands against it")
    return needs


def _left_alone(why: str) -> Needs:
    return Needs([], [], [f"Its sandbox was left alone: {why}. Use the MCP server: agentwatch setup --mcp"])


def _has_a_sandbox(file: SettingsFile) -> bool:
    return bool(file.get(_WORKSPACE) or file.get("default_permissions") or file.get(*_PROXY))


def _allowed_hosts(file: SettingsFile, switch: tuple[str, ...]) -> set[str]:
    lists = (file.get(*place, "domains") for place in (_PROXY, switch[:-1]))
    return {host for each in lists if isinstance(each, dict) for host, rule in each.items() if rule == "allow"}


def _has_a_proxy(places: Places) -> bool:
    """False only if the installed Codex says so. It is asked with an empty folder, since it writes there."""
    with suppress(OSError, subprocess.SubprocessError), tempfile.TemporaryDirectory() as folder:
        environ, seconds = {**places.environ, "CODEX_HOME": folder}, limits.HOOK_TIMEOUT / SECOND
        asking = ["codex", "features", "list"]
        done = subprocess.run(asking, env=environ, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
        return b"network_proxy" in done.stdout or done.returncode not in (0, 2)  # 2: it has no such command.
    return True
