"""Access that was taken away stays away, and a provisioner that has lost its data does not pass for a new one."""

import os
import shutil
from contextlib import closing

import pytest

from agentwatch import limits
from tests.support.browser import PASSWORD, Browser, web_client
from tests.support.world import Provisioner

NEW_PASSWORD = "a password for later"


def lose_the_database(provisioner):
    provisioner.kill()
    if provisioner.postgres:
        provisioner.query("DROP SCHEMA public CASCADE; CREATE SCHEMA public; SELECT 1")
    for path in provisioner.data.glob("provisioner.sqlite3*"):
        path.unlink()


def logs_in(provisioner, password):
    browser = Browser(provisioner.url)
    browser.submit("/login", password=password)
    return browser.is_logged_in()


@pytest.mark.parametrize("is_lost", [False, True], ids=["over the database", "after its loss"])
def test_a_restore_brings_back_no_access(provisioner, alpha, beta, gamma, tmp_path, is_lost):
    browser = Browser.logged_in(provisioner)
    alpha.ok("link", "accept", provisioner.json("connector", "link", "alpha")["id"])
    provisioner.ok("invite", "ci", "--out", invite := tmp_path / "invite")
    token, metrics = provisioner.json("connector", "token", "app"), provisioner.json("metrics-token")["token"]
    provisioner.back_up()
    provisioner.ok("connector", "revoke", token["id"])
    provisioner.ok("connector", "unlink", "alpha")
    provisioner.ok("metrics-token")
    provisioner.ok("password", stdin=PASSWORD.encode())
    old_gamma = gamma.client()
    gamma.lose_key(provisioner)
    browser.submit("/login", password=PASSWORD)
    browser.submit("/settings/password", current=PASSWORD, password=NEW_PASSWORD, again=NEW_PASSWORD)
    browser.submit("/machines/beta/revoke", confirm="beta")
    if is_lost:
        lose_the_database(provisioner)

    assert provisioner.json("restore", provisioner.folder / "backup")["revocations_kept"]
    provisioner.restart()
    assert beta.error("mail", "send", "alpha/sol", "--text", "hi")["code"] == "revoked"
    assert "revoked beta" in alpha.error("mail", "send", "beta/manager", "--text", "hi")["message"]
    with pytest.raises(Exception, match="replaced this key"):
        old_gamma.register("gamma", "mailbox", None)
    assert provisioner.host("ci").error("register", "--invite-file", invite)["code"] == "bad_invite"
    assert logs_in(provisioner, PASSWORD) is False
    assert logs_in(provisioner, NEW_PASSWORD) is True
    connector = provisioner.json("connector", "list")
    assert connector["tokens"] == []
    assert connector["links"] == []
    assert (
        web_client(provisioner.url).get("/metrics", headers={"authorization": f"Bearer {metrics}"}).status_code == 401
    )


def test_a_key_that_came_after_one_backup_stays_revoked_through_a_later_one(provisioner, tmp_path):
    provisioner.ok("backup", earlier := tmp_path / "earlier")
    gamma = provisioner.machine("gamma", "scout")
    provisioner.ok("backup", later := tmp_path / "later")
    provisioner.ok("revoke", "gamma")
    for file in (earlier, later):
        provisioner.ok("restore", file)
    assert gamma.error("link", "offer", "other")["code"] == "revoked"


def test_on_a_new_host_a_restore_says_what_it_cannot_know(provisioner, alpha, tmp_path):
    provisioner.back_up()
    with closing(Provisioner(tmp_path / "new")) as new:
        for _ in range(2):
            assert "Nothing here knows what happened after" in new.ok("restore", provisioner.folder / "backup")
        new.back_up()
        assert new.json("restore", new.folder / "backup")["revocations_kept"]


def test_a_lost_database_stops_every_command_but_restore(provisioner, alpha, beta):
    id = alpha.send("beta/manager")
    provisioner.back_up()
    good = (file := provisioner.folder / "backup").read_bytes()
    lose_the_database(provisioner)
    for words in (("serve", "--listen", "127.0.0.1:0"), ("backup", file), ("status",), ("reserve", "x")) * 2:
        error = provisioner.error(*words, status=65)
        assert error["code"] == "database_missing"
        assert "provisioner restore FILE" in error["hint"]
    assert file.read_bytes() == good
    assert not provisioner.database.exists()
    provisioner.ok("restore", file)
    provisioner.start()
    assert beta.inbox() == [id]


