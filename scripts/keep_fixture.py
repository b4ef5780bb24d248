"""Have this build live a little, and keep all that it stored, for tests/compatibility. The keys are throwaways."""

import json
import shutil
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from agentwatch.machine import schema
from agentwatch.provisioner.storage import tables
from tests.support.laptop import Laptop
from tests.support.servers import Receiver
from tests.support.shell import REPOSITORY, until
from tests.support.world import Provisioner, link

_FIXTURES = REPOSITORY / "tests/compatibility/fixtures"
_NOT_ON_A_MAILBOX_MACHINE = ("__pycache__", "provisioner", "connector", "gateway", "web", "release")
_LISTINGS = {
    "alpha": ["mail history", "link list", "agent list"],
    "beta": ["mail history", "mail inbox", "link list", "link offers"],
    "taylor": ["link list", "gateway link list"],
    "provisioner": ["machines", "limits", "doorbell list"],
}


def main():
    archive = _FIXTURES / f"store-{len(schema.STEPS)}-provisioner-{tables.REVISION}.tar.xz"
    with tempfile.TemporaryDirectory() as name, closing(Provisioner(folder := Path(name))) as provisioner:
        _live(provisioner)
        shells = {host.name: host for host in provisioner.hosts} | {"provisioner": provisioner}
        shown = {name: {line: shells[name].json(*line.split()) for line in _LISTINGS[name]} for name in _LISTINGS}
        (folder / "shown.json").write_text(json.dumps({"at": provisioner.clock(), "listings": shown}, indent=2))
        ignore = shutil.ignore_patterns(*_NOT_ON_A_MAILBOX_MACHINE)
        shutil.copytree(REPOSITORY / "agentwatch", folder / "cli/agentwatch", ignore=ignore)
        kept = ["shown.json", "cli", "backup", provisioner.data.name, *(host.home.name for host in provisioner.hosts)]
        with tarfile.open(archive, "x:xz") as tar:
            for name in kept:
                tar.add(folder / name, name)
    print(archive)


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
