"""The package as pip installs it, far from the checkout."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from agentwatch.release import source
from agentwatch.release.shelf import Shelf
from tests.support.shell import Shell


def pip(*words):
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]  # The tests' own hatchling builds it.
    subprocess.run(
        [sys.executable, "-m", "pip", *words, *options], check=True, env=os.environ | {"PIP_NO_CACHE_DIR": "1"}
    )


def test_it_runs_the_main_loop_and_publishes_itself(checkout, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pip("wheel", checkout, "--wheel-dir", tmp_path)
    pip("install", *tmp_path.glob("agentwatch-0.1.0+*.whl"), "--target", tmp_path / "site")
    pip("install", f"git+{checkout.as_uri()}", "--target", tmp_path / "from git", "--no-compile")
    from_git, from_wheel = (source.build(tmp_path / name) for name in ("from git", "site"))
    assert from_git.tarball == from_wheel.tarball

    def shell(name):
        # With -S, Python skips the file that points at the checkout.
        path = f"{tmp_path / 'site'}:{sysconfig.get_path('purelib')}"
        shell = Shell(tmp_path / name, PYTHONPATH=path, AGENTWATCH_AGENT="agent")
        shell.program = str(tmp_path / "site/bin/agentwatch")
        shell.start = lambda *words, start=shell.start, **options: start(
            *words, under=[sys.executable, "-S"], **options
        )
        shell.run = shell.spawn
        return shell

    operator, alpha, beta = map(shell, ("operator", "alpha", "beta"))
    try:
        url = (
            operator.start("provisioner", "serve", "--listen", "127.0.0.1:0").stdout.readline().split()[4].decode()[:-1]
        )
        for host in (alpha, beta):
            name = host.home.name
            operator.ok("provisioner", "reserve", name)
            waiting = host.json("register", "--name", name, "--provisioner", url, "--no-wait")
            operator.ok("provisioner", "approve", waiting["code"], "--fingerprint", waiting["fingerprint"])
            host.ok("register", "--name", name)
        beta.ok("link", "accept", alpha.json("link", "offer", "beta")["id"])
        id = alpha.json("mail", "send", "beta/agent", "--text", "ping")["id"]
        assert beta.ok("mail", "get", id, "--raw") == "ping"
        beta.ok("mail", "reply", id, "--text", "pong")
        assert [message["text"] for message in alpha.json("mail", "get")["messages"]] == ["pong"]
        published = operator.json("provisioner", "init", "--url", url, "--no-wheels")
        assert operator.ok("--version") == f"agentwatch {published['version']}\n"
        assert operator.json("provisioner", "status")["concerns"] == []  # Both machines run what is published.
    finally:
        operator.close()

    built, (folder,) = source.build(checkout), operator.home.rglob("releases")
    assert published["version"] == built.version
    assert Shelf(Path(folder)).manifest("stable").tarball.matches(built.tarball)
