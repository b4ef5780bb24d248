"""`hooks install` and `hooks remove`."""

import json
import re

import pytest

from agentwatch.hooks.hosts import HOSTS
from agentwatch.setup.places import Places
from tests.support.shell import PROGRAM, Shell, finish

THEIRS = {
    "claude": {"env": {"NAME": "hôme"}, "hooks": {"Stop": [{"matcher": "", "hooks": [{"command": "say done"}]}]}},
    "cursor": {"version": 1, "hooks": {"stop": [{"command": "say done"}], "afterFileEdit": []}},
    "codex": {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "audit"}]}]}, "note": [1.5, None]},
    "gemini": {"ui": {"theme": "dark"}},
    "copilot": {"version": 1, "hooks": {"Stop": [{"type": "command", "bash": "say done"}]}},
}


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return Shell(tmp_path)


def changed(shell, *words):
    return {each["host"]: each["changed"] for each in shell.json("hooks", *words)["hooks"]}


@pytest.mark.parametrize("host", HOSTS)
def test_all_else_in_the_file_stays_and_a_repeat_changes_nothing(shell, host):
    real, path = shell.home / "dotfiles.json", Places(HOSTS[host], None, {}).hooks
    original = (
        b"\xef\xbb\xbf// Mine.\r\n"
        + json.dumps(THEIRS[host], indent="\t", ensure_ascii=False).replace("\n", "\r\n").encode()
        + b"\r\n"
    )
    real.write_bytes(original)
    real.chmod(0o644)
    path.parent.mkdir(parents=True)
    path.symlink_to(real)

    assert changed(shell, "install") == {host: True}
    installed = real.read_bytes()
    assert installed.count(f"agentwatch hook --host {host} || true".encode()) == len(HOSTS[host].events)
    assert changed(shell, "install") == {host: False}
    assert real.read_bytes() == installed
    real.write_bytes(installed.replace(b"/agentwatch ", b"/older/agentwatch "))
    assert changed(shell, "install") == {host: True}
    assert real.read_bytes() == installed

    assert changed(shell, "remove") == {name: name == host for name in HOSTS}
    assert real.read_bytes() == original
    assert path.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o644
    assert changed(shell, "remove", "--host", host) == {host: False}
    assert len(list(shell.home.iterdir())) == 2


def test_a_projects_file_names_no_folder_and_works_wherever_agentwatch_is_or_is_not(shell, monkeypatch):
    (project := shell.home / "app").mkdir()
    monkeypatch.chdir(project)
    assert "--host" in shell.error("hooks", "install", status=2)["hint"]
    for host in HOSTS:
        shell.ok("hooks", "install", "--host", host, "--project")
    texts = [Places(host, project, {}).hooks.read_text() for host in HOSTS.values()]
    assert not re.search(r"""["' =:]/""", "".join(texts))
    claude, cursor, codex, gemini, copilot = map(json.loads, texts)
    assert cursor["version"] == 1
    assert sorted(cursor["hooks"]["stop"][0]) == ["command", "timeout"]
    assert sorted(copilot["hooks"]["Stop"][0]) == ["bash", "timeoutSec", "type"]
    assert gemini["hooks"]["AfterTool"][0]["hooks"][0]["timeout"] == 10_000
    for (group,) in (claude["hooks"]["PostToolUse"], codex["hooks"]["PostToolUse"]):
        assert [(hook["type"], hook["timeout"]) for hook in group["hooks"]] == [("command", 10)]

    def run(hook):
        return finish(shell.launch(["/bin/sh", "-c", hook["hooks"][0]["command"]], PATH="/usr/bin:/bin"))

    assert [run(hook) for hook in claude["hooks"]["Stop"]] == [(0, "", "")] * 2
    (shell.home / ".local/bin").mkdir(parents=True)
    (shell.home / ".local/bin/agentwatch").symlink_to(PROGRAM)
    assert "the hook did nothing" in run(claude["hooks"]["Stop"][0]).err  # It ran, and had no event.
    assert changed(shell, "remove", "--project") == dict.fromkeys(HOSTS, True)
    assert list(project.iterdir()) == []


def test_the_users_own_hooks_stay_even_if_they_run_agentwatch_and_the_last_releases_are_replaced(shell):
    theirs = ["my-script && agentwatch hook", "agentwatch hook", "log; agentwatch hook --host claude || true"]
    theirs += ["nice agentwatch hook --host claude || true", "agentwatch hook --host claude || true; say done"]
    programs = ['"$HOME/.local/bin/agentwatch"', "AGENTWATCH_HOME='/a b' '/a b/agentwatch'", "/python -m agentwatch"]
    older = [f"{program} hook --host claude || true" for program in programs]
    (path := shell.home / ".claude/settings.json").parent.mkdir()
    path.write_text(json.dumps({"hooks": {"Stop": [{"hooks": [{"command": each} for each in older + theirs]}]}}))

    def commands():
        return [hook["command"] for group in json.loads(path.read_text())["hooks"]["Stop"] for hook in group["hooks"]]

    shell.ok("hooks", "install")
    assert commands()[:-2] == theirs
    shell.ok("hooks", "remove")
    assert commands() == theirs


@pytest.mark.parametrize("text", ["{,}", "[]", '{"hooks": []}', '{"hooks": {"Stop": {}}}', '{"a": 1, "a": 2}', "{} {}"])
def test_a_file_that_cannot_be_merged_is_named_and_left_alone(shell, text):
    path = shell.home / ".codex/hooks.json"
    path.parent.mkdir()
    path.write_text(text)
    (shell.home / ".claude").mkdir()
    assert str(path) in shell.error("hooks", "install", status=65)["message"]
    assert path.read_text() == text
    assert list((shell.home / ".claude").iterdir()) == []
