import asyncio
import os
import threading

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from agentwatch.provisioner.core import settings
from agentwatch.provisioner.storage import shrinking, tables
from agentwatch.provisioner.storage.opening import open_database
from agentwatch.provisioner.storage.writer import Writer
from agentwatch.times import DAY
from tests.support.postgres import on_sqlite_only
from tests.support.shell import PATIENCE, Shell
from tests.support.world import query


def test_machines_lists_each_state(provisioner, alpha, beta):
    assert provisioner.ok("reserve", "Later").endswith(f"register --name later --provisioner {provisioner.url}\n")
    provisioner.ok("reserve", "laptop", "--tunnel")
    alpha.send("beta/manager")
    assert provisioner.ok("machines", "--limit", "3").endswith("1 more; --limit 4 lists all\n")
    listed = {machine["name"]: machine for machine in provisioner.json("machines")["machines"]}
    assert [(name, machine["role"], machine["state"]) for name, machine in listed.items()] == [
        ("alpha", "mailbox", "registered"),
        ("beta", "mailbox", "registered"),
        ("laptop", "tunnel", "reserved"),
        ("later", "mailbox", "reserved"),
    ]
    assert [listed["beta"][field] for field in ("fingerprint", "agents", "unread")] == [
        beta.fingerprint,
        ["manager"],
        1,
    ]


def test_names_that_cannot_be_reserved(provisioner, alpha):
    assert provisioner.error("reserve", "alpha")["code"] == "already_registered"
    assert [provisioner.run("reserve", name).status for name in ("assistant", "agentwatch")] == [2, 2]
    for words in (["revoke", "nobody"], ["doorbell", "set", "nobody/x", "--url", provisioner.url]):
        assert provisioner.error(*words)["code"] == "unknown_machine"


def test_revoking_refuses_what_was_held_and_tells_its_senders(provisioner, alpha, beta):
    read = alpha.send("beta/manager")
    beta.get(read)
    held = alpha.send("beta/manager")
    assert provisioner.json("revoke", "beta")["refused"] == 1
    assert alpha.state(read) == "read"
    assert alpha.json("mail", "status", held)["reason"] == "the operator revoked beta"
    assert [message["kind"] for message in alpha.get()] == ["notice"]
    assert "revoked beta" in alpha.error("mail", "send", "beta/manager", "--text", "hi")["message"]

    for words in ("mail inbox", "mail send alpha/sol --text hi", "wait mail", "register --name beta"):
        assert beta.error(*words.split())["code"] == "revoked"
    archive = beta.run("mail", "get", read)
    assert archive.status == 0
    assert "| hello" in archive.out
    assert "revoked" in archive.err
    provisioner.ok("reserve", "beta")
    beta.lose_key(provisioner)
    assert beta.inbox() == []


@on_sqlite_only
def test_a_port_in_use_is_a_clear_error(provisioner):
    assert provisioner.error("serve", "--listen", provisioner.url.removeprefix("http://"))["code"] == "cannot_listen"


def test_where_the_data_goes(tmp_path):
    shell = Shell(tmp_path)
    assert "There was no provisioner" in shell.run("provisioner", "reserve", "a").err
    assert shell.run("provisioner", "machines").err == ""
    (default,) = tmp_path.rglob("provisioner.sqlite3")
    assert default.parent.name == "agentwatch-provisioner"
    shell.ok("provisioner", "reserve", "b", "--data", tmp_path / "100% é?")
    shell.ok(
        "provisioner", "reserve", "c", "--data", tmp_path / "other", "--database", f"sqlite:///{tmp_path / 'elsewhere'}"
    )
    paths = (default, tmp_path / "100% é?/provisioner.sqlite3", tmp_path / "elsewhere")
    assert [query(path, "SELECT name FROM machines") for path in paths] == [[("a",)], [("b",)], [("c",)]]


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged_file"),
        (lambda path: path.write_bytes(b""), "damaged_file"),
        (lambda path: query(path, "DROP TABLE alembic_version"), "damaged_file"),
        (lambda path: query(path, "UPDATE alembic_version SET version_num = '9999'"), "newer_format"),
    ],
)
def test_a_database_that_cannot_be_used_is_named_and_left_alone(tmp_path, spoil, code):
    shell, path = Shell(tmp_path, AGENTWATCH_PROVISIONER_DATA=str(tmp_path)), tmp_path / "provisioner.sqlite3"
    shell.ok("provisioner", "machines")
    spoil(path)
    before = path.read_bytes()
    error = shell.error("provisioner", "serve", "--listen", "127.0.0.1:0", status=65)
    assert error["code"] == code
    assert str(path) in error["message"]
    assert path.read_bytes() == before


def test_a_start_that_dies_while_it_makes_the_database_leaves_no_empty_one(tmp_path, monkeypatch):
    path, found = tmp_path / "data" / "provisioner.sqlite3", []
    monkeypatch.setattr(shrinking, "prepare", lambda db: found.append(path.exists()))
    open_database(f"sqlite:///{path}").close()
    assert found == [False]
    assert [(each.name, each.stat().st_mode & 0o777) for each in path.parent.iterdir()] == [(path.name, 0o600)]


