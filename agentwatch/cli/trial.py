"""What a new build must get through before it is switched in. Above all, it has to be able to fetch its own fix."""

import ast
import importlib
import importlib.util
import re
import ssl
import sys
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import httpcore

from agentwatch import limits
from agentwatch.cli.core.spec import Need
from agentwatch.cli.core.table import COMMANDS
from agentwatch.machine.net.pool import Pool
from agentwatch.machine.net.transport import HttpTransport, Response
from agentwatch.machine.state.home import Home
from agentwatch.program import SERVER_PACKAGES
from agentwatch.release import publish, source
from agentwatch.release.shelf import Shelf
from agentwatch.times import system_clock
from agentwatch.update import extras, updater
from agentwatch.update.fetch import Fetcher
from agentwatch.update.layout import Layout
from agentwatch.update.records import Install
from agentwatch.update.unpack import unpack
from agentwatch.wire.http.requests import Request
from agentwatch.wire.keys import KEY_BYTES, SecretKeys
from agentwatch.wire.release.manifests import ReleaseKey

# Besides the handlers of the machine's commands.
_ENTRIES = ("__main__", "cli.setup.update", "cli.setup.listen", "cli.setup.hosts")
_SERVERS_OWN = ("agentwatch.provisioner", "agentwatch.connector")
_INDENTED_IMPORT = re.compile(rb"^ +(from \S+ )?import ", re.MULTILINE)


def load_everything() -> None:
    """Import all that this role uses, and rehearse an update. This also leaves the bytecode on disk."""
    _import_all(is_gateway=importlib.util.find_spec("starlette") is not None)  # Only a gateway install has it.
    if extras.load_installed_mcp():  # Uncompiled, it would take longer to start than a host waits.
        importlib.import_module("agentwatch.cli.mcp_server.server")
    SecretKeys(bytes(KEY_BYTES), bytes(KEY_BYTES)).sign("item", b"")
    with tempfile.TemporaryDirectory(dir=Path(sys.argv[0]).parent) as folder:  # A sandbox may have no /tmp to write to.
        _rehearse_an_update(Path(folder))


def _import_all(*, is_gateway: bool) -> None:
    """Follow every import statement, those in functions too: a module that is missing is on no list of files."""
    needless = Need.NOTHING if is_gateway else Need.GATEWAY
    commands = (command for command in COMMANDS.values() if Need.HOME in command.needs and not needless & command.needs)
    handlers = (f"cli.{command.handler.rpartition('.')[0]}" for command in commands)
    waiting, seen = [f"agentwatch.{name}" for name in (*_ENTRIES, *handlers)], set[str]()
    # Last come the modules that others have loaded.
    while waiting := waiting or [name for name in sys.modules.keys() - seen if name.startswith("agentwatch.")]:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        if name.startswith(_SERVERS_OWN):
            continue
        try:
            module = importlib.import_module(name)
            if name.startswith("agentwatch."):
                waiting += _imported_by(Path(module.__file__ or ""))
        except ModuleNotFoundError as error:
            if is_gateway or error.name not in SERVER_PACKAGES:
                raise


def _imported_by(file: Path) -> Iterator[str]:
    """Parsing is slow, and is needed only if the file has imports that loading it may not have run."""
    if not _INDENTED_IMPORT.search(code := file.read_bytes()):
        return
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            if node.module.startswith("agentwatch") and _is_package(node.module):
                yield from (f"{node.module}.{each.name}" for each in node.names)


def _is_package(name: str) -> bool:
    spec = importlib.util.find_spec(name)
    return bool(spec and spec.submodule_search_locations)


def _rehearse_an_update(folder: Path) -> None:
    """Sign a release, then fetch, verify and unpack it as the updater would."""
    key, layout, url = ReleaseKey(bytes(KEY_BYTES)), Layout(folder), "https://provisioner.invalid"
    built = source.Built("0", source.pack({"file": b""}), requirements=b"", installer=b"")
    signer = publish.Signer(key, system_clock(), limits.MANIFEST_LIFE)
    publish.publish(Shelf(folder / "releases"), built, "stable", signer, with_wheels=False)
    Install("mailbox", "stable", url, key.public, {}).write(layout.root)

    fetcher = Fetcher(url, layout.downloads, limits.TRIAL_DEADLINE, partial(_FromFolder, folder))
    check = updater.Check(layout, Home(folder), system_clock, is_asked=True)
    manifest = check.verified_manifest(Install.read(layout.root), fetcher)
    unpack(fetcher.file(manifest.tarball), folder)


class _FromFolder(HttpTransport):
    """All of the transport but the socket, which a sandbox may not allow."""

    def __init__(self, folder: Path, url: str) -> None:
        super().__init__(url)
        self._folder = folder

    def _receive(self, request: Request, headers: Mapping[str, str], most: int, poll_time: int) -> Iterator[Response]:
        self._connected()
        network = httpcore.MockBackend([b"HTTP/1.1 200 OK\r\n\r\n", (self._folder / request.target[1:]).read_bytes()])
        self._pool = Pool(self.url, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), None, network)
        return super()._receive(request, headers, most, poll_time)
