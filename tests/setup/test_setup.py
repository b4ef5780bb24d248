"""`agentwatch setup`. tests/hosts has the real hosts read what it writes."""

import json
import re

import pytest

from agentwatch.hooks.hosts import HOSTS
from agentwatch.setup.plans import SKILL
from tests.support.shell import PROGRAM, Shell

tomllib = pytest.importorskip("tomllib")

FOLDERS = ["~/.config/agentwatch/mailbox", "~/.local/state/agentwatch", "~/.cache/agentwatch"]
HOST = "mail.example.org"
PROXY = {"enabled": True, "domains": {HOST: "allow"}}
SHARED_SKILL = ".agents/skills/agentwatch/SKILL.md"
EVERY_HOST = [f"--host={name}" for name in HOSTS]


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path / "hôme")
    points_at(shell, "https://mail.example.org")
    return shell


def points_at(shell, url):
    write(shell, ".config/agentwatch/mailbox.json", json.dumps({"machine": "beta", "provisioner": url}))


def write(shell, name, text):
    (path := shell.home / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and ".config" not in path.parts}


def changed(shell, *flags, **env):
    return {each["host"]: each["changed"] for each in shell.json("setup", *flags, **env)["hosts"] if each["changed"]}


def test_it_finds_hosts_by_their_folder_or_their_program(shell, tmp_path):
    assert "--host" in shell.error("setup", status=2)["hint"]
    (shell.home / ".gemini").mkdir()
    write(shell, "bin/codex", "").chmod(0o700)
    moved = {"CLAUDE_CONFIG_DIR": str(tmp_path), "PATH": str(shell.home / "bin")}
    assert changed(shell, "--dry-run", **moved) == {
        "claude": [str(tmp_path / name) for name in ("settings.json", "skills/agentwatch/SKILL.md")],
        "codex": [str(shell.home / name) for name in (".codex/hooks.json", ".codex/config.toml", SHARED_SKILL)],
        "gemini": [str(shell.home / name) for name in (".gemini/settings.json", SHARED_SKILL)],
    }
    assert list(files_of(tmp_path)) == [shell.home / "bin/codex"]


def test_it_says_what_it_allowed_is_safe_to_repeat_and_is_undone_to_the_byte(shell):
    own = '{\n  // Mine.\n  "sandbox": {"network": {"allowedDomains": ["pypi.org"]}}\n}\n'
    claude = write(shell, ".claude/settings.json", own)
    write(shell, ".claude.json", '{"mcpServers": {"other": {"command": "x"}}, "numStartups": 3}')
    codex = write(shell, ".codex/config.toml", "# Mine.\n[sandbox_workspace_write]\nnetwork_access = false # Off.\n")
    before = files_of(shell.home)

    said = shell.ok("setup", *EVERY_HOST, "--mcp")
    assert said.count(f"its sandbox allows writing to {', '.join(FOLDERS)}, and connecting to mail.example.org") == 2
    assert json.loads(claude.read_text().replace("// Mine.", ""))["sandbox"] == {
        "network": {"allowedDomains": ["pypi.org", "mail.example.org"]},
        "filesystem": {"allowWrite": FOLDERS},
    }
    settings = tomllib.loads(codex.read_text())
    assert settings["sandbox_workspace_write"] == {"network_access": True, "writable_roots": FOLDERS}
    assert settings["features"] == {"network_proxy": PROXY}
    assert settings["mcp_servers"]["agentwatch"]["command"] == PROGRAM
    assert all((shell.home / folder[2:]).is_dir() for folder in FOLDERS)
    assert f"Run `agentwatch` as `{PROGRAM}`." in (shell.home / SHARED_SKILL).read_text()

    assert changed(shell, *EVERY_HOST, "--mcp") == {}
    assert changed(shell, *EVERY_HOST) == {}
    assert list(changed(shell, "--remove", "--host", "codex")) == ["codex"]
    assert (shell.home / SHARED_SKILL).exists()
    assert changed(shell, "--remove", "--dry-run")
    assert list(changed(shell, "--remove")) == ["claude", "cursor", "gemini", "copilot"]
    assert files_of(shell.home) == before
    assert changed(shell, "--remove") == {}


def test_no_setting_names_the_agent_of_the_shell_that_ran_it(shell):
    shell.ok("setup", *EVERY_HOST, "--mcp", AGENTWATCH_AGENT="somebody")
    settings = [data for path, data in files_of(shell.home).items() if path.name != "SKILL.md"]
    assert len(settings) == 10
    assert not re.search(b"AGENTWATCH_AGENT|somebody", b"".join(settings))


def test_a_new_provisioner_takes_the_old_ones_place_and_the_users_own_entries_stay(shell):
    claude = write(shell, ".claude/settings.json", json.dumps({"sandbox": {"filesystem": {"allowWrite": FOLDERS[:1]}}}))
    shell.ok("setup")
    points_at(shell, "https://new.example.org:8443")
    shell.ok("setup")
    assert json.loads(claude.read_text())["sandbox"]["network"] == {"allowedDomains": ["new.example.org:8443"]}
    shell.ok("setup", "--remove")
    assert json.loads(claude.read_text()) == {"sandbox": {"filesystem": {"allowWrite": FOLDERS[:1]}}}


