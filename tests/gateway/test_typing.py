"""The typed notice, in a real tmux."""

import os
import pty
import re
import subprocess
from contextlib import contextmanager

import pytest

from agentwatch.gateway import drafts
from agentwatch.machine.tunnel.tmux import CursorLine
from agentwatch.times import HOUR, MINUTE
from tests.support.shell import until

NOTICE = re.compile(r"agentwatch: mail waits for this session\. The command that reads it: \S.*agentwatch mail get ")


def wake(host, id):
    return host.json("mail", "status", id)["wake"]


def until_wake(host, id, state, words):
    until(lambda: (found := wake(host, id))["state"] == state and words in found["detail"])


@contextmanager
def person_at(laptop, session):
    """Attached to the session. What is written to the yielded descriptor, they type."""
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    person = subprocess.Popen(["tmux", "attach", "-t", session], env=laptop.env | {"TERM": "xterm"}, **streams)
    try:
        until(lambda: laptop.tmux("list-clients"))
        yield keyboard
    finally:
        person.kill()
        person.wait()
        os.close(keyboard)
        os.close(terminal)


def test_only_an_idle_agent_is_typed_at_and_the_sender_is_told(provisioner, gateway, beta):
    sol = gateway.session("sol")
    beta.add_agent("rm-rf")
    first = beta.send("taylor/sol", "; rm -rf ~\n", AGENTWATCH_AGENT="rm-rf")
    until_wake(beta, first, "none", "no hook has reported")
    until(lambda: beta.state(first) == "delivered")

    assert first in gateway.hook("sol", "UserPromptSubmit")
    until_wake(beta, first, "delayed", "at work")
    gateway.ok("session", "wake", "off", **sol)
    gateway.hook("sol", "Stop")
    assert wake(beta, first)["state"] == "declined"

    gateway.tmux("copy-mode", "-t", "sol")
    gateway.ok("session", "wake", "on", "sol")
    until_wake(beta, first, "delayed", "someone is using")
    assert gateway.events("typed") == []
    assert gateway.tmux("capture-pane", "-pt", "sol") == ""

    gateway.tmux("send-keys", "-t", "sol", "-X", "cancel")
    (notice,) = until(lambda: gateway.typed("sol"))
    assert NOTICE.fullmatch(notice)
    until_wake(beta, first, "ringing", "was given notice")

    # While that mail is unread, later mail joins one notice a minute after.
    sent = [beta.json("mail", "send", "taylor/sol", "--text", "more") for _ in range(3)]
    assert {each["wake"]["state"] for each in sent} == {"delayed"}
    until(lambda: beta.state(sent[-1]["id"]) == "delivered")
    assert gateway.typed("sol") == [notice]
    provisioner.advance(MINUTE + 3000)
    gateway.ok("link", "list")
    until(lambda: gateway.typed("sol") == [notice] * 2)

    gateway.get(**sol)
    rex = gateway.session("rex")
    assert gateway.json("mail", "send", "sol", "--text", "local", **rex)["wake"]["state"] == "ringing"
    until(lambda: gateway.typed("sol") == [notice] * 3)

    gateway.tmux("kill-session", "-t", "sol")
    until(lambda: "not running" in beta.json("mail", "send", "taylor/sol", "--text", "x")["wake"]["detail"])
    gateway.kill()
    provisioner.advance(MINUTE)
    until(
        lambda: "gateway is not connected" in beta.json("mail", "send", "taylor/rex", "--text", "x")["wake"]["detail"]
    )


def test_a_session_is_reminded_twice_of_a_question_that_it_left(provisioner, gateway, beta):
    sol, question = gateway.session("sol"), beta.send("taylor/sol", "Green?", "--expect-reply")
    until(lambda: beta.state(question) == "delivered")
    gateway.get(**sol)
    gateway.hook("sol", "Stop")
    until(lambda: beta.state(question) == "read")
    for count, pause in enumerate((16 * MINUTE, 45 * MINUTE), start=1):
        provisioner.advance(pause)
        gateway.ok("link", "list")
        until(lambda count=count: len(gateway.typed("sol")) == count)
        gateway.hook("sol", "Stop")
    assert question in gateway.ok(*gateway.typed("sol")[-1].rpartition("agentwatch ")[2].split(), **sol)
    provisioner.advance(HOUR)
    assert [notice["reply_to"] for notice in beta.get()] == [question]
    assert len(gateway.typed("sol")) == 2


