"""The states that most tests start from. The real commands make each once, and a test gets a copy."""

import shutil
from contextlib import closing

from tests.support.laptop import Laptop
from tests.support.world import Provisioner, link

AGENTS = {"alpha": "sol", "beta": "manager", "taylor": None}


class Starts:
    """`empty`; `alpha`, which has that machine; `beta`, which has both, linked; `taylor`, with that tunnel too."""

    def __init__(self, folder):
        self._folder, self._fingerprints, self._in_postgres = folder, {}, set()
        with closing(Provisioner(folder / "original")) as original:
            original.start()
            self._keep(original, "empty")
            alpha = original.machine("alpha", AGENTS["alpha"])
            self._keep(original, "alpha")
            link(alpha, original.machine("beta", AGENTS["beta"]))
            self._keep(original, "beta")
            Laptop.registered(original, "taylor").link(original.hosts[1])
            self._keep(original, "taylor")

    def copy(self, name, folder, cluster=None):
        """A provisioner that is not started yet, with the homes of its machines. In PostgreSQL, given a cluster."""
        if cluster and name not in self._in_postgres:
            self._in_postgres.add(name)
            spare = self.copy(name, self._folder / f"spare-{name}")
            spare.ok("copy", "--to", cluster.new_database(name=name))
            cluster.query(cluster.url(name), "DELETE FROM audit WHERE action = 'copied'")
        leave_out = shutil.ignore_patterns("provisioner.sqlite3") if cluster else None
        shutil.copytree(self._folder / name, folder, ignore=leave_out, dirs_exist_ok=True)
        return Provisioner(folder, cluster and cluster.new_database(template=name))

    def host(self, provisioner, name):
        host = provisioner.host(name, AGENTS[name], None if AGENTS[name] else Laptop)
        host.fingerprint = self._fingerprints[name]
        host.point_at(provisioner.url)
        return host

    def _keep(self, original, name):
        data = self._folder / name / original.data.name
        data.mkdir(0o700, parents=True)
        (data / original.database.name).touch(0o600)
        original.query("VACUUM INTO ?", str(data / original.database.name))
        for host in original.hosts:
            shutil.copytree(host.home, self._folder / name / host.home.name)
            self._fingerprints[host.name] = host.fingerprint
