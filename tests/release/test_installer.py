"""install-agentwatch.sh, run by bash against a real provisioner, with whole releases and the real wheels."""

import hashlib
import json
import re
import shutil
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from agentwatch.doorbell.webhook import new_secret
from agentwatch.times import DAY, system_clock
from tests.support.releases import WHEELS, Installed, Operator
from tests.support.shell import REPOSITORY, finish, need
from tests.support.world import Host, link

UNFILLED = (REPOSITORY / "install-agentwatch.sh").read_bytes()


@pytest.fixture
def operator(provisioner):
    return Operator(provisioner)


@pytest.fixture
def machine(tmp_path):
    with closing(Installed(tmp_path / "it's my hôme")) as machine:
        yield machine


def record(machine):
    return json.loads((machine.home / ".config/agentwatch/install.json").read_text())


def test_from_an_empty_server_to_mail_and_through_an_update(provisioner, operator, alpha, machine, checkout, tmp_path):
    script, trace = operator.script(), tmp_path / "trace"
    assert hashlib.sha256(script).hexdigest() == operator.first["installer_sha256"]
    machine.home.mkdir()
    tracing = [need("strace"), "-f", "--seccomp-bpf", "-o", trace]
    tracing += ["-e", "trace=/^(open|creat|mkdir|rename|symlink|link|connect)"]
    path = f"{Path(sys.executable).resolve().parent}:/usr/bin:/bin"
    result = finish(machine.launch([*tracing, "/bin/bash", "-s", "--", "--mailbox"], PATH=path), script)
    *_, version, next_step = result.out.splitlines()
    assert result.status == 0
    assert result.err == ""
    assert version == f"agentwatch {operator.first['version']}"
    assert next_step.endswith("~/.local/bin/agentwatch register --name NAME")
    writes = [line for line in trace.read_text().splitlines() if re.search("O_CREAT|mkdir|link", line)]
    writes = [line for line in writes if "= -1 E" not in line]
    outside = [line for line in writes if "it's my h" not in line and '"/' in line and '"/dev/null"' not in line]
    assert outside == []
    assert len(writes) > 100
    peers = re.findall(r'connect\(.*htons\((\d+)\).*?"(.*?)"', trace.read_text())
    assert {f"http://{host}:{port}" for port, host in peers} == {operator.url}

    provisioner.ok("reserve", "beta")
    waiting = machine.json("register", "--name", "beta", "--no-wait")
    provisioner.ok("approve", waiting["code"], "--fingerprint", waiting["fingerprint"])
    machine.ok("register", "--name", "beta")
    machine.env["AGENTWATCH_AGENT"] = "manager"
    machine.ok("link", "accept", alpha.json("link", "offer", "beta")["id"])
    id = alpha.send("beta/manager")

    new = operator.publish("--source", checkout)["version"]
    updated = machine.checking("mail", "get", id, "--raw")
    assert updated.out == "hello"
    assert f" -> {new}; running your command" in updated.err
    assert alpha.state(id) == "read"
    packages = [path.name for path in machine.layout.builds.iterdir() if path.name.startswith("packages")]
    assert len(packages) == 1

    flags = ["--json", "--agent", "manager", "--secret-file", tmp_path / "secret", "--listen", "127.0.0.1:0"]
    (tmp_path / "secret").write_text(new_secret())
    listener = machine.start("doorbell", "listen", *flags, "--", "/bin/true")  # With the four packages alone.
    url = json.loads(listener.stdout.readline())["listening"]
    provisioner.ok("doorbell", "set", "beta/manager", "--url", url, "--secret-file", tmp_path / "secret")
    assert provisioner.json("doorbell", "test", "beta/manager")["answer"] == "the webhook answered 200"


