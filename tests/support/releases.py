"""Releases for the tests: a server that can lie, and small builds that install in a moment."""

import ast
import functools
import hashlib
import io
import json
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from agentwatch import limits
from agentwatch.release import publish, source
from agentwatch.release.shelf import Shelf
from agentwatch.times import system_clock
from agentwatch.update import install, requirements
from agentwatch.update.layout import Layout
from agentwatch.wire.release.manifests import ReleaseKey
from tests.support.browser import web_client
from tests.support.servers import Answer, Server
from tests.support.shell import REPOSITORY, Shell, finish

WHEELS = Path(sys.prefix) / "wheels"  # `make test` fetches them.
KEY, OTHER_KEY = ReleaseKey(b"k" * 32), ReleaseKey(b"o" * 32)

# The real code, borrowed from the checkout and its environment, so that a build is four files and not hundreds.
BORROW = f"""
import sys
if "gateway" not in sys.argv:  # A mailbox machine does not have it, and httpx would spend time on it.
    sys.modules.update(click=None)
__path__.append({str(REPOSITORY / "agentwatch")!r})
sys.path.append({sysconfig.get_path("purelib")!r})
"""

# Loading everything takes half a second, twice for each build. Whole releases and the test of the trial itself do it.
QUICK_TRIAL = "import types; sys.modules['agentwatch.cli.trial'] = types.SimpleNamespace(load_everything=int)\n"


@functools.cache
def _check_syntax(code, **options):
    ast.parse(code, **options)


source.ast = SimpleNamespace(parse=_check_syntax)  # Each whole release would parse the same hundreds of files.


def wheel(name, version):
    info, buffer = f"{name}-{version}.dist-info", io.BytesIO()
    content = {
        f"{name}.py": f"VERSION = {version}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in content.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{name}-{version}-py3-none-any.whl", buffer.getvalue()


class ReleaseServer(Server):
    """Serves a shelf. Tests change its files, or replace `answer`."""

    def __init__(self, folder):
        super().__init__()
        self.shelf, self.answer = Shelf(folder), self.serve

    def serve(self, request):
        path = self.shelf.folder / request.path.removeprefix("/releases/")
        if not path.is_file():
            return Answer(404)
        start = int(request.headers.get("range", "bytes=0-")[6:-1])
        return Answer(206 if start else 200, path.read_bytes()[start:])

    def fetched(self, ending):
        return [request.path.rpartition("/")[2] for request in self.requests if request.path.endswith(ending)]

    def members(self, version, packages=(("first", 1), ("second", 1)), trial=QUICK_TRIAL):
        lines = []
        for package in packages:
            name, data = wheel(*package)
            self.shelf.wheels.mkdir(parents=True, exist_ok=True)
            (self.shelf.wheels / name).write_bytes(data)
            sha256 = hashlib.sha256(data).hexdigest()
            lines.append(f"# wheel: {name} {len(data)} {sha256} {requirements.this_platform()}")
            lines.append(f"{package[0]}=={package[1]} --hash=sha256:{sha256}")
        return {
            "agentwatch.py": (REPOSITORY / "releases/bootstrap.py").read_bytes(),
            "requirements.txt": "\n".join(lines).encode(),
            "requirements-gateway.txt": "\n".join(lines).encode(),
            "lib/agentwatch/__init__.py": (BORROW + trial).encode(),
            "lib/agentwatch/version.py": f"VERSION = {version!r}".encode(),
        }

    def publish(self, version, members=None, *, tarball=None, channel="stable", key=KEY, now=None, with_wheels=True):
        members = members or self.members(version)
        built = source.Built(version, tarball or source.pack(members), members["requirements.txt"], b"")
        signer = publish.Signer(key, now or system_clock(), limits.MANIFEST_LIFE)
        return publish.publish(self.shelf, built, channel, signer, with_wheels=with_wheels)

    def sign(self, signer=KEY, **changes):
        """Sign the stable manifest again, with changes that `publish` would never make."""
        path = self.shelf.manifest_path("stable")
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
        self.shelf.signature_path("stable").write_text(signer.sign(path.read_bytes()))


class Installed(Shell):
    """A shell that runs the installed CLI, always as a process."""

    PATH = f"{Path(sys.executable).resolve().parent}:/usr/bin:/bin"  # For the installer.

    def __init__(self, home, **env):
        super().__init__(home, **env)
        self.layout = Layout(home)
        self.program = str(self.layout.program)

    def run(self, *words, **options):
        return self.spawn(*map(str, words), **options)

    def install_small(self, server, role="mailbox"):
        """The installer's second half alone, for builds that `ReleaseServer` made."""
        (cache := self.layout.lock.parent).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as work, mock.patch.dict("os.environ", self.env, clear=True):
            Path(work, "manifest.json").write_bytes(server.shelf.manifest_path("stable").read_bytes())
            with mock.patch("agentwatch.update.packages.find_uv", return_value=None):
                assert install.main(Path(work), server.url, role) == 0

    def installer(self, script, *words, **env):
        self.home.mkdir(exist_ok=True)
        path = env.pop("PATH", self.PATH)
        return finish(self.launch(["/bin/bash", "-s", "--", *words], PATH=path, **env), script)

    def version(self):
        return self.ok("--version").split()[1]

    def checking(self, *words, **options):
        """Run a command, by default one that needs no registration, once the last check is long ago."""
        self.layout.last_check.unlink(missing_ok=True)
        return self.run(*words or ("mail", "rules", "--json"), **options)


class Operator(Shell):
    """At a real provisioner, after `init`."""

    def __init__(self, provisioner):
        super().__init__(provisioner.home, AGENTWATCH_PROVISIONER_DATA=str(provisioner.data))
        self.url, self.shelf = provisioner.url, Shelf(provisioner.data / "releases")
        self.key = provisioner.home / "agentwatch-release.key"
        self.first = provisioner.json("init", "--url", self.url, "--wheels", WHEELS)
        (file := provisioner.folder / "passphrase").write_text(self.first["passphrase"])
        self.passphrase = ("--passphrase-file", file)

    def script(self, path="/stable"):
        with web_client(self.url) as web:
            return web.get(path).raise_for_status().content

    def release(self, verb, *flags, key=None):
        return self.json("release", verb, "--key", key or self.key, *self.passphrase, *flags)

    def publish(self, *flags, key=None):
        return self.release("publish", "--wheels", WHEELS, *flags, key=key)