def test_root_keeps_out_of_another_users_data_and_status_out_of_an_empty_folder(tmp_path, monkeypatch):
    shell = Shell(tmp_path, AGENTWATCH_PROVISIONER_DATA=str(tmp_path))
    assert "holds no provisioner" in shell.error("provisioner", "status", status=2)["message"]
    if os.geteuid() == 0:
        os.chown(tmp_path / "provisioner.sqlite3", 12345, -1)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert "belongs to another user" in shell.error("provisioner", "reserve", "a")["message"]


def test_the_migrations_make_todays_tables(database):
    with database.reading() as db:
        context = MigrationContext.configure(db)
        assert context.get_current_revision() == tables.REVISION
        assert compare_metadata(context, tables.metadata) == []


@pytest.mark.parametrize(
    ("url", "status", "code"),
    [
        ("postgresql://me:hunter2@/none?host=FOLDER", 1, "database_error"),
        ("postgres://me:hun@ter2@/none", 2, "usage"),
        ("postgresql://me:hunter2%zz@/none?host=FOLDER", 2, "usage"),
        ("mysql://me:hunter2@/none", 2, "usage"),
    ],
)
def test_a_database_url_that_does_not_work_is_named_without_its_password(tmp_path, url, status, code):
    url = url.replace("FOLDER", str(tmp_path))
    error = Shell(tmp_path).error("provisioner", "machines", "--database", url, status=status)
    assert error["code"] == code
    assert "ter2" not in str(error)


def test_another_programs_database_is_left_alone(tmp_path, cluster):
    url = cluster.new_database()
    cluster.query(url, "CREATE TABLE alembic_version (version_num text)")
    assert Shell(tmp_path).error("provisioner", "machines", "--database", url, status=65)["code"] == "damaged_file"
    assert cluster.query(url, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == [(1,)]


def test_a_job_that_is_cancelled_while_it_waits_is_not_run(database):
    started, release = threading.Event(), threading.Event()

    async def cancel_behind_another():
        writer = Writer(database)
        first = asyncio.ensure_future(writer.write(lambda db: (started.set(), release.wait(PATIENCE))))
        await asyncio.to_thread(started.wait, PATIENCE)
        second = asyncio.ensure_future(writer.write(lambda db: settings.put(db, "cancelled", "written")))
        await asyncio.sleep(0)
        second.cancel()
        release.set()
        await first
        return await writer.write(lambda db: settings.get(db, "cancelled"))

    assert asyncio.run(cancel_behind_another()) is None


def test_a_job_that_fails_takes_no_other_with_it(database):
    def job(name):
        def work(db):
            settings.put(db, name, "written")
            return 1 / len(name)

        return work

    async def write_together():
        writer = Writer(database)
        with database.writing():  # Holds the writer up, so that the jobs gather into one group.
            jobs = [asyncio.ensure_future(writer.write(job(name))) for name in ("a", "bb", "", "cccc")]
            await asyncio.sleep(0)
        return await asyncio.gather(*jobs, return_exceptions=True)

    a, b, failure, c = asyncio.run(write_together())
    assert a == 1
    assert b == 0.5
    assert type(failure) is ZeroDivisionError
    assert c == 0.25
    with database.reading() as db:
        assert [settings.get(db, name) for name in ("a", "bb", "", "cccc")] == ["written", "written", None, "written"]


def test_forget_removes_a_name_and_its_key_stays_revoked(provisioner, alpha, beta):
    assert provisioner.error("forget", "beta")["hint"].endswith("provisioner revoke beta")
    provisioner.ok("revoke", "beta")
    provisioner.ok("invite", "gamma", "--out", invite := provisioner.folder / "invite")
    provisioner.ok("team", "allow", "crew", "--owner", "gamma")
    assert provisioner.error("forget", "gamma")["hint"].endswith("provisioner team remove crew")
    provisioner.ok("team", "remove", "crew")
    for name in ("beta", "gamma"):
        provisioner.ok("forget", name)
    assert [machine["name"] for machine in provisioner.json("machines")["machines"]] == ["alpha"]
    assert provisioner.error("forget", "beta")["code"] == "unknown_machine"

    for name in ("beta", "gamma"):
        provisioner.ok("reserve", name)
    assert beta.error("register", "--name", "beta")["code"] == "revoked"
    assert provisioner.host("gamma").error("register", "--invite-file", invite)["code"] == "bad_invite"
    assert alpha.error("mail", "send", "beta/manager", "--text", "hello")["code"] == "no_link"


@on_sqlite_only
def test_status_with_check_exits_1_if_anything_needs_attention(provisioner, alpha, beta):
    assert provisioner.json("status", "--check")["concerns"] == []
    alpha.send("beta/manager")
    provisioner.advance(2 * DAY)
    checked = provisioner.run("status", "--check", "--json")
    assert checked.status == 1
    assert checked.json["error"]["code"] == "unwell"
    assert checked.json["concerns"] == provisioner.json("status")["concerns"] != []