def test_run_again_it_repairs_changes_channel_and_keeps_the_data(provisioner, operator, alpha, machine):
    assert machine.installer(operator.script(), "--mailbox").status == 0
    beta = Host(machine.home, "beta", "manager")
    provisioner.ok("reserve", "beta")
    provisioner.admit(beta)
    link(alpha, beta).add_agent("manager")
    id = alpha.send("beta/manager")

    shutil.rmtree(next(machine.layout.builds.glob("packages-*")))
    gone = machine.run("mail", "get", id)
    assert gone.status == 1
    assert "Run the installer again" in gone.err
    again = machine.installer(operator.script("/unstable"), "--mailbox")
    assert again.status == 0
    assert "register" not in again.out
    assert record(machine)["channel"] == "unstable"
    assert "in place of stable" in again.out
    assert set(record(machine)["sequences"]) == {"stable", "unstable"}
    assert machine.checking("mail", "get", id, "--raw").out == "hello"
    assert len(list(machine.layout.builds.iterdir())) == 2

    assert machine.spawn("setup", "--host", "claude", "--host", "codex").status == 0
    assert "$HOME/.local/bin/agentwatch" in (machine.home / ".claude/settings.json").read_text()
    assert machine.installer(UNFILLED, "--uninstall").status == 0
    assert [*(machine.home / ".claude").iterdir(), *(machine.home / ".codex").iterdir()] == []
    assert [list((machine.home / ".local" / folder).iterdir()) for folder in ("bin", "share")] == [[], []]
    assert beta.get(id)[0]["text"] == "hello"


@pytest.mark.usefixtures("quick_trial")
def test_a_pinned_key_is_replaced_only_by_a_handover_or_on_request(operator, machine, tmp_path):
    assert machine.installer(UNFILLED, "--mailbox", f"--provisioner={operator.url.upper()}/").status == 0
    assert record(machine)["release_key"] == operator.first["key"]
    assert record(machine)["provisioner"] == operator.url

    heir = operator.json(
        "release", "keygen", "--key", tmp_path / "heir", "--succeeds", operator.key, *operator.passphrase
    )["key"]
    operator.release("renew", "--handover", key=tmp_path / "heir")
    assert machine.installer(operator.script(), "--mailbox").status == 0
    assert record(machine)["release_key"] == heir

    shutil.rmtree(operator.shelf.folder)
    stranger = operator.json("release", "keygen", "--key", tmp_path / "stranger")["key"]
    operator.publish(key=tmp_path / "stranger")
    refused = machine.installer(operator.script(), "--mailbox")
    assert refused.status == 1
    assert "--release-key" in refused.err
    assert record(machine)["release_key"] == heir
    assert machine.installer(operator.script(), "--mailbox", "--release-key", stranger).status == 0
    assert record(machine)["release_key"] == stranger


def test_nothing_that_fails_a_check_is_run_or_installed(operator, machine):
    script, folder = operator.script(), operator.shelf.folder
    (tarball,), (requirements,) = folder.glob("*.tar.gz"), folder.glob("*.txt")
    for path, spoiled, reason in (
        (folder / "latest.json.sig", (folder / "unstable.json.sig").read_bytes(), "signature"),
        (folder / "latest.json", b"<html>", "no manifest"),
        (tarball, tarball.read_bytes()[::-1], "wrong hash"),
        (requirements, requirements.read_bytes() + b"\nevil", "wrong hash"),
        (next(folder.glob("wheels/httpx-*")), b"evil", "wrong hash"),
    ):
        whole = path.read_bytes()
        path.write_bytes(spoiled)
        result = machine.installer(script, "--mailbox")
        assert result.status == 1, result
        assert result.err.count("\n") == 1, result
        assert reason in result.err, result
        assert [path for path in machine.home.rglob("*") if not path.is_dir()] == []
        path.write_bytes(whole)
    for ending in ("", ".sig"):
        shutil.copy(folder / f"unstable.json{ending}", folder / f"latest.json{ending}")
    assert "another product or channel" in machine.installer(script, "--mailbox").err


@pytest.mark.usefixtures("quick_trial")
def test_an_older_release_is_refused_and_an_expired_one_is_not(operator, machine):
    operator.clock = lambda: system_clock() - 1000
    operator.publish("--expires-in", "0s")
    assert machine.installer(operator.script(), "--mailbox").status == 0
    assert "expired" in machine.error("update")["message"]
    path = machine.home / ".config/agentwatch/install.json"
    path.write_text(
        json.dumps(record(machine) | {"channel": "unstable", "sequences": {"stable": system_clock() + DAY}})
    )
    assert "older than" in machine.installer(operator.script(), "--mailbox").err
    path.write_text("[]")
    assert machine.installer(operator.script(), "--mailbox").status == 65
    assert path.read_text() == "[]"


