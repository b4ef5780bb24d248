"""Have a release live a little and publish itself, and keep all of that for tests/compatibility.

It runs the agentwatch and the tests/support that are first on Python's path. The keys are throwaways.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from agentwatch.release import source
from tests.support.laptop import Laptop
from tests.support.servers import Receiver
from tests.support.shell import Shell, until
from tests.support.world import Provisioner, link

_FIXTURES = Path(__file__).parents[1] / "tests/compatibility/fixtures"
_LISTINGS = {
    "alpha": ["mail history", "link list", "agent list"],
    "beta": ["mail history", "mail inbox", "link list", "link offers"],
    "taylor": ["link list", "gateway link list"],
    "provisioner": ["machines", "limits", "doorbell list"],
}


def main():
    archive = _FIXTURES / f"{source.build(None).version}.tar.xz"
    with tempfile.TemporaryDirectory() as name, closing(Provisioner(folder := Path(name))) as provisioner:
        _live(provisioner)
        shells = {host.name: host for host in provisioner.hosts} | {"provisioner": provisioner}
        shown = {name: {line: shells[name].json(*line.split()) for line in _LISTINGS[name]} for name in _LISTINGS}
        (folder / "shown.json").write_text(json.dumps({"at": provisioner.clock(), "listings": shown}, indent=2))
        _publish(provisioner, key := folder / "release.key")
        homes = (host.home.name for host in provisioner.hosts)
        with tarfile.open(archive, "x:xz") as tar:
            for name in ("shown.json", key.name, "backup", provisioner.data.name, *homes):
                tar.add(folder / name, name)
    print(archive)


def _publish(provisioner, key):
    """The wheels are too large to keep. scripts/fetch_wheels.py fetches them by the release's requirements."""
    operator = Shell(provisioner.home, **provisioner.env)
    operator.ok("release", "keygen", "--key", key)
    operator.ok("release", "publish", "--key", key, "--url", provisioner.url, "--wheels", Path(sys.prefix, "wheels"))
    shutil.rmtree(provisioner.data / "releases/wheels")


def _live(provisioner):
    """Leave mail in each state, and the provisioner down."""
    provisioner.start()
    alpha, beta = provisioner.machine("alpha", "sol"), provisioner.machine("beta", "manager")
    link(alpha, beta)
    provisioner.machine("gamma", "scout").ok("link", "offer", "beta")
    Laptop.registered(provisioner, "taylor").link(beta)
    provisioner.ok("connector", "link", "beta")
    provisioner.ok("limits", "rings_per_day=123")
    (file := provisioner.folder / "notes.txt").write_text("attached")
    with Receiver() as receiver:
        provisioner.ok("doorbell", "set", "beta/manager", "--url", receiver.url)
        beta.get(read := alpha.send("beta/manager", "read: héllo\r\n🙂", "--key", "k"))
        beta.ok("mail", "reply", read, "--text", "answer")
        alpha.send("beta/manager", "delivered", "--attach", file)
        beta.inbox()
        alpha.send("beta/manager", "held")
        until(lambda: provisioner.query("SELECT * FROM rings"))
        provisioner.back_up()
        provisioner.kill()
    alpha.send("beta/manager", "queued")


if __name__ == "__main__":
    main()
