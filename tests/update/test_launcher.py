"""The launcher outlives a patch upgrade of its Python, and a move of its home."""

import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.support.releases import Installed
from tests.support.shell import need

PYTHON = Path(sys.executable).resolve()
MINOR = f"3.{sys.version_info.minor}"


def installed_with(python, server, home):
    python.parent.mkdir(parents=True)
    shutil.copy(PYTHON, python)
    (python.parents[1] / "pyvenv.cfg").write_text(f"home = {PYTHON.parent}")  # Where its library is.
    machine = Installed(home)
    with mock.patch("sys.executable", str(python)):
        machine.install_small(server)
    return machine


def programs_run_by(machine, trace):
    machine.ok("--version", under=[need("strace"), "-f", "-o", trace, "-e", "trace=execve", "-s", "999"])
    return [line.split('"')[1] for line in trace.read_text().splitlines() if "execve(" in line][1:]


def test_after_a_patch_upgrade_it_finds_the_new_python_and_then_starts_it_directly(server, tmp_path):
    old, new = (tmp_path / f"pythons/cpython-{MINOR}.{patch}-linux" for patch in (1, 12))
    machine = installed_with(old / f"bin/python{MINOR}", server, tmp_path / "home")
    assert programs_run_by(machine, tmp_path / "trace") == [f"{old}/bin/python{MINOR}"]
    old.rename(new)
    assert machine.checking().err == ""
    assert programs_run_by(machine, tmp_path / "trace") == [f"{new}/bin/python{MINOR}"]


def test_a_python_of_the_same_version_on_the_path_will_do(server, tmp_path):
    machine = installed_with(tmp_path / "gone/bin/python3", server, tmp_path / "home")
    shutil.rmtree(tmp_path / "gone")
    assert machine.ok("--version", PATH=str(PYTHON.parent)) == "agentwatch 1.0\n"


def test_a_home_at_another_path_runs_updates_and_rolls_back(server, tmp_path):
    installed_with(tmp_path / "home/python/bin/python3", server, tmp_path / "home")
    moved = Installed((tmp_path / "home").rename(tmp_path / "it's moved"))
    assert len(programs_run_by(moved, tmp_path / "trace")) == 1
    server.publish("2.0")
    assert moved.json("update")["state"] == "updated"
    again = Installed(moved.home.rename(tmp_path / "moved again"))
    assert again.json("update", "--rollback")["version"] == again.version() == "1.0"


@pytest.mark.parametrize("folder", [".local", ".local/bin", ".local/share"])
def test_a_folder_of_the_home_may_be_a_link(server, tmp_path, folder):
    machine = Installed(tmp_path / "home")
    (machine.home / folder).parent.mkdir(parents=True)
    (tmp_path / "on/another/disk").mkdir(parents=True)
    (machine.home / folder).symlink_to(tmp_path / "on/another/disk")
    machine.install_small(server)
    server.publish("2.0")
    assert machine.json("update")["state"] == "updated"
    assert machine.version() == "2.0"


def test_a_link_of_the_users_own_leads_to_it(machine, tmp_path):
    (tmp_path / "aw").symlink_to(machine.program)
    machine.program = str(tmp_path / "aw")
    assert machine.ok("--version", HOME=None) == "agentwatch 1.0\n"


def test_a_script_of_the_users_own_in_its_place_stays(machine):
    machine.layout.program.unlink()
    machine.layout.program.write_text(script := '#!/bin/sh\nexec "$HOME/.local/share/agentwatch/agentwatch" "$@"')
    machine.layout.program.chmod(0o700)
    assert machine.json("update")["state"] == "current"
    assert machine.layout.program.read_text() == script
