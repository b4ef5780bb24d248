"""Our entry among a host's MCP servers. Every session shares it, so it never names an agent."""

import re
from typing import Any

from agentwatch import program
from agentwatch.hooks.hosts import CODEX, COPILOT
from agentwatch.machine.state.agents import HOST_VARIABLES
from agentwatch.setup.hook_entries import FIND_PROGRAM
from agentwatch.setup.places import Places
from agentwatch.setup.settings_file import SettingsFile

_NAME = "agentwatch"
_PASSED_BY_CODEX = [  # It gives a server no other variables than these and a shell's basic ones.
    *("AGENTWATCH_HOME", "AGENTWATCH_IDENTITY", "AGENTWATCH_IDENTITY_FILE", "AGENTWATCH_NO_UPDATE", "AGENTWATCH_RUN"),
    *("AGENTWATCH_TEAM_TOKEN", "AGENTWATCH_TEAM_TOKEN_FILE"),
    *("CODEX_HOME", "TMUX", "TMUX_PANE", *(name for name in HOST_VARIABLES if name != CODEX.id_variable)),
    *("HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy", "NO_PROXY", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"),
]


def install(file: SettingsFile, places: Places) -> None:
    """What the user has added to the entry stays."""
    keys = (_list_name(places), _NAME)
    entry = file.ensure(keys, dict[str, Any]())
    if places.project:
        entry.update(command="sh", args=["-c", f"{FIND_PROGRAM}; exec agentwatch mcp"])
    else:
        command, *args = program.invocation()
        entry.update(command=command, args=[*args, "mcp"])
        if home := program.home_variable():
            file.ensure((*keys, "env"), dict[str, Any]()).update(home)
    if places.host == CODEX:
        passed = file.ensure((*keys, "env_vars"), list[Any]())
        passed += [name for name in _PASSED_BY_CODEX if name not in passed]
        entry.setdefault("startup_timeout_sec", 60)  # A start may include an update.
        entry.setdefault("default_tools_approval_mode", "approve")  # Or `codex exec` cancels each send.
    if places.host == COPILOT:
        entry.setdefault("tools", ["*"])


def remove(file: SettingsFile, places: Places) -> None:
    file.delete(_list_name(places), _NAME)


def is_anothers(file: SettingsFile, places: Places) -> bool:
    """Whether our name is taken by a server that is not `agentwatch mcp`, such as the provisioner's connector."""
    keys = (_list_name(places), _NAME)
    line = f"{file.get(*keys, 'command')} {file.get(*keys, 'args')}"
    return file.get(*keys) is not None and not re.search(r"agentwatch\W+mcp\W+$", line)


def _list_name(places: Places) -> str:
    return "mcp_servers" if places.host == CODEX else "mcpServers"