def test_a_backup_never_replaces_that_of_another_provisioner(provisioner, alpha, tmp_path):
    provisioner.back_up(), provisioner.back_up()
    good = (file := provisioner.folder / "backup").read_bytes()
    with closing(Provisioner(tmp_path / "unmounted")) as empty:
        empty.start()
        assert "the backup of another provisioner" in empty.error("backup", file)["message"]
    assert file.read_bytes() == good


def test_a_second_computer_takes_a_live_name_only_on_request(provisioner, alpha, beta):
    id, second = alpha.send("beta/manager"), provisioner.host("second")
    waiting = second.json("register", "--name", "beta", "--provisioner", provisioner.url, "--no-wait")
    approve = ("approve", waiting["code"], "--fingerprint", waiting["fingerprint"])
    refusal = provisioner.error(*approve)
    assert "ends its links with alpha, and refuses 1 unread mail." in refusal["message"]
    assert "--replace" in refusal["hint"]
    assert beta.inbox() == [id]
    provisioner.ok(*approve, "--replace")
    assert "Its former key was linked with alpha." in second.ok("register", "--name", "beta")
    offer = second.json("link", "offer", "alpha")["id"]
    alpha.ok("link", "accept", offer, "--fingerprint", waiting["fingerprint"])
    assert "former_peers" not in second.json("register", "--name", "beta")


def test_a_code_or_an_invite_for_one_role_is_void_for_the_other(provisioner, tmp_path):
    provisioner.ok("invite", "x", "--out", invite := tmp_path / "invite")
    host = provisioner.host("x")
    waiting = host.json("register", "--name", "x", "--provisioner", provisioner.url, "--no-wait")
    provisioner.ok("reserve", "x", "--tunnel")
    assert (
        provisioner.error("approve", waiting["code"], "--fingerprint", waiting["fingerprint"])["code"] == "unknown_code"
    )
    assert provisioner.host("y").error("register", "--tunnel", "--invite-file", invite)["code"] == "bad_invite"


def test_a_lockout_is_in_the_audit_log_at_once(provisioner):
    Browser.logged_in(provisioner)
    for number in range(1, limits.FREE_GUESSES + 1):
        Browser(provisioner.url).submit("/login", password="not the password")
        actions = [entry["action"] for entry in provisioner.json("audit")["entries"]]
        assert actions.count("login.throttled") == (number == limits.FREE_GUESSES)


def test_a_place_is_the_one_that_was_meant_or_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(Provisioner(tmp_path / "server")) as provisioner:
        provisioner.start()
        provisioner.ok("reserve", "x", AGENTWATCH_PROVISIONER_DATA="~/data")
        names = provisioner.json("machines", "--database", "sqlite:///~/data/provisioner.sqlite3")["machines"]
        assert [machine["name"] for machine in names] == ["x"]
        provisioner.error("machines", "--database", f"sqlite:///{provisioner.database}?timeout=20", status=2)

        os.mkfifo(pipe := provisioner.folder / "pipe")
        for verb in ("backup", "restore"):
            assert "- does not stand for" in provisioner.error(verb, "-", status=2)["message"]
            assert "cannot be streamed" in provisioner.error(verb, pipe, status=2)["message"]
        assert '"invite":' in provisioner.ok("invite", "ci", "--out", "-")
    assert [path.name for path in tmp_path.iterdir()] == ["server"]


def test_a_record_that_comes_late_or_outlives_another_restore_still_counts(provisioner, alpha, beta, tmp_path):
    provisioner.back_up()
    provisioner.ok("revoke", "beta")
    (record,), backup = provisioner.data.glob("withdrawals-*.json"), provisioner.folder / "backup"

    def state_of_beta(provisioner):
        return next(each["state"] for each in provisioner.json("machines")["machines"] if each["name"] == "beta")

    with closing(Provisioner(tmp_path / "new")) as new:
        new.ok("reserve", "other")
        new.ok("backup", others := tmp_path / "others")
        new.ok("restore", backup)
        assert state_of_beta(new) == "registered"
        shutil.copy(record, new.data)
        new.start()
        assert state_of_beta(new) == "revoked"
    for file in (others, backup):
        provisioner.ok("restore", file)
    assert state_of_beta(provisioner) == "revoked"


def test_a_damaged_record_is_kept_and_made_anew(provisioner):
    (record,) = provisioner.data.glob("withdrawals-*.json")
    whole = record.read_bytes()
    record.write_bytes(whole[:20])
    provisioner.ok("machines")
    assert record.read_bytes() == whole
    assert record.with_suffix(".damaged").read_bytes() == whole[:20]
