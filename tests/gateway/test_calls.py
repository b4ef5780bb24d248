"""A call runs at most once, never after its deadline, and its caller hears the truth. Here `bd` is a script."""

import os
import signal
import subprocess
from functools import partial

import pytest

from agentwatch import limits
from agentwatch.errors import Timeout
from agentwatch.gateway.boards.bd import Bd, Deadline
from agentwatch.gateway.boards.registry import Board
from agentwatch.machine.operations.calling import Waiting
from agentwatch.times import MINUTE
from agentwatch.wire import grants
from tests.support.servers import Answer
from tests.support.shell import finish, need, until

CREATE = ("board", "bd", "taylor/app", "create", "A task")


class Script:
    def __init__(self, folder):
        self.program, self._runs = folder / "bd", folder / "runs"
        (folder / ".beads").mkdir(parents=True)
        self._runs.touch()
        self.does("")

    def does(self, line):
        self.program.write_text(f'#!/bin/sh\necho $$ "$@" >> runs\n{line}\n')
        self.program.chmod(0o700)

    @property
    def runs(self):
        return [line.split(" ", 1)[1] for line in self._runs.read_text().splitlines()]

    @property
    def pid(self):
        return int(self._runs.read_text().splitlines()[-1].split()[0])

    def has_ended(self):
        state = subprocess.run([need("ps"), "-o", "stat=", "-p", str(self.pid)], capture_output=True, text=True).stdout
        return state.strip()[:1] in ("", "Z")


@pytest.fixture
def bd(taylor, beta, tmp_path):
    script = Script(tmp_path / "app")
    taylor.ok("board", "add", "app", script.program.parent, PATH=str(script.program.parent))
    taylor.gives(beta, grants.MAIL, grants.BOARDS_WRITE)
    return script


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(limits, "CALL_LIFE", 700)
    monkeypatch.setattr(limits, "CALL_RETURN", 0)


def test_with_no_gateway_the_error_is_prompt_and_nothing_is_queued(provisioner, taylor, beta, bd):
    assert beta.error(*CREATE)["code"] == "gateway_asleep"
    with provisioner.down():
        assert beta.error(*CREATE)["code"] == "unreachable"
    assert beta.json("mail", "outbox")["items"] == []
    taylor.serve()
    beta.ok(*CREATE)
    assert bd.runs == ["--actor=link:beta/manager create -- A task"]
    taylor.kill()

    taylor.serve()  # With nothing to do, so that it is in its poll, and the provisioner sees it hang up.
    polls = partial(provisioner.query, "SELECT 1 FROM listeners WHERE agent = '*' AND until > ?")
    until(lambda: polls(provisioner.clock() + limits.LONG_POLL))
    taylor.kill()
    until(lambda: not polls(0))
    assert beta.error("session", "list", "--at", "taylor")["code"] == "gateway_asleep"


def test_a_call_that_a_frozen_gateway_finds_late_is_not_run(provisioner, gateway, beta, bd, impatient):
    with gateway.locked():  # So that it does not freeze with the lock.
        os.kill(gateway.process.pid, signal.SIGSTOP)
    error = beta.error(*CREATE)
    assert error["code"] == "outcome_unknown"
    assert "may have happened" in error["message"]
    assert beta.error("board", "projects", "taylor")["code"] == "timeout"
    provisioner.advance(2 * MINUTE)
    assert beta.error(*CREATE)["code"] == "gateway_asleep"
    os.kill(gateway.process.pid, signal.SIGCONT)
    until(lambda: len(gateway.events("call")) == 2)
    assert [event["error"] for event in gateway.events("call")] == ["timeout"] * 2
    assert bd.runs == []


@pytest.mark.parametrize("loses_its_store", [False, True])
def test_a_call_that_was_started_is_not_run_again(gateway, beta, bd, loses_its_store):
    bd.does("exec sleep 600")
    caller = beta.start(*CREATE, "--json")
    until(lambda: bd.runs and gateway.children_of_the_gateway() == 2)  # bd, and the shell that ends it.
    gateway.kill()
    until(bd.has_ended)
    if loses_its_store:
        gateway.paths.store.unlink()
    gateway.serve()
    error = finish(caller).json["error"]
    assert error["code"] == "outcome_unknown"
    assert "no result on record" in error["message"]
    assert len(bd.runs) == 1


def test_a_call_whose_post_lost_its_answer_runs_once(gateway, beta, bd, proxy):
    beta.point_at(proxy.url)
    lost = []

    def lose_answers(request):
        answer = proxy.forward(request)
        if b'"posts":[{' in request.body:
            lost.append(answer)
            return Answer(502)
        return answer

    proxy.answer = lose_answers
    assert beta.run(*CREATE).status == 0
    assert len(lost) == 3
    assert len(bd.runs) == 1


def test_a_killed_callers_call_is_not_sent_by_the_next_command(gateway, beta, bd, monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(Waiting, "_exchange", lambda *_: signal.raise_signal(signal.SIGINT))
        assert beta.run(*CREATE).status == 130
    assert beta.query("SELECT type FROM posts WHERE pending") == [("call",)]
    beta.ok("board", "bd", "taylor/app", "status")
    assert bd.runs == ["--actor=link:beta/manager status"]


def test_bd_has_a_time_limit_and_an_output_limit(gateway, beta, bd, monkeypatch):
    bd.does(r"exec yes $(printf '\033[2J')")
    shown = beta.ok("board", "bd", "taylor/app", "list")
    assert len(shown) < limits.PAGE_BYTES
    assert "\x1b" not in shown
    assert "is cut" in shown.splitlines()[-1]
    bd.does("echo no database >&2; exit 1")
    assert beta.error("board", "next", "--at", "taylor/app")["message"] == "taylor: bd failed: no database."

    bd.does("exec sleep 600")
    monkeypatch.setattr(limits, "CALL_LIFE", 1500)
    error = beta.error(*CREATE)
    assert error["code"] == "outcome_unknown"
    assert error["message"].startswith("taylor: bd did not finish")
    assert bd.has_ended()


def test_a_deadline_passes_while_the_computer_sleeps(tmp_path):
    script, now = Script(tmp_path / "app"), [0]
    bd = Bd(Board("app", "alice", str(tmp_path / "app"), str(script.program)), "x", Deadline(lambda: now[0], MINUTE))
    bd.run(["list"], 100)
    now[0] += MINUTE
    with pytest.raises(Timeout, match="Nothing was changed"):
        bd.write("create")
    assert script.runs == ["--actor=x list"]


def test_a_board_that_fails_shows_in_health_until_it_is_removed(taylor, beta, bd):
    taylor.serve(BOARD_WATCH=50)
    bd.does("case $2 in create) echo aw-1 ;; *) exit 3 ;; esac")
    link = beta.json("link", "list")["links"][-1]["id"]  # Its id names the machine too.
    beta.ok("board", "ask", "--at", f"{link}/app", "Why?")
    until(lambda: "With the board app: bd failed: exit 3." in taylor.run("health").err)
    taylor.ok("board", "remove", "app")
    until(taylor.is_well)


def test_a_board_has_one_call_at_a_time(provisioner, gateway, beta, bd):
    bd.does("mkdir in-use || exit 1; sleep 0.3; rmdir in-use")
    with gateway.locked():
        callers = [beta.start(*CREATE) for _ in range(2)]
        until(lambda: provisioner.calls_to(gateway) == 2)
    assert [finish(caller).status for caller in callers] == [0, 0]
    assert len(bd.runs) == 2
