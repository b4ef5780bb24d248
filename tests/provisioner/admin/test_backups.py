"""Backup, restore, the move to PostgreSQL, and the move to a new address."""

import fcntl
import json
import zipfile
from contextlib import closing

import standardwebhooks

from agentwatch.provisioner.storage import tables
from agentwatch.times import HOUR
from agentwatch.update.layout import Layout
from agentwatch.update.records import Install
from agentwatch.wire.http.exchange import ExchangeRequest
from tests.support.browser import PASSWORD, Browser, web_client
from tests.support.releases import KEY, ReleaseServer
from tests.support.servers import Proxy
from tests.support.shell import Shell
from tests.support.world import Provisioner


def names(provisioner):
    return [machine["name"] for machine in provisioner.json("machines")["machines"]]


def test_a_backup_of_a_running_provisioner_brings_it_all_to_an_empty_server(
    provisioner, alpha, beta, doorbell, tmp_path
):
    browser, file = Browser.logged_in(provisioner), tmp_path / "a backup"
    with ReleaseServer(provisioner.data / "releases") as releases:
        releases.publish("1.0")
    held = beta.send("alpha/sol")
    assert provisioner.json("backup", file)["bytes"] == file.stat().st_size
    assert file.stat().st_mode & 0o777 == 0o600
    later = beta.send("alpha/sol")
    provisioner.kill()

    with closing(Provisioner(tmp_path / "new")) as new:  # On SQLite, whatever the old one had.
        new.url = provisioner.url
        new.start()  # With an identity of its own, which the restore replaces while it runs.
        assert alpha.error("mail", "inbox")["code"] == "not_registered"
        new.ok("restore", file)
        assert alpha.inbox() == [held]
        beta.inbox()
        assert alpha.inbox() == [held, later]
        id = alpha.send("beta/manager")
        ring = doorbell.ring(1)
        assert standardwebhooks.Webhook(doorbell.secret).verify(ring.body, ring.headers)["ids"] == [id]
        assert web_client(new.url).get("/releases/latest.json").json()["version"] == "1.0"
        assert not browser.is_logged_in()
        assert browser.submit("/login", password=PASSWORD).url.path == "/"


def test_a_restore_can_be_undone_and_keeps_a_later_release_and_address(provisioner, alpha):
    with ReleaseServer(provisioner.data / "releases") as releases:
        releases.publish("1.0")
        provisioner.back_up()
        releases.publish("2.0")
    provisioner.ok("reserve", "later")
    provisioner.restart("--url", "https://moved.invalid")
    scraper = web_client(
        provisioner.url, headers={"authorization": f"Bearer {provisioner.json('metrics-token')['token']}"}
    )
    (provisioner.data / "unfinished/of a kill").mkdir(parents=True)
    previous = provisioner.json("restore", provisioner.folder / "backup")["previous"]
    assert names(provisioner) == ["alpha"]
    assert releases.shelf.manifest("stable").version == "2.0"
    assert provisioner.ok("reserve", "b").endswith(" https://moved.invalid\n")
    provisioner.ok("restore", previous)
    assert names(provisioner) == ["alpha", "later"]
    assert not (provisioner.data / "unfinished").exists()
    assert scraper.get("/metrics").status_code == 200


