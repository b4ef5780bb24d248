import json
import random
import re
import shutil
import signal
import sys
import threading
from pathlib import Path

import pytest

from agentwatch.machine.state import lock
from agentwatch.machine.state.home import Home
from agentwatch.release import publish
from agentwatch.times import DAY, HOUR, MINUTE, system_clock
from agentwatch.update.layout import BOOTSTRAP, PACKAGES
from tests.support import strace
from tests.support.forks import Fork
from tests.support.releases import KEY
from tests.support.servers import Answer
from tests.support.shell import PATIENCE, Shell, finish, need, until
from tests.support.world import Host, link

UPDATED = "agentwatch: updated 1.0 -> 2.0; running your command on the new version.\n"


def age(path, milliseconds):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"at": system_clock() - milliseconds}))


def builds(machine):
    return sorted(path.name.partition("-")[0] for path in machine.layout.builds.iterdir())


def backup(machine):
    return json.loads((machine.layout.backup / "manifest.json").read_text())["version"]


def with_code(server, version, code, *packages):
    """A build that runs the code as it starts."""
    members = server.members(version, *packages)
    return members | {"lib/agentwatch/__init__.py": members["lib/agentwatch/__init__.py"] + code.encode()}


def register(provisioner, machine):
    """Make the installed machine beta."""
    host = Host(machine.home, "beta", "manager")
    provisioner.ok("reserve", "beta")
    provisioner.admit(host)
    host.ok("agent", "register", "--name", "manager")
    machine.env = host.env
    return host


def test_a_command_updates_and_runs_on_the_new_version(server, machine):
    plain = machine.run("mail", "rules", "--json")
    server.publish("2.0")
    assert machine.checking() == (0, plain.out, UPDATED)
    assert machine.version() == "2.0"
    assert backup(machine) == "1.0"
    assert not machine.layout.new.exists()
    server.publish("3.0")
    assert machine.json("update") == {"state": "updated", "version": "3.0", "previous": "2.0"}
    assert backup(machine) == "2.0"
    assert builds(machine) == ["2.0", "3.0", "packages"]
    assert machine.checking().err == ""
    assert machine.ok("update") == "3.0 is current.\n"


def test_it_checks_every_5_minutes_and_a_future_or_damaged_time_blocks_nothing(server, machine):
    def checks():
        server.requests.clear()
        assert machine.run("mail", "rules").err == ""
        return len(server.fetched("latest.json"))

    for ago, expected in ((4 * MINUTE, 0), (5 * MINUTE, 1), (-DAY, 1)):
        age(machine.layout.last_check, ago)
        assert checks() == expected
        assert checks() == 0
    machine.layout.last_check.write_text("[")
    assert checks() == 1
    assert checks() == 0


def test_what_makes_no_check(server, machine):
    server.publish("2.0")
    assert machine.checking(AGENTWATCH_NO_UPDATE="1").err == ""
    assert [machine.checking(flag).status for flag in ("--version", "--help")] == [0, 0]
    with lock.held(machine.layout.lock, "another check", time_limit=0):
        assert machine.checking().err == ""
    from_pip = Shell(machine.home)
    assert from_pip.run("mail", "rules").err == ""
    assert from_pip.error("update")["code"] == "not_installed"
    assert server.requests == []
    assert machine.json("update", AGENTWATCH_NO_UPDATE="1")["state"] == "updated"


def test_a_text_on_stdin_survives_and_is_sent_once(provisioner, alpha, server, machine):
    link(alpha, register(provisioner, machine))
    server.publish("2.0")
    result = machine.checking("mail", "send", "alpha/sol", "--text-file", "-", "--json", stdin=b"piped\n")
    assert result.err == UPDATED
    assert [(m["id"], m["text"]) for m in alpha.get()] == [(result.json["id"], "piped\n")]
    assert provisioner.json("machines")["machines"][1]["version"] == "2.0"
    reply = machine.ok("mail", "get", alpha.send("beta/manager")).splitlines()[2]
    assert ".local/bin/agentwatch" in reply
    assert machine.sh(reply.removeprefix("reply: ")).status == 0


