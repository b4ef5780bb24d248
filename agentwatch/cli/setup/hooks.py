"""`hooks install`, `hooks remove` and `hook`."""

from collections.abc import Callable
from pathlib import Path

from agentwatch import program
from agentwatch.cli.core.console import row
from agentwatch.cli.core.invocation import Invocation
from agentwatch.errors import Usage
from agentwatch.hooks import hostfiles
from agentwatch.hooks.hook import main
from agentwatch.hooks.hostfiles import HostFile
from agentwatch.hooks.hosts import CODEX, HOSTS, Host


def install(call: Invocation) -> None:
    def is_here(host: Host) -> bool:
        return any(hostfiles.is_here(host, root, call.environ) for root in (None, _project(call)))

    hosts = [HOSTS[call.args.host]] if call.args.host else list(filter(is_here, HOSTS.values()))
    if not hosts:
        raise Usage("No folder of Claude Code, Cursor or Codex is here.", f"Name one with --host: {', '.join(HOSTS)}.")
    if CODEX in _apply(call, hosts, HostFile.install, "installed", "installed already"):
        call.console.note("Codex skips a new hook until you trust it in /hooks.")
    if call.args.in_project and program.home_variable():
        call.console.note("A project's hook names no folder. Start the agent's host with AGENTWATCH_HOME set.")


def remove(call: Invocation) -> None:
    hosts = [HOSTS[call.args.host]] if call.args.host else list(HOSTS.values())
    _apply(call, hosts, HostFile.remove, "removed", "not installed")


def hook(call: Invocation) -> None:
    """Run the hook. The console script gets there without this, unless a flag comes first."""
    main([call.args.host or ""], call.clock)


def _apply(
    call: Invocation, hosts: list[Host], change: Callable[[HostFile], bool], done: str, needless: str
) -> list[Host]:
    """Every file is read before any is written. Return the hosts whose file changed."""
    files = {host.name: HostFile(host, _project(call), call.environ) for host in hosts}
    changed = {name: change(file) for name, file in files.items()}
    records = [{"host": name, "file": str(file.path), "changed": changed[name]} for name, file in files.items()]
    lines = [row(name, file.path, done if changed[name] else needless) for name, file in files.items()]
    call.console.show({"hooks": records}, lines)
    return [host for host in hosts if changed[host.name]]


def _project(call: Invocation) -> Path | None:
    return program.current_folder() if call.args.in_project else None