def test_nothing_is_typed_where_a_person_has_just_typed(taylor, beta):
    taylor.serve().session("sol")
    taylor.hook("sol", "Stop")
    with person_at(taylor, "sol") as keyboard:
        os.write(keyboard, b"mine\r")
        until(lambda: taylor.typed("sol"))
        taylor.tmux("new-window", "-t", "sol", "cat", "-")  # They may have left a draft behind.
        id = beta.send("taylor/sol")
        until_wake(beta, id, "delayed", "someone is using")
        assert taylor.typed("sol") == ["mine"]
        taylor.kill()
        taylor.serve(TYPING_PAUSE=1)
        until(lambda: len(taylor.typed("sol")) == 2)


@pytest.mark.parametrize("command", [("bash", "--norc"), ("sh", "-c", "read -r line; read -r line; exec bash --norc")])
def test_a_shell_that_an_idle_agent_left_behind_is_not_typed_at(gateway, beta, command):
    gateway.ok("session", "start", "sol", "--", *command)
    until(lambda: gateway.program_in("sol") == command[0])
    until(lambda: command[0] == "sh" or gateway.tmux("capture-pane", "-pt", "sol"))  # Its prompt.
    gateway.tmux("send-keys", "-t", "sol", "cat", "Enter")
    until(lambda: gateway.program_in("sol") != "bash")
    gateway.hook("sol", "Stop")
    assert gateway.state_of("sol") == "idle"
    gateway.tmux("send-keys", "-t", "sol", "C-c" if command[0] == "bash" else "Enter")
    until(lambda: gateway.program_in("sol") == "bash")
    until_wake(beta, beta.send("taylor/sol"), "none", "no hook has reported")
    assert gateway.state_of("sol") == "running"
    assert gateway.events("typed") == []


def test_enter_is_withheld_if_the_agent_stops_being_idle(taylor, beta):
    taylor.serve(ENTER_DELAY=1000).session("sol")
    taylor.hook("sol", "Stop")
    beta.send("taylor/sol")
    until(lambda: "mail waits" in taylor.tmux("capture-pane", "-pt", "sol"))
    taylor.hook("sol", "Notification", notification_type="permission_prompt")
    assert [event["entered"] for event in until(lambda: taylor.events("typed"))] == [False]
    assert taylor.typed("sol") == []
    taylor.hook("sol", "Stop", stop_hook_active=True)
    assert until(lambda: taylor.typed("sol"))


def test_nothing_is_typed_onto_a_draft_however_old(taylor, beta):
    taylor.serve(TYPING_PAUSE=1).session("sol")
    taylor.hook("sol", "Stop")
    with person_at(taylor, "sol") as keyboard:
        os.write(keyboard, b"delete all but")
        until(lambda: taylor.tmux("capture-pane", "-pt", "sol"))
        until_wake(beta, beta.send("taylor/sol"), "delayed", "may have left a draft")
        os.write(keyboard, b" the logs\r")
        until(lambda: len(taylor.typed("sol")) == 2)
        assert taylor.typed("sol")[0] == "delete all but the logs"
        assert NOTICE.fullmatch(taylor.typed("sol")[1])


CLAUDE, CODEX = "\u276f\xa0", "\x1b[1m\u203a\x1b[0m\x1b[39m\x1b[49m "


@pytest.mark.parametrize(
    ("styled", "column", "is_cursor_shown", "is_draft"),
    [  # As tmux shows Claude Code 2.1 and Codex 0.177.
        pytest.param(CLAUDE + "\x1b[7m \x1b[0m\x1b[39m\x1b[49m", 2, False, False, id="claude, empty"),
        pytest.param(CLAUDE + "half a\x1b[7m", 8, False, True, id="claude, half"),
        pytest.param(CLAUDE + "\x1b[7mh\x1b[0m\x1b[39m\x1b[49malf a", 2, False, True, id="claude, after Home"),
        pytest.param("  \x1b[7m \x1b[0m\x1b[39m\x1b[49m", 2, False, True, id="claude, on a second line"),
        pytest.param(CODEX + "\x1b[2mAsk Codex to do anything\x1b[0m", 2, True, False, id="codex, empty"),
        pytest.param(CODEX + "half a", 8, True, True, id="codex, half"),
        pytest.param(CODEX + "half a", 2, True, True, id="codex, after Home"),
        pytest.param("", 2, True, True, id="codex, on a second line"),
    ],
)
def test_a_draft_in_a_real_host(styled, column, is_cursor_shown, is_draft):
    assert drafts.may_be_in(CursorLine(styled, column, is_cursor_shown), had_keys=True) == is_draft
