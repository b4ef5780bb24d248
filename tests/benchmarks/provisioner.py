"""A provisioner process, and machines that its installer sets up."""

import json
import os
import re
import shutil
import ssl
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path

from agentwatch.machine.state.home import Home
from agentwatch.provisioner.storage.opening import open_database
from agentwatch.update.layout import PACKAGES, Layout
from tests.benchmarks.stage import free_port
from tests.support.postgres import Cluster
from tests.support.releases import WHEELS
from tests.support.shell import PROGRAM, until
from tests.support.world import query


class Provisioner:
    """As shipped, but for a ration of posts that a benchmark cannot use up. It is still counted."""

    def __init__(self, stage, name="provisioner", *, tls=False, postgres=None, workers=1):
        self.stage, self.port, self.data = stage, free_port(), stage.folder / name / "data"
        self.url, self.file = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}", self.data / "provisioner.sqlite3"
        self.trust = ssl.create_default_context(cafile=stage.bundle) if tls else None
        self._postgres, self._installed = postgres, None
        places = {"AGENTWATCH_PROVISIONER_DATA": str(self.data), "AGENTWATCH_PROVISIONER_DATABASE": postgres or ""}
        self._operator = stage.user(name, **places)
        self.run("limits", "posts_per_minute=1000000")
        flags = ("--tls-cert", stage.certificate, "--tls-key", stage.certificate) if tls else ()
        serve = (PROGRAM, "provisioner", "serve", "--listen", f"127.0.0.1:{self.port}", "--workers", workers, *flags)
        self._process = self._operator.serve(self.port, *serve)
        until(lambda: (self._operator.home / "log").read_text().count('"started"') == workers)
        self.id = json.loads(self._fetch("/v1/provisioner"))["id"]

    def run(self, *words):
        return self._operator.run(PROGRAM, "provisioner", *words)

    @contextmanager
    def writing(self):
        with closing(open_database(self._postgres or f"sqlite:///{self.file}")) as database, database.writing() as db:
            yield db

    def query(self, sql, *values):
        return Cluster.query(self._postgres, sql, *values) if self._postgres else query(self.file, sql, *values)

    def count(self, table):
        return self.query(f"SELECT count(*) FROM {table}")[0][0]

    def size(self):
        """Of its SQLite database, in bytes."""
        return self.query("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")[0][0]

    def memory(self):
        """Resident, in bytes."""
        return 1024 * int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{self._process.pid}/status").read_text())[1])

    def cpu_seconds(self):
        user, system = Path(f"/proc/{self._process.pid}/stat").read_text().split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def installed(self, name, agent, **variables):
        """A home that has run nothing. The first is installed by the installer, and the others share its build."""
        machine = Machine(self.stage.user(name, **variables), name, agent)
        if self._installed is None:
            self.run("init", "--url", self.url, "--wheels", WHEELS)
            machine.user.run("bash", "-s", "--", "--mailbox", stdin=self._fetch("/stable"))
            self._installed = machine
        else:
            machine.share_build_of(self._installed)
        return machine

    def machine(self, name, agent):
        machine = self.installed(name, agent, CURSOR_CONVERSATION_ID=f"chat-of-{agent}")
        self.run("reserve", name)
        waiting = machine.json("register", "--name", name, "--no-wait")
        self.run("approve", waiting["code"], "--fingerprint", waiting["fingerprint"])
        machine.json("register", "--name", name)
        machine.json("agent", "register", "--name", agent)
        return machine

    def linked(self, *names):
        """A machine with the agent sol, and one with the agent manager."""
        sender, recipient = map(self.machine, names, ("sol", "manager"))
        recipient.json("link", "accept", sender.json("link", "offer", recipient.name)["id"])
        sender.json("link", "list")
        return sender, recipient

    def _fetch(self, path):
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self.trust)
        with urllib.request.build_opener(*handlers).open(self.url + path) as answer:
            return answer.read().decode()


class Machine:
    def __init__(self, user, name, agent):
        self.user, self.name, self.agent, self.address = user, name, agent, f"{name}/{agent}"
        self.paths, self._layout = Home(user.home), Layout(user.home)
        self.program, self.packages = self._layout.program, self._layout.current / PACKAGES / "lib"

    def json(self, *words):
        return json.loads(self.user.run(self.program, "--json", *words))

    def time(self, *words, **options):
        return self.user.time(self.program, *words, **options)

    def start(self, *words, **streams):
        return self.user.start(self.program, *words, **streams)

    def share_build_of(self, other):
        for folder in (self.paths.install.parent, self.user.home / ".local"):
            folder.mkdir(parents=True)
        shutil.copy(other.paths.install, self.paths.install)
        for shared in (".local/bin", ".local/share"):
            (self.user.home / shared).symlink_to(other.user.home / shared)