@pytest.mark.parametrize(
    ("own", "proxy", "said"),
    [
        ("[sandbox_workspace_write]\nnetwork_access = true\n", None, f"{FOLDERS[-1]}\n"),
        ("[features]\nnetwork_proxy = false\n", PROXY, "connecting to"),
        ("features.network_proxy = { enabled = false }\n", PROXY, "connecting to"),
        ('[features.network_proxy.domains]\n"*" = "allow"\n', {"domains": {"*": "allow"}}, "would allow * too"),
        (f'features.network_proxy.domains."{HOST}" = "deny"\n', {"domains": {HOST: "deny"}}, "stands against it"),
        ('sandbox_mode = "read-only"\n', None, "--mcp"),
        ('default_permissions = ":workspace"\n', None, "--mcp"),
        ('sandbox_mode = "danger-full-access"\n', None, "trust it"),
    ],
)
def test_codexs_network_is_neither_narrowed_nor_opened_to_all(shell, own, proxy, said):
    codex = write(shell, ".codex/config.toml", own)
    assert said in shell.ok("setup")
    assert tomllib.loads(codex.read_text()).get("features", {}).get("network_proxy") == proxy
    assert changed(shell) == {}
    shell.ok("setup", "--remove")
    assert codex.read_text() == own


def test_before_registering_no_network_is_opened(shell):
    (shell.home / ".config/agentwatch/mailbox.json").unlink()
    assert "again after" in shell.ok("setup", "--host", "codex")
    settings = tomllib.loads((shell.home / ".codex/config.toml").read_text())
    assert settings == {"sandbox_workspace_write": {"writable_roots": FOLDERS}}


@pytest.mark.parametrize("text", ["model = ", "sandbox_workspace_write = 3"])
def test_a_file_that_cannot_be_used_is_named_and_only_its_host_is_left_alone(shell, text):
    codex = write(shell, ".codex/config.toml", text)
    result = shell.run("--json", "setup", "--host", "codex", "--host", "claude")
    assert result.status == 65
    assert str(codex) in result.json["error"]["message"]
    assert [each["host"] for each in result.json["hosts"]] == ["claude"]
    assert files_of(codex.parent) == {codex: text.encode()}


def test_a_project_gets_no_path_of_this_machine(shell, monkeypatch, tmp_path):
    (project := tmp_path / "app").mkdir()
    monkeypatch.chdir(project)
    shell.ok("setup", *EVERY_HOST, "--project", "--mcp")
    assert len(written := files_of(project)) == 12
    assert not re.search(rb"""["' =:]/""", b"".join(written.values()))
    assert files_of(shell.home) == {}
    assert (project / SHARED_SKILL).read_text() == SKILL.read_text()
    shell.ok("setup", "--remove", "--project")
    assert list(project.iterdir()) == []


def test_what_is_not_this_copys_is_left_alone(shell):
    skill = write(shell, ".claude/skills/agentwatch/SKILL.md", "My own.")
    assert "someone else's skill" in shell.ok("setup")
    settings = shell.home / ".claude/settings.json"
    settings.write_text(settings.read_text().replace(PROGRAM, "/elsewhere/agentwatch"))
    assert "another copy" in shell.ok("setup", "--remove")
    assert changed(shell, "--remove", "--host", "claude") == {"claude": [str(settings)]}
    assert skill.read_text() == "My own."


def test_a_codex_with_no_proxy_keeps_its_network_shut(shell):
    write(shell, "bin/codex", "#!/bin/sh\necho unified_exec stable true").chmod(0o700)
    assert "--mcp" in shell.ok("setup", PATH=str(shell.home / "bin"))
    assert not (shell.home / ".codex/config.toml").exists()


def test_another_server_of_our_name_is_left_alone(shell):
    own = '[mcp_servers.agentwatch]\nurl = "https://mail.example.org/mcp"\n'
    codex = write(shell, ".codex/config.toml", own)
    assert "another server" in shell.ok("setup", "--mcp")
    assert tomllib.loads(codex.read_text())["mcp_servers"] == tomllib.loads(own)["mcp_servers"]
    shell.ok("setup", "--remove")
    assert codex.read_text() == own


def test_a_file_that_cannot_be_read_does_not_hide_what_was_changed(shell):
    (shell.home / ".codex/hooks.json").mkdir(parents=True)
    result = shell.run("setup", "--host", "claude", "--host", "codex")
    assert result.status == 1
    assert "settings.json" in result.out
    assert "hooks.json" in result.err


@pytest.mark.parametrize(
    ("name", "own"),
    [
        (".claude/settings.json", '{\n "hooks": {\n  // "Stop": "my old hook"\n }\n}\n'),
        (".claude/settings.json", '{"sandbox": {"network": {"allowedDomains": [ /* "a.org" */ ]}}, "url": "//"}'),
        (".codex/config.toml", '[features] # Mine.\n[sandbox_workspace_write]\nwritable_roots = [\n # "/a",\n]\n'),
        (".codex/config.toml", "[sandbox_workspace_write]\n# network_access = true\n"),
    ],
)
def test_what_held_only_comments_is_there_again_afterwards(shell, name, own):
    path = write(shell, name, own)
    assert str(path) in str(changed(shell))
    shell.ok("setup", "--remove")
    assert path.read_text() == own


def test_sandbox_settings_that_it_cannot_undo_are_named(shell):
    shell.ok("setup", "--host", "codex")
    (shell.home / ".config/agentwatch/setup.json").unlink()
    assert "config.toml has sandbox settings" in shell.ok("setup", "--remove")
