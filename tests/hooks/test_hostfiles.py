"""`hooks install` and `hooks remove`."""

import json

import pytest

from agentwatch.hooks.hosts import HOSTS
from tests.support.shell import Shell, finish

THEIRS = {
    "claude": {"env": {"NAME": "hôme"}, "hooks": {"Stop": [{"matcher": "", "hooks": [{"command": "say done"}]}]}},
    "cursor": {"version": 1, "hooks": {"stop": [{"command": "say done"}], "afterFileEdit": []}},
    "codex": {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "audit"}]}]}, "note": [1.5, None]},
}


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def changed(shell, *words):
    return {each["host"]: each["changed"] for each in shell.json("hooks", *words)["hooks"]}


@pytest.mark.parametrize("host", HOSTS)
def test_all_else_in_the_file_stays_and_a_repeat_changes_nothing(shell, host):
    real, path = shell.home / "dotfiles.json", shell.home / HOSTS[host].file
    original = json.dumps(THEIRS[host], indent="\t", ensure_ascii=False).replace("\n", "\r\n").encode() + b"\r\n"
    real.write_bytes(b"\xef\xbb\xbf" + original)
    real.chmod(0o644)
    path.parent.mkdir()
    path.symlink_to(real)

    assert changed(shell, "install") == {host: True}
    installed = real.read_bytes()
    assert installed.count(f"agentwatch hook --host {host}".encode()) == len(HOSTS[host].events)
    assert changed(shell, "install") == {host: False}
    assert real.read_bytes() == installed
    real.write_bytes(installed.replace(b"/agentwatch hook", b"/older/agentwatch hook"))
    assert changed(shell, "install") == {host: True}
    assert real.read_bytes() == installed

    assert changed(shell, "remove") == {name: name == host for name in HOSTS}
    assert real.read_bytes() == original
    assert path.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o644
    assert changed(shell, "remove", "--host", host) == {host: False}
    assert len(list(shell.home.iterdir())) == 2


def test_a_projects_file_is_in_each_hosts_form_and_its_command_never_fails(shell, monkeypatch):
    (shell.home / "app").mkdir()
    monkeypatch.chdir(shell.home / "app")
    assert "--host" in shell.error("hooks", "install", status=2)["hint"]
    for host in HOSTS:
        shell.ok("hooks", "install", "--host", host, "--project")
    claude, cursor, codex = (json.loads((shell.home / "app" / host.file).read_text()) for host in HOSTS.values())
    assert cursor["version"] == 1
    assert sorted(cursor["hooks"]["stop"][0]) == ["command", "timeout"]
    for (group,) in (claude["hooks"]["PostToolUse"], codex["hooks"]["Stop"]):
        assert [(hook["type"], hook["timeout"]) for hook in group["hooks"]] == [("command", 10)]
    gone = cursor["hooks"]["stop"][0]["command"].replace("/agentwatch hook", "/gone hook")
    assert finish(shell.launch(["/bin/sh", "-c", gone])).status == 0


@pytest.mark.parametrize("text", ["{,}", "[]", '{"hooks": []}', '{"hooks": {"Stop": {}}}', "// a comment\n{}"])
def test_a_file_that_cannot_be_merged_is_named_and_left_alone(shell, text):
    path = shell.home / ".codex/hooks.json"
    path.parent.mkdir()
    path.write_text(text)
    (shell.home / ".claude").mkdir()
    assert str(path) in shell.error("hooks", "install", status=65)["message"]
    assert path.read_text() == text
    assert list((shell.home / ".claude").iterdir()) == []
