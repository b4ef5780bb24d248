"""Imports are most of a command's time, so no command may have a heavy one that it does not need."""

import json
import subprocess
import sys

from agentwatch.cli.core.spec import Need
from agentwatch.cli.core.table import COMMANDS

SERVER = {"alembic", "asyncio", "jinja2", "mcp", "prometheus_client", "psycopg", "sqlalchemy", "starlette", "uvicorn"}
UPDATER = {"cryptography", "platformdirs", "tarfile", "agentwatch.update.updater"}
NETWORK = {"httpcore", "httpx", "ssl", "socket"}
NEEDLESS = {"dataclasses", "inspect", "logging"}  # To us, that is. httpcore has them.


def test_a_command_imports_only_what_it_needs(provisioner, alpha, beta):
    ours = {name for name in alpha.imports("--version") if name.startswith("agentwatch.")}
    assert ours == {"agentwatch.__main__", "agentwatch.version"}
    needless = {"nacl", "sqlite3", *NETWORK, *NEEDLESS, *UPDATER, *SERVER}
    assert not alpha.imports("mail", "send", "--help") & needless
    assert alpha.imports("--help") & needless <= {"sqlite3", "platformdirs"}  # It looks for a provisioner's data.
    assert not alpha.imports("whoami") & {*NETWORK, *NEEDLESS, *UPDATER, *SERVER}
    for host, *words in ((alpha, "send", beta.address, "--text=hi"), (beta, "inbox"), (beta, "get")):
        heavy = {*UPDATER, *SERVER, "httpcore", "httpx", "urllib.request", "agentwatch.processes", "agentwatch.gateway"}
        assert host.imports("mail", *words) & heavy == {"httpcore"}
    assert not alpha.imports("provisioner", "machines", "--data", provisioner.data) & {"alembic", "httpx", "uvicorn"}


def test_no_handler_of_a_mailbox_machine_brings_a_heavy_module_with_it():
    commands = [command for command in COMMANDS.values() if Need.HOME in command.needs]
    handlers = {command.handler.rpartition(".")[0] for command in commands if Need.GATEWAY not in command.needs}
    handlers.remove("doctor")  # It looks at everything.
    script = """
import importlib, json, sys
brought = {}
for handler in sys.argv[1:]:
    before = set(sys.modules)
    importlib.import_module(f"agentwatch.cli.{handler}")
    brought[handler] = list(set(sys.modules) - before)
print(json.dumps(brought))
"""
    brought = json.loads(subprocess.check_output([sys.executable, "-c", script, *sorted(handlers)]))
    heavy = {handler: set(modules) & {*SERVER, *UPDATER, "httpx", "ssl"} for handler, modules in brought.items()}
    assert heavy == {handler: set() for handler in handlers}