def test_a_running_wait_keeps_its_files_through_two_updates(provisioner, alpha, server, machine):
    link(alpha, register(provisioner, machine))
    waiting = machine.start("wait", "mail")
    until(lambda: provisioner.query("SELECT * FROM listeners"))
    for number in (2, 3):
        server.publish(f"{number}.0", server.members(f"{number}.0", [("first", number)]))
        machine.ok("update")
    assert builds(machine) == ["1.0", "2.0", "3.0", *["packages"] * 3]
    id = alpha.send("beta/manager")
    assert finish(waiting).out.startswith(id)
    machine.ok("update")
    assert builds(machine) == ["2.0", "3.0", "packages", "packages"]


def test_only_dependencies_that_changed_are_downloaded(server, machine):
    server.publish("2.0")
    machine.ok("update")
    assert server.fetched(".whl") == []
    server.publish("3.0", server.members("3.0", [("first", 1), ("second", 2)]))
    machine.ok("update")
    assert server.fetched(".whl") == ["second-2-py3-none-any.whl"]
    assert (machine.layout.current / PACKAGES / "lib/second.py").read_text() == "VERSION = 2"


@pytest.mark.parametrize("uv", ["real", "broken", None])
@pytest.mark.parametrize("with_wheels", [True, False])
def test_wheels_are_unzipped_and_the_index_is_read_by_uv_or_else_pip(server, machine, tmp_path, uv, with_wheels):
    (tmp_path / "bin").mkdir()
    if uv:
        real = Path(sys.executable).with_name("uv") if uv == "real" else "/bin/false"
        (tmp_path / "bin/uv").symlink_to(real)
    index = {"PATH": str(tmp_path / "bin"), "PIP_NO_INDEX": "1", "UV_OFFLINE": "1"}
    if not with_wheels:
        links = shutil.copytree(server.shelf.wheels, tmp_path / "index")
        index |= {"PIP_FIND_LINKS": str(links), "UV_FIND_LINKS": str(links)}
    server.publish("2.0", server.members("2.0", [("first", 1)]), with_wheels=with_wheels)
    machine.ok("update", **index)
    by = machine.layout.current / PACKAGES / "lib/first-1.dist-info/INSTALLER"
    expected = None if with_wheels else "uv" if uv == "real" else "pip"
    assert (by.read_text().strip() if by.exists() else None) == expected


def test_the_index_is_held_to_the_signed_hashes(server, machine):
    server.publish("2.0", server.members("2.0", [("first", 2)]), with_wheels=False)
    with (server.shelf.wheels / "first-2-py3-none-any.whl").open("ab") as wheel:
        wheel.write(b"\0")
    error = machine.error("update", PATH="", PIP_NO_INDEX="1", PIP_FIND_LINKS=str(server.shelf.wheels))
    assert "packages cannot be installed" in error["message"]
    assert machine.version() == "1.0"


def test_a_failed_build_is_tried_again_after_6_hours_or_when_there_is_a_newer(server, machine):
    server.publish("2.0", with_code(server, "2.0", "raise SystemExit('broken')"))
    assert "failed" in machine.checking().err
    age(machine.layout.last_attempt, 5 * HOUR)
    assert machine.checking().err == ""
    assert machine.error("update")["code"] == "update_failed"
    age(machine.layout.last_attempt, 6 * HOUR)
    assert "failed" in machine.checking().err
    server.publish("2.0")
    assert machine.checking().err == UPDATED


def test_a_build_that_starts_as_new_but_not_from_its_lasting_place_is_never_switched_in(server, machine):
    server.publish("2.0", with_code(server, "2.0", "if '.new' not in __file__: raise SystemExit('no')"))
    link = machine.layout.current.lstat().st_ctime_ns
    assert machine.checking().err == "agentwatch: update to 2.0 failed (the build does not start: no); running 1.0.\n"
    assert machine.version() == "1.0"
    assert builds(machine) == ["1.0", "packages"]
    assert machine.layout.current.lstat().st_ctime_ns == link


