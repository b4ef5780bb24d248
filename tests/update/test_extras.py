"""The MCP SDK on an installed machine."""

import json
import re
import sys
from contextlib import closing
from unittest import mock

import pytest

from agentwatch.errors import MissingExtra, Unreachable, UpdateFailed
from agentwatch.update import extras, requirements
from agentwatch.update.layout import BOOTSTRAP, MCP_PACKAGES, MCP_REQUIREMENTS
from tests.support.releases import Installed, Operator, wheel
from tests.support.shell import REPOSITORY, finish

pytest.importorskip("mcp")

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "host", "version": "1"}}


def bring(machine, **options):
    """As a command of the current build would."""
    with mock.patch.object(sys, "argv", [str(machine.layout.current.resolve() / BOOTSTRAP)]):
        return extras.bring_mcp(**options)


def ask(process, method, params):
    process.stdin.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n")
    process.stdin.flush()
    return json.loads(process.stdout.readline())["result"]


def publish(server, version, sdk):
    """A small build, whose SDK is one small wheel."""
    locked = server.members(version, [("sdk", sdk)])["requirements.txt"]
    server.publish(version, server.members(version) | {MCP_REQUIREMENTS: locked})


def sdk_of(build):
    return (build / MCP_PACKAGES / "lib/sdk.py").read_text().split()[-1]


def test_the_real_one_comes_from_the_provisioner_only_when_asked_for(provisioner, tmp_path):
    with closing(Installed(tmp_path / "it's my hôme")) as machine:
        assert machine.installer(Operator(provisioner).script(), "--mailbox").status == 0
        error = machine.error("mcp")
        assert error["code"] == "missing_extra"
        assert error["hint"].endswith("setup --mcp")
        assert [bring(machine, dry_run=True), bring(machine), bring(machine)] == [True, True, False]

        served = machine.start("mcp")
        assert ask(served, "initialize", HELLO)["serverInfo"]["name"] == "agentwatch"
        called = ask(served, "tools/call", {"name": "agent_register", "arguments": {"name": "sol"}})
        assert json.loads(called["content"][0]["text"])["error"]["code"] == "not_registered"
        assert finish(served) == (0, "", "")


def test_rollbacks_and_updates_keep_it_and_a_running_server_keeps_its_own(server, machine):
    for version in ("2.0", "3.0"):
        publish(server, version, sdk=1)
        machine.ok("update")
    assert server.fetched(".whl") == []
    assert bring(machine) is True

    machine.ok("update", "--rollback")
    served, its_build = machine.start("mcp"), machine.layout.current.resolve()
    assert ask(served, "initialize", HELLO)["serverInfo"]["version"] == "2.0"
    assert sdk_of(its_build) == "1"
    assert len(server.fetched(".whl")) == 1

    for version in ("4.0", "5.0"):
        publish(server, version, sdk=2)
        machine.ok("update")
    assert (sdk_of(machine.layout.current), sdk_of(its_build)) == ("2", "1")
    assert len(server.fetched(".whl")) == 2
    assert finish(served).status == 0
    machine.ok("update")
    assert len(list(machine.layout.builds.glob(f"{MCP_PACKAGES}-*"))) == 1


def test_a_wheel_that_is_changed_or_not_served_installs_nothing(server, machine):
    publish(server, "2.0", sdk=1)
    machine.ok("update")
    name, data = wheel("sdk", 1)
    (server.shelf.wheels / name).write_bytes(data[::-1])
    with pytest.raises(UpdateFailed, match="signed SHA-256"):
        bring(machine)
    (server.shelf.wheels / name).unlink()
    with pytest.raises(Unreachable) as raised:
        bring(machine)
    assert "upgrade agentwatch" in raised.value.hint
    assert not machine.layout.mcp_mark.exists()
    assert bring(machine, dry_run=True) is True


def test_a_copy_from_pip_is_told_what_it_lacks(monkeypatch):
    assert extras.bring_mcp() is False
    monkeypatch.setitem(sys.modules, "mcp_types", None)
    with pytest.raises(MissingExtra) as raised:
        extras.bring_mcp()
    assert "pip install '.[mcp]'" in raised.value.hint
    with mock.patch.object(sys, "version_info", (3, 10)), pytest.raises(MissingExtra, match=r"Python 3\.11"):
        extras.bring_mcp()


def test_it_is_locked_at_the_tested_versions_for_each_python_that_can_run_it():
    locked = (REPOSITORY / "releases/requirements-mcp.txt").read_text()
    platforms = {f"cpython-3{minor}-{cpu}" for minor in range(11, 16) for cpu in ("x86_64", "aarch64")}
    assert set(requirements.wheels(locked)) == platforms
    tested = (REPOSITORY / "constraints.txt").read_text().split()
    assert set(re.findall(r"(?m)^[\w-]+==\S+", locked)) <= set(tested), "Run: make lock"