@pytest.mark.parametrize("tool", ["uv", "pip"])
def test_without_served_wheels_the_packages_come_from_the_index(operator, machine, tool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Nothing in the current folder may run.
    (tmp_path / "pip.py").write_text("raise SystemExit('planted')")
    shutil.rmtree(operator.shelf.wheels)
    operator.publish("--no-wheels")
    machine.layout.program.parent.mkdir(parents=True)
    uv = Path(sys.executable).with_name("uv") if tool == "uv" else need("false")
    (machine.layout.program.parent / "uv").symlink_to(uv)
    index = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(WHEELS), "UV_OFFLINE": "1", "UV_FIND_LINKS": str(WHEELS)}
    assert machine.installer(operator.script(), "--mailbox", **index).status == 0
    (by,) = machine.layout.builds.glob("packages-*/lib/httpx-*/INSTALLER")
    assert by.read_text().strip() == tool


def test_a_download_cut_anywhere_runs_nothing(machine):
    machine.layout.builds.mkdir(parents=True)
    line_ends = [place for place, byte in enumerate(UNFILLED) if byte == 10][:-1]
    for length in (*line_ends, *range(7, len(UNFILLED) - 2, 97)):
        assert machine.installer(UNFILLED[:length], "--uninstall").out == ""
    assert machine.layout.builds.exists()
    assert machine.installer(UNFILLED, "--uninstall").status == 0
    assert not machine.layout.builds.exists()


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ([], 2, "--mailbox  "),
        (["--tunnel"], 2, "Unknown argument"),
        (["--mailbox"], 2, "--provisioner URL"),
        (["--mailbox", "--provisioner"], 2, "Usage"),
        (["--mailbox", "--provisioner", "http://example.invalid"], 1, "must start with https://"),
        (["--mailbox", "--provisioner", "http://127.0.0.1", "--release-key", "my.key"], 1, "64 hex digits"),
    ],
)
def test_usage(machine, words, status, said):
    result = machine.installer(UNFILLED, *words)
    assert result.status == status
    assert said in result.err


def test_it_says_when_there_is_no_python_and_spares_another_agentwatch(machine, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/grep").symlink_to(need("grep"))
    words = ("--mailbox", "--provisioner", "http://127.0.0.1")
    assert "needs Python 3.10" in machine.installer(UNFILLED, *words, PATH=str(tmp_path / "bin")).err
    machine.layout.program.parent.mkdir(parents=True)
    machine.layout.program.write_text("from pip")
    assert "did not come from this installer" in machine.installer(UNFILLED, "--uninstall").err
    assert machine.layout.program.read_text() == "from pip"


def test_a_gateway_install_has_its_packages_and_a_service(provisioner, operator, tmp_path):
    """systemctl is a stand-in that takes notes."""
    calls, tools = tmp_path / "calls", tmp_path / "100% tools"
    tools.mkdir()
    (tools / "systemctl").write_text(f'#!/bin/sh\necho "$@" >> {calls}\necho "HOME=$HOME"\n')
    (tools / "systemctl").chmod(0o700)
    path = f"{tools}:{Path(sys.executable).resolve().parent}:/usr/bin:/bin"
    with closing(Installed(tmp_path / "home", PATH=path)) as machine:
        result = machine.installer(operator.script(), "--gateway", PATH=path)
        assert result.status == 0
        assert result.out.splitlines()[-1][-29:] == "register --name NAME --tunnel"
        unit = machine.home / ".config/systemd/user/agentwatch-gateway.service"
        assert f'Environment="PATH={path.replace("%", "%%")}"' in unit.read_text()
        assert calls.read_text().splitlines()[-1] == f"--user enable {unit.name}"

        invite = json.dumps(provisioner.json("invite", "taylor", "--tunnel")).encode()
        assert "gateway is started" in machine.ok("register", "--tunnel", "--invite-file", "-", stdin=invite)
        assert calls.read_text().splitlines()[-1] == f"--user restart {unit.name}"
        gateway = machine.start("gateway", "serve", "--json", "--listen", "127.0.0.1:0")
        url = json.loads(gateway.stdout.readline())["listening"]
        assert "has no user yet" in httpx.get(f"{url}/login", trust_env=False).text

        assert "Use --gateway" in machine.installer(UNFILLED, "--mailbox").err
        machine.installer(UNFILLED, "--uninstall", PATH=path)
        assert calls.read_text().splitlines()[-1] == f"--user disable --now {unit.name}"
        assert not unit.exists()