def test_a_broken_updater_stops_no_command(machine):
    (machine.layout.current / PACKAGES / "lib/cryptography.py").write_text("raise ImportError('damaged')")
    result = machine.checking()
    assert result.status == 0
    assert result.err.count("\n") == 1
    assert "run the installer again" in result.err
    assert machine.run("mail", "rules").err == ""
    assert machine.error("update", status=65)["hint"] == "Run the installer again."


def test_a_damaged_install_record_is_named_and_left_alone(machine):
    path = Home(machine.home).install
    path.write_text("{")
    assert str(path) in machine.error("update", status=65)["message"]
    assert path.read_text() == "{"


def test_a_provisioner_that_turns_the_clock_back_does_not_keep_a_manifest_alive(server, machine):
    server.publish("2.0")
    server.sign(expires_at=system_clock() - DAY)
    Home(machine.home).clock.write_text(json.dumps({"offset_ms": -2 * DAY}))
    assert "expired" in machine.checking().err


@pytest.mark.parametrize("keeps_backup", [True, False])
def test_a_build_that_cannot_be_run_at_the_last_moment(server, machine, keeps_backup):
    sabotage = f"""
import os
if '.new' not in __file__:
    os.chmod(__file__.partition('/lib/agentwatch/')[0] + '/agentwatch', 0o600)
    {keeps_backup} or os.unlink({str(machine.layout.current)!r})
"""
    server.publish("2.0", with_code(server, "2.0", sabotage))
    result = machine.checking()
    if keeps_backup:
        assert result.status == 0
        assert result.err.endswith("; running 1.0.\n")
        assert machine.version() == "1.0"
    else:
        assert result == (75, "", UPDATED + "agentwatch: updated to 2.0; run the command again.\n")


def test_a_rollback_stays_until_there_is_a_newer_build(server, machine):
    assert machine.error("update", "--rollback")["code"] == "update_failed"
    server.publish("2.0")
    machine.ok("update")
    assert machine.json("update", "--rollback") == {"state": "rolled_back", "version": "1.0", "previous": "2.0"}
    shutil.rmtree(machine.home / ".cache")
    publish.renew(server.shelf, publish.Signer(KEY, system_clock(), DAY))
    assert machine.checking().err == ""
    assert machine.json("update")["state"] == "rolled_back"
    assert machine.version() == "1.0"
    assert machine.error("update", "--rollback")["code"] == "update_failed"
    server.publish("3.0")
    assert "updated 1.0 -> 3.0" in machine.checking().err
    server.publish("2.0")
    assert "updated 3.0 -> 2.0" in machine.checking().err


def test_a_machine_follows_a_chain_of_keys_and_then_refuses_the_old_ones(server, machine):
    second = KEY.successor(b"2" * 32)
    server.publish("2.0", key=second.successor(b"3" * 32))
    assert machine.checking().err == UPDATED
    for old in (KEY, second):
        shutil.rmtree(server.shelf.folder)
        server.publish("3.0", key=old)
        assert "another key" in machine.checking().err


def test_a_server_that_sends_a_byte_a_second_is_given_up_after_a_few(server, machine):
    done, sent = threading.Event(), []

    def drip():
        while not done.wait(1):
            sent.append(b" ")
            yield sent[-1]

    server.answer = lambda request: Answer(200, drip())
    result = machine.checking()
    done.set()
    assert result.status == 0
    assert result.err.count("\n") == 1
    assert "took too long); running 1.0." in result.err
    assert len(sent) < 15


