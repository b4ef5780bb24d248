"""A provisioner process, and machines that are registered with it."""

import json
import sqlite3
from contextlib import ExitStack, closing, contextmanager

from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import sending
from agentwatch.machine.net.client import Client
from agentwatch.machine.net.transport import HttpTransport
from agentwatch.machine.state import lock
from agentwatch.machine.state.home import Home
from agentwatch.machine.sync import exchange
from agentwatch.machine.sync.findings import Findings
from agentwatch.times import SECOND, system_clock
from agentwatch.wire.names import Address
from agentwatch.wire.routes import CALL, Route
from tests.support import shifted
from tests.support.postgres import Cluster
from tests.support.shell import PATIENCE, Shell, until


def query(path, sql, *values):
    with closing(sqlite3.connect(path, timeout=PATIENCE)) as db, db:
        return db.execute(sql, values).fetchall()


class Provisioner(Shell):
    """On SQLite, unless it is given the URL of a PostgreSQL database."""

    def __init__(self, folder, postgres=None):
        folder.mkdir(exist_ok=True)
        self.folder, self.data, self.log = folder, folder / "provisioner", folder / "provisioner.log"
        places = {"AGENTWATCH_PROVISIONER_DATA": str(self.data), "AGENTWATCH_PROVISIONER_DATABASE": postgres}
        super().__init__(folder / "operator", **{name: value for name, value in places.items() if value})
        self.database = self.data / "provisioner.sqlite3"
        self.url, self.process, self.hosts = "http://127.0.0.1:0", None, []
        self._offset = 0
        self.clock = lambda: system_clock() + self._offset
        self.advance(0)
        if not postgres and not self.database.exists():
            self.ok("limits")  # Creates the database here, where Alembic is imported already.

    @property
    def postgres(self):
        return self.env.get("AGENTWATCH_PROVISIONER_DATABASE")

    def run(self, *words, **options):
        return super().run("provisioner", *words, **options)

    def start(self, *flags, **shorter):
        serve = ["provisioner", "serve", "--json", "--listen", self.url.partition("://")[2], *map(str, flags)]
        self.process, line = shifted.start(serve, self.env, self.folder / "offset", self.log, shorter)
        self.url, self.setup_url = json.loads(line)["listening"], json.loads(line)["setup_url"]

    def restart(self, *flags, **shorter):
        self.kill()
        self.start(*flags, **shorter)

    def events(self, name):
        lines = [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]
        return [line for line in lines if line["event"] == name]

    def kill(self):
        self.process.kill()
        self.process.join()

    @contextmanager
    def down(self):
        self.kill()
        yield
        self.start()

    def advance(self, milliseconds):
        self._offset += milliseconds
        draft = self.folder / "offset.new"
        draft.write_text(str(self._offset))
        draft.replace(self.folder / "offset")

    def query(self, sql, *values):
        return Cluster.query(self.postgres, sql, *values) if self.postgres else query(self.database, sql, *values)

    def rings_for(self, address):
        """The ids that the agent's doorbell rings for, or would if it had one."""
        rows = self.query("SELECT id FROM unread WHERE machine = ? AND agent = ? ORDER BY number", *Address.of(address))
        return [id for (id,) in rows]

    def until_quiet(self):
        """Wait until no ring and no follow-up is due."""
        due = "SELECT 1 FROM doorbells WHERE due_at <= ? UNION SELECT 1 FROM follow_ups WHERE due_at <= ?"
        until(lambda: not self.query(due, self.clock(), self.clock()))

    def items_in(self, host):
        """Those in its box, in order."""
        twins = "entries e LEFT JOIN entries twin ON twin.box = e.twin_box AND twin.number = e.twin_number"
        sql = f"SELECT coalesce(e.item, twin.item) FROM {twins} WHERE e.box = ? ORDER BY e.number"
        return [item for (item,) in self.query(sql, host.fingerprint) if item]

    def stored_items(self):
        return [item for (item,) in self.query("SELECT item FROM entries WHERE item IS NOT NULL")]

    def calls_to(self, host):
        return sum(Route.of(item).type == CALL for item in self.items_in(host))

    def back_up(self):
        self.ok("backup", self.folder / "backup")

    def restore(self):
        self.ok("restore", self.folder / "backup")

    def host(self, name, agent=None, kind=None):
        """A machine that has not registered. Its home has a space and an accent in it, as real ones do."""
        host = (kind or Host)(self.folder / f"{name} hôme", name, agent)
        self.hosts.append(host)
        return host

    def admit(self, host, *flags):
        register = ("register", "--name", host.name, *host.role_flags)
        waiting = host.json(*register, "--provisioner", self.url, "--no-wait")
        self.ok("approve", waiting["code"], "--fingerprint", waiting["fingerprint"], *flags)
        host.fingerprint = host.json(*register)["fingerprint"]

    def machine(self, name, agent):
        host = self.host(name, agent)
        self.ok("reserve", name)
        self.admit(host)
        host.ok("agent", "register", "--name", agent)
        return host

    def close(self):
        with ExitStack() as closing_all:
            closing_all.callback(super().close)
            if self.process:
                closing_all.callback(self.kill)
            for host in self.hosts:
                closing_all.callback(host.close)


class Host(Shell):
    """A mailbox machine, seen from the shell of its first agent."""

    role_flags = ()

    def __init__(self, home, name, agent):
        super().__init__(home, CURSOR_CONVERSATION_ID=f"chat-of-{agent}")
        self.name, self.agent, self.address, self.paths = name, agent, f"{name}/{agent}", Home(home)
        self.fingerprint = None

    def send(self, to, text="hello", *flags, **env):
        return self.json("mail", "send", to, f"--text={text}", *flags, **env)["id"]

    def inbox(self, **env):
        return [message["id"] for message in self.json("mail", "inbox", "--limit", 10_000, **env)["messages"]]

    def get(self, *ids, **env):
        return self.json("mail", "get", *ids, **env)["messages"]

    def state(self, id):
        return self.json("mail", "status", id)["state"]

    def links(self):
        return [link["machine"] for link in self.json("link", "list")["links"]]

    def add_agent(self, name):
        self.ok("mail", "inbox", AGENTWATCH_AGENT=name)

    def query(self, sql, *values):
        return query(self.paths.store, sql, *values)

    def point_at(self, url):
        settings = json.loads(self.paths.settings.read_text())
        self.paths.settings.write_text(json.dumps(settings | {"provisioner": url}))

    def lose_key(self, provisioner):
        self.paths.identity_key.unlink()
        provisioner.admit(self, "--replace")

    @contextmanager
    def opened(self):
        with closing(Machine(self.paths, self.clock)) as machine:
            yield machine

    @contextmanager
    def locked(self):
        """As `opened`, beside a gateway."""
        with lock.held(self.paths.lock, "test", PATIENCE * SECOND), self.opened() as machine:
            yield machine

    def client(self):
        with self.opened() as machine:
            return self.client_of(machine)

    @staticmethod
    def client_of(machine):
        return Client(HttpTransport(machine.settings.provisioner), machine.keys, machine.clock, machine.provisioner_id)

    def send_many(self, to, texts):
        """Queue them all, then post them in as few exchanges as they fit into."""
        with self.opened() as machine:
            mails = (sending.Outgoing(self.agent, Address.of(to), text) for text in texts)
            ids = [sending.send(machine, mail).id for mail in mails]
            exchange.sync(machine, self.client(), Findings())
        return ids


def link(offering, accepting):
    accepting.ok("link", "accept", offering.json("link", "offer", accepting.name)["id"])
    assert accepting.name in offering.links()
    return accepting