def test_a_bad_backup_changes_nothing_and_a_backup_replaces_only_a_backup(provisioner, tmp_path):
    provisioner.ok("reserve", "a")
    file = tmp_path / "file"
    for _ in range(2):
        provisioner.ok("backup", file)
    whole = file.read_bytes()
    provisioner.ok("reserve", "b")
    flipped = whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("provisioner.sqlite3", "")
    for content in (file.read_bytes(), flipped, whole[: len(whole) // 2], b"my notes"):
        file.write_bytes(content)
        assert provisioner.error("restore", file)["code"] == "bad_backup"
    assert provisioner.error("backup", file)["code"] == "not_empty"
    assert file.read_bytes() == b"my notes"
    assert provisioner.error("backup", tmp_path)["code"] == "not_empty"
    assert names(provisioner) == ["a", "b"]
    with (provisioner.data / "backup.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert provisioner.error("backup", tmp_path / "new", status=75)["code"] == "lock_busy"


def test_a_damaged_database_is_moved_aside_by_a_restore(tmp_path):
    shell, data = Shell(tmp_path, AGENTWATCH_PROVISIONER_DATA=str(tmp_path / "data")), tmp_path / "data"
    assert "holds no provisioner" in shell.error("provisioner", "backup", tmp_path / "b", status=2)["message"]
    shell.ok("provisioner", "reserve", "a")
    shell.ok("provisioner", "backup", tmp_path / "b")
    with zipfile.ZipFile(tmp_path / "b", "a") as archive:
        archive.writestr("releases/../../outside", "")
    (data / "provisioner.sqlite3").write_bytes(b"damaged" * 1000)
    previous = shell.json("provisioner", "restore", tmp_path / "b")["previous"]
    assert (data / previous).read_bytes() == b"damaged" * 1000
    assert list(tmp_path.rglob("outside")) == []
    assert shell.ok("provisioner", "machines").startswith("a ")


def test_no_machine_notices_a_copy_to_postgres(provisioner, alpha, beta, doorbell, cluster):
    first = alpha.send("beta/manager")
    doorbell.ring(1)
    provisioner.process.terminate()
    provisioner.process.join()
    counts = {name: provisioner.query(f"SELECT count(*) FROM {name}")[0][0] for name in tables.metadata.tables}
    target = cluster.new_database()
    assert provisioner.json("copy", "--to", target)["rows"] == sum(counts.values())
    assert provisioner.error("copy", "--to", target)["code"] == "not_empty"
    if not provisioner.postgres:
        assert "was copied to postgresql://" in provisioner.run("machines").err
        forgotten = (["serve", "--listen", "127.0.0.1:0"], ["backup", provisioner.folder / "backup"])
        assert [provisioner.error(*words)["code"] for words in forgotten] == ["database_copied"] * 2

    provisioner.env["AGENTWATCH_PROVISIONER_DATABASE"] = target
    provisioner.start()
    for host in (alpha, beta):
        with host.opened() as machine:
            cursor = machine.cursor
        assert not host.client().exchange(ExchangeRequest("0.1.0", cursor)).rewound
    beta.get(first)
    second = alpha.send("beta/manager")
    assert doorbell.ring(2).json["ids"] == [second]
    assert alpha.state(first) == "read"
    assert beta.inbox() == [second]


def test_machines_follow_to_a_new_address_once_the_same_provisioner_answers_there(provisioner, alpha, beta, tmp_path):
    def address(host):
        return json.loads(host.paths.mailbox.read_text())["provisioner"]

    old = provisioner.url
    Install("mailbox", "stable", old, KEY.public, {}).write(alpha.home)
    Layout(alpha.home).builds.mkdir(parents=True)
    provisioner.restart("--url", old)
    with Proxy(old) as new, Proxy(old) as own_way, closing(Provisioner(tmp_path / "other")) as other:
        other.start()
        beta.point_at(own_way.url)
        provisioner.restart("--url", new.url)
        new.answer = Proxy(other.url).forward
        assert "Another provisioner answers" in alpha.run("mail", "inbox").err
        assert address(alpha) == old
        assert "alpha last came by the old address" in provisioner.ok("status")
        new.be_honest()
        assert alpha.run("mail", "inbox").err == ""
        assert address(alpha) == old  # It tries once an hour.
        provisioner.advance(HOUR)
        assert "has moved" in alpha.run("mail", "inbox").err
        assert address(alpha) == new.url
        assert Install.read(alpha.home).provisioner == new.url
        assert beta.get(alpha.send("beta/manager"))[0]["text"] == "hello"
        assert address(beta) == own_way.url
        assert provisioner.json("status")["concerns"] == []
        alpha.ok("register", "--name", "alpha", "--provisioner", own_way.url)  # By hand.
        assert address(alpha) == own_way.url
        assert Install.read(alpha.home).provisioner == own_way.url
