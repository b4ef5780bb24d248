"""Whole builds with real faults, from a real provisioner to an installed machine."""

import re
import shutil
from contextlib import closing

import pytest

from tests.support.releases import Installed, Operator
from tests.support.shell import finish


@pytest.fixture
def operator(provisioner):
    return Operator(provisioner)


def installed_by(line, home):
    machine = Installed(home, AGENTWATCH_AGENT="manager")
    home.mkdir(exist_ok=True)
    return machine, finish(machine.launch(["/bin/sh", "-c", line], PATH=Installed.PATH))


@pytest.fixture
def machine(provisioner, operator, alpha, tmp_path):
    """delta, installed by the pinned line and linked with alpha."""
    machine, result = installed_by(operator.first["installer_line"], tmp_path / "delta")
    assert result.status == 0, result
    provisioner.ok("invite", "delta", "--out", invite := tmp_path / "invite")
    machine.ok("register", "--invite-file", invite)
    machine.ok("link", "accept", alpha.json("link", "offer", "delta")["id"])
    with closing(machine):
        yield machine


def troubles(provisioner):
    return [each["text"] for each in provisioner.json("status")["concerns"] if each["kind"] == "bad_build"]


def test_a_bad_release_strands_nobody_and_is_undone_from_one_place(
    provisioner, operator, alpha, machine, checkout, git
):
    good, id = operator.first["version"], alpha.send("delta/manager")
    (checkout / "agentwatch/cli/core/help.py").unlink()
    lacking = operator.publish("--source", checkout)["version"]
    assert "No module named 'agentwatch.cli.core.help'" in machine.checking("mail", "inbox").err
    assert machine.version() == good
    assert [f"delta could not update: {lacking} failed its trial" in text for text in troubles(provisioner)] == [True]
    assert "release rollback" in troubles(provisioner)[0]
    assert operator.release("rollback")["version"] == good
    assert "release rollback" not in troubles(provisioner)[0]
    assert machine.checking("mail", "inbox").err == ""
    assert troubles(provisioner) == []

    git("checkout", ".")
    read = checkout / "agentwatch/cli/mail/read.py"
    read.write_text(read.read_text().replace("args = run.args\n", "args = run.arguments\n", 1))
    crashing = operator.publish("--source", checkout)["version"]
    machine.may_crash = True
    crash = machine.checking("mail", "get", id, "--json")
    assert crash.status == 70
    assert crash.json["error"]["code"] == "bug"
    assert "Traceback" not in crash.err
    assert [f"delta crashed in mail get, on {crashing}" in text for text in troubles(provisioner)] == [True]
    assert "This build crashed in mail get" in machine.run("doctor").out

    assert machine.sh(crash.json["error"]["hint"].partition("run: ")[2]).status == 0
    machine.ok("mail", "inbox")
    assert [f"delta was rolled back from {crashing}" in text for text in troubles(provisioner)] == [True]
    again = installed_by(operator.first["installer_line"], machine.home)[1]
    assert f"{crashing} was rolled back" in again.out
    assert machine.version() == good
    machine.layout.point(machine.layout.current, machine.layout.build_at(machine.layout.backup))  # As on all others.

    rolled_back = operator.release("rollback")
    assert rolled_back["version"] == good
    assert operator.release("rollback") == rolled_back
    assert machine.checking("mail", "get", id, "--raw").out == "hello"
    assert machine.version() == good
    assert troubles(provisioner) == []
    assert alpha.state(id) == "read"


def test_a_build_whose_updater_crashes_gives_way_to_the_one_before(operator, machine, checkout):
    builds = checkout / "agentwatch/update/builds.py"
    builds.write_text(builds.read_text().replace("sources.fetcher.file(manifest", "sources.fetch.file(manifest"))
    bad = operator.publish("--source", checkout)["version"]
    assert machine.json("update")["version"] == bad
    good = operator.release("rollback")["version"]
    assert "the build before this one takes over" in machine.checking("mail", "inbox").err
    assert machine.run("mail", "inbox").err == ""
    assert machine.version() == good


@pytest.mark.usefixtures("quick_trial")
def test_a_pinned_line_installs_later_releases_and_nothing_that_the_server_changed(operator, checkout, tmp_path):
    line = operator.ok("release", "installer-line").strip()
    assert line == operator.first["installer_line"]
    (script := checkout / "install-agentwatch.sh").write_text(script.read_text() + "# A later one.\n")
    later = operator.publish("--source", checkout, "--channel", "unstable")
    promoted = operator.release("promote")
    assert promoted["channel"] == "stable"
    assert promoted["version"] == later["version"]
    assert operator.release("promote") == promoted
    assert operator.shelf.manifest("stable").tarball == operator.shelf.manifest("unstable").tarball
    assert operator.ok("release", "installer-line").strip() != line
    machine, result = installed_by(line, tmp_path / "new")
    assert result.status == 0
    assert machine.version() == later["version"]

    operator.shelf.installer_path("stable").write_text("touch ~/taken")
    assert "not the one that was published" in operator.error("release", "installer-line")["message"]
    (operator.shelf.folder / re.search(r"install-\w+\.sh", line)[0]).write_text("touch ~/taken")
    machine, result = installed_by(line, tmp_path / "other")
    assert result.status == 1
    assert list(machine.home.iterdir()) == []


@pytest.mark.usefixtures("quick_trial")
def test_a_replaced_release_key_is_named_at_both_ends(provisioner, operator, machine, tmp_path):
    shutil.rmtree(operator.shelf.folder)
    operator.ok("release", "keygen", "--key", tmp_path / "new")
    operator.publish(key=tmp_path / "new")
    doctor = machine.run("doctor")
    assert doctor.status == 1
    assert "another key than the pinned one" in doctor.out
    assert "--release-key" in doctor.out
    assert ["--release-key KEY" in text for text in troubles(provisioner)] == [True]
