"""The gateway as a systemd user unit or a launchd agent, where there is such a manager.

Either starts it only once the machine is registered, and leaves alone a tmux server that a wake command started.
"""

import os
import plistlib
import shutil
from contextlib import suppress
from pathlib import Path

from agentwatch import files, limits
from agentwatch.errors import GatewayDown, UpdateFailed
from agentwatch.machine.home import Home
from agentwatch.program import LAUNCHER
from agentwatch.update import programs

# install-agentwatch.sh knows these too, for --uninstall.
_UNIT = "agentwatch-gateway.service"
_LABEL = "agentwatch.gateway"

_PASSED_ON = ("PATH", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "SSL_CERT_FILE", "TMUX_TMPDIR")
_UNIT_TEXT = """[Unit]
Description=The gateway of agentwatch
ConditionPathExists=%h/.config/agentwatch/gateway.json
StartLimitIntervalSec=0

[Service]
ExecStart=%h/{launcher} gateway serve
{environment}Restart=always
RestartSec=5
KillMode=process

[Install]
WantedBy=default.target
"""


def install(root: Path) -> Path | None:
    """Return the file that it wrote. None if there is no manager."""
    environ = {name: value for name in _PASSED_ON if (value := os.environ.get(name)) and value.isprintable()}
    if _has_systemd(root):
        lines = "".join(f'Environment="{name}={_for_systemd(value)}"\n' for name, value in environ.items())
        files.write_private(_unit(root), _UNIT_TEXT.format(launcher=LAUNCHER, environment=lines).encode())
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", _UNIT)
        return _unit(root)
    if shutil.which("launchctl"):
        home = Home(root)
        files.make_private_folder(home.gateway_log.parent)
        agent = {
            "Label": _LABEL,
            "ProgramArguments": [str(root / LAUNCHER), "gateway", "serve"],
            "EnvironmentVariables": environ | {"HOME": str(root)},
            "KeepAlive": {"PathState": {str(home.gateway): True}},
            "AbandonProcessGroup": True,
            "StandardErrorPath": str(home.gateway_log),
        }
        files.write_private(_plist(root), plistlib.dumps(agent))
        return _plist(root)
    return None


def start(root: Path) -> bool:
    """Return False if the installer set up no service."""
    if _unit(root).exists():
        _run("systemctl", "--user", "restart", _UNIT)
    elif _plist(root).exists():
        with suppress(GatewayDown):  # It may be loaded already.
            _run("launchctl", "bootstrap", f"gui/{os.getuid()}", str(_plist(root)))
        _run("launchctl", "kickstart", f"gui/{os.getuid()}/{_LABEL}")
    else:
        return False
    return True


def _has_systemd(root: Path) -> bool:
    """One that runs, and for this home: a try with another HOME must not touch the user's real unit."""
    try:
        return bool(
            {f"HOME={root}", f"HOME=$'{root}'"} & {*_run("systemctl", "--user", "show-environment").splitlines()}
        )
    except GatewayDown:
        return False


def _unit(root: Path) -> Path:
    return root / ".config/systemd/user" / _UNIT


def _plist(root: Path) -> Path:
    return root / "Library/LaunchAgents" / f"{_LABEL}.plist"


def _for_systemd(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")


def _run(*command: str) -> str:
    try:
        return programs.output_of(command, os.environ, limits.GATEWAY_START, f"{' '.join(command[:3])} failed")
    except UpdateFailed as error:
        raise GatewayDown(error.message, "To run it without a service manager: agentwatch gateway serve") from error