def test_a_large_download_on_a_slow_line_finishes_over_several_commands(server, machine):
    release = server.publish("2.0", server.members("2.0") | {"ballast": random.Random(1).randbytes(100_000)})
    done = threading.Event()

    def stall(body):
        yield body[:60_000]
        done.wait(PATIENCE)

    def slowly(request):
        answer = server.serve(request)
        return answer._replace(body=stall(answer.body)) if len(answer.body) > 60_000 else answer

    server.answer = slowly
    first = machine.checking()
    assert first.status == 0
    assert f"stopped at {100 * 60_000 // release.tarball.length}%, and will go on" in first.err
    assert machine.run("mail", "rules").err == UPDATED
    done.set()
    ranges = [request.headers.get("range") for request in server.requests if request.path.endswith(".gz")]
    assert ranges == [None, "bytes=60000-"]


# The calls that can change the file system. A kill at any other call leaves what one at the next change does.
CHANGES = "/^(open|creat|mkdir|rmdir|rename|symlink|link|unlink|f?chmod|p?write|ftruncate|utimens)(at2?|64)?$"


def is_a_change(call):
    return not call.result.startswith("-1 E") and not (call.name.startswith("open") and "O_RDONLY" in call.arguments)


def test_a_kill_at_any_change_to_the_file_system_leaves_a_cli_that_starts(server, machine, tmp_path):
    server.publish("2.0")
    machine.ok("update")  # So that there is a backup to replace.
    server.publish("3.0", server.members("3.0", [("first", 2)]))
    before = shutil.copytree(machine.home, tmp_path / "before", symlinks=True)

    def update():
        return Fork(machine, "update", bootstrap=(machine.layout.current / BOOTSTRAP).resolve(), PATH="")

    def from_the_start(*options):
        shutil.rmtree(machine.home)
        shutil.copytree(before, machine.home, symlinks=True)
        with strace.tracing((command := update()).pid, f"--trace={CHANGES}", *options) as calls:
            status = command.finish().status
        return status, calls

    status, calls = from_the_start()
    assert status == 0
    names = [call.name for call in calls]
    places = [place for place, call in enumerate(calls) if is_a_change(call)]
    versions = set()
    for place in places:
        name = names[place]
        status, _ = from_the_start(f"--inject={name}:signal=KILL:when={names[: place + 1].count(name)}")
        assert status == -signal.SIGKILL
        versions.add(machine.version())  # It starts,
        assert update().finish().status == 0  # and finishes the job.
        assert backup(machine) == "2.0", calls[place]
        assert not machine.layout.new.exists(), calls[place]
        assert builds(machine) == ["2.0", "3.0", "packages", "packages"], calls[place]
    assert versions == {"2.0", "3.0"}
    assert len(places) > 40


def test_a_build_is_on_disk_before_the_switch(server, machine, tmp_path):
    server.publish("2.0")
    machine.ok("update", under=[need("strace"), "-y", "-o", tmp_path / "trace", "-e", "trace=/^(fsync|rename)"])
    before, _, after = (tmp_path / "trace").read_text().partition("/.agentwatch.link")
    for name in (*server.members("2.0"), "manifest.json"):
        assert f"agentwatch.new/{name}>)" in before
    assert re.search(r"fsync.*/2\.0-\w+/[^/]*agentwatch[^/]*>\)", before)  # The launcher.
    assert "/.local/share>)" in after


def test_doctor_checks_the_install(server, machine):
    def finding():
        return next(each for each in machine.run("doctor", "--json").json["checks"] if each["check"] == "install")

    assert finding()["detail"] == "Version 1.0, on the stable channel."
    server.publish("2.0", server.members("2.0", trial="raise SystemExit('broken')"))
    assert machine.run("update").status == 1
    assert finding()["state"] == "warning"
    assert "The update to 2.0 failed" in finding()["detail"]
    server.publish("3.0")
    machine.ok("update")
    assert finding()["state"] == "ok"
    machine.program = str(machine.layout.program.resolve())
    machine.layout.program.unlink()
    assert finding()["state"] == "problem"
    assert "install-agentwatch.sh" in finding()["fix"]
