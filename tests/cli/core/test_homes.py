"""Homes that are read-only, that belong to another user, or that are on a share."""

import os
import sqlite3
import subprocess

import pytest

from agentwatch import file_errors
from tests.support import strace
from tests.support.forks import Fork
from tests.support.shell import need

SEND = ("mail", "send", "beta/manager", "--json", "--text", "hi")
STRANGER = 54321


def read_only(path):
    """What to start a command under, for `path` to be mounted read-only."""
    unshare = [need("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs unshare to be allowed")
    return [*unshare, "sh", "-c", 'mount --bind "$0" "$0" && mount -o remount,ro,bind "$0" && exec "$@"', path]


@pytest.fixture
def unprivileged():
    """What to start a command under, for owners and modes to bind it."""
    if os.geteuid():
        pytest.skip("needs root, to give files away")
    return [need("setpriv"), "--bounding-set=-all", "--inh-caps=-all"]


def assert_names_the_ways_out(result, host):
    words = result.out.replace(str(host.home), "~")
    assert result.status == 1
    assert result.json["error"]["code"] == "file_error"
    assert "lock" not in words
    for way in ("AGENTWATCH_HOME", "writable_roots", "sandbox.filesystem.allowWrite", "~/.config/agentwatch"):
        assert way in words


def test_a_read_only_home_names_the_ways_out_and_a_copy_works(alpha, beta, tmp_path):
    sandbox = read_only(alpha.home)
    refused = alpha.spawn(*SEND, under=sandbox)
    assert_names_the_ways_out(refused, alpha)
    (moved := tmp_path / "moved").mkdir()
    copy = refused.json["error"]["hint"].partition("a copy of this machine: ")[2]
    subprocess.run(copy, shell=True, check=True, env={"PATH": os.defpath, "AGENTWATCH_HOME": str(moved)})
    assert [alpha.spawn(*SEND, under=sandbox, AGENTWATCH_HOME=str(moved)).json["id"]] == beta.inbox()


def test_a_read_only_store(alpha, beta):
    assert_names_the_ways_out(alpha.spawn(*SEND, under=read_only(alpha.paths.store)), alpha)


@pytest.mark.parametrize("errno", ["EROFS", "EACCES", "EPERM"])
def test_a_sandbox_that_forbids_the_first_folder(provisioner, errno):
    (host := provisioner.host("new")).home.mkdir()
    command = Fork(host, "register", "--json", "--name", "new", "--provisioner", provisioner.url)
    with strace.tracing(command.pid, f"--inject=?mkdir,mkdirat:error={errno}"):
        result = command.finish()
    assert_names_the_ways_out(result, host)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        (".config/agentwatch/tokens/mail-key", 0o600),
        (".config/agentwatch/tokens/mail-key", 0o644),
        (".config/agentwatch/mailbox", 0o700),
        (".local/state/agentwatch/mail.sqlite3", 0o600),
        (".local/state/agentwatch", 0o755),
        (".local", 0o700),
    ],
)
def test_what_belongs_to_another_user_is_named_with_the_command_that_mends_it(alpha, beta, unprivileged, name, mode):
    os.chown(path := alpha.home / name, STRANGER, STRANGER)
    path.chmod(mode)
    result = alpha.spawn(*SEND, under=unprivileged)
    error = result.json["error"]
    assert result.status == 1, error
    assert f"{path} belongs to user {STRANGER}" in error["message"], error
    assert "damaged" not in result.out
    assert "move" not in error["hint"]
    subprocess.run(error["hint"].partition("sudo ")[2], shell=True, check=True)
    assert path.stat().st_uid == 0


def test_a_key_whose_mode_forbids_reading_is_not_called_damaged(alpha, beta, unprivileged):
    alpha.paths.identity_key.chmod(0)
    result = alpha.spawn(*SEND, under=unprivileged)
    assert result.status == 1
    assert "chmod" in result.json["error"]["hint"]
    assert "move it" not in result.out


def test_a_folder_that_is_not_agentwatchs_gets_no_advice_about_the_home(tmp_path):
    error = file_errors.explain(PermissionError(13, "Permission denied"), tmp_path / "out")
    assert str(tmp_path / "out") in error.message
    assert "AGENTWATCH_HOME" not in error.hint


@pytest.mark.parametrize("errno", ["EINVAL", "EOPNOTSUPP"])
def test_a_share_that_cannot_sync_a_folder(provisioner, alpha, beta, tmp_path, errno):
    def on_a_share(host, *words):
        paths = host.paths
        folders = {*paths.identity_key.parents, *paths.links.parents, paths.spool, *paths.spool.parents}
        only = [f"--trace-path={folder}" for folder in folders if folder.is_relative_to(host.home)]
        command = Fork(host, "--json", *words)
        with strace.tracing(command.pid, *only, f"--inject=fsync,fdatasync:error={errno}") as calls:
            result = command.finish()
        assert result.status == 0, result
        assert any("INJECTED" in call.result for call in calls), result
        return result.json

    provisioner.ok("invite", "gamma", "--out", invite := tmp_path / "invite.json")
    assert on_a_share(provisioner.host("gamma"), "register", "--invite-file", invite)["state"] == "registered"
    (file := tmp_path / "notes.txt").write_text("notes")
    assert [on_a_share(alpha, *SEND, "--attach", file)["id"]] == beta.inbox()


def test_a_provisioner_refuses_an_old_sqlite_before_it_makes_anything(provisioner, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    data, key = tmp_path / "new data", tmp_path / "release.key"
    for words in (("machines",), ("init", "--url", provisioner.url, "--key", key, "--no-wheels")):
        error = provisioner.error(*words, "--data", data)
        assert ("3.34.1" in error["message"], "3.35" in error["message"], "PostgreSQL" in error["hint"]) == (True,) * 3
    assert not data.exists()
    assert not key.exists()
