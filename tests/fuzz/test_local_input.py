"""State files and hook input with one part spoiled."""

import json
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings

from agentwatch.errors import Damaged
from agentwatch.gateway.boards.registry import Boards
from agentwatch.gateway.users import Users
from agentwatch.machine.net.transport import HttpTransport
from agentwatch.machine.state.sessions import Sessions
from agentwatch.times import DAY, system_clock
from tests.support.spoiling import spoiled_line


@pytest.mark.parametrize("name", ["mailbox", "registration", "agents", "links", "clock"])
def test_a_state_file_works_or_is_named_and_left_alone(provisioner, alpha, beta, name):
    beta.clock = lambda: system_clock() + DAY  # So that there is a clock.json.
    beta.connect = lambda url: HttpTransport(provisioner.url)  # Whatever the file names.
    id = alpha.send("beta/manager")
    assert beta.inbox() == [id]
    path, statuses = getattr(beta.paths, name), set()
    whole = {file: file.read_bytes() for file in beta.home.rglob("*") if file.is_file()}

    @settings(max_examples=40)
    @given(spoiled_line(whole[path]))
    def run_with(data):
        for file, content in (whole | {path: data}).items():
            file.write_bytes(content)
        result = beta.run("mail", "reply", id, "--text", "hi")
        statuses.add(result.status)
        if result.status == 65:
            assert str(path) in result.err
            assert path.read_bytes() == data

    run_with()
    assert {0, 65} <= statuses <= {0, 1, 2, 65}


def test_the_files_of_a_tunnel_machine(taylor, tmp_path):
    taylor.session("main")
    (tmp_path / ".beads").mkdir()
    (tmp_path / "bd").touch(0o700)
    taylor.ok("board", "add", "app", tmp_path, PATH=str(tmp_path))
    fuzz_file(taylor.paths.sessions, lambda path: [session.name for session in Sessions(path)])
    fuzz_file(taylor.paths.boards, lambda path: [board.name for board in Boards(path)])
    fuzz_file(taylor.paths.users, lambda path: Users(path).names)


def fuzz_file(path, names_in):
    @given(spoiled_line(path.read_bytes()))
    def read(data):
        path.write_bytes(data)
        with suppress(Damaged):
            assert all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in names_in(path))

    read()


EVENTS = {
    "claude": {"hook_event_name": "Stop", "session_id": "chat-of-manager", "stop_hook_active": False},
    "codex": {"hook_event_name": "PostToolUse", "session_id": "chat-of-manager", "turn_id": "t", "source": "resume"},
    "cursor": {"hook_event_name": "stop", "conversation_id": "chat-of-manager", "loop_count": 0, "status": "completed"},
}


@pytest.mark.parametrize("host", EVENTS)
def test_a_hook_gives_its_notice_or_nothing(alpha, beta, host):
    id, told = alpha.send("beta/manager"), []

    @settings(max_examples=100)
    @given(spoiled_line(json.dumps(EVENTS[host])))
    def hook(data):
        result = beta.run("hook", stdin=data, AGENTWATCH_AGENT="manager")
        assert result.status == 0
        assert not result.err or result.err.startswith("agentwatch: the hook did nothing: Malformed(")
        if result.out:
            told.append(json.dumps(result.json))

    hook()
    assert [id in notice for notice in told] == [True]
