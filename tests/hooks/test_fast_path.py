"""The hook's quick way out, which must never keep a mail from being told."""

import json
import time

import pytest

from agentwatch import limits
from agentwatch.hooks import fast_path
from agentwatch.times import SECOND

STEP = json.dumps({"hook_event_name": "postToolUse", "conversation_id": "chat-of-manager"}).encode()


@pytest.fixture
def quiet(beta, monkeypatch):
    """beta, after a hook that found nothing."""
    monkeypatch.setenv("HOME", str(beta.home))
    assert not fast_path.is_open()
    assert beta.ok("hook", stdin=STEP) == ""
    assert fast_path.is_open()
    return beta


def test_it_takes_the_whole_event_and_imports_next_to_nothing(quiet):
    hook = quiet.start("hook")
    hook.stdin.write(STEP.ljust(limits.MIB))  # More than a pipe holds, so this fails if the hook leaves early.
    assert hook.communicate() == (b"", b"")
    assert hook.returncode == 0
    more = quiet.imports("hook", stdin=STEP) - quiet.imports("--version")
    assert more <= {"agentwatch.hooks", "agentwatch.hooks.fast_path", "select"}


def test_mail_that_a_command_pulled_is_told_by_the_next_hook(alpha, quiet):
    id = alpha.send("beta/manager")
    quiet.inbox()
    assert id in quiet.spawn("hook", stdin=STEP).out
    assert fast_path.is_open()


def test_mail_that_another_agent_has_yet_to_be_told_of_keeps_the_way_shut(alpha, quiet):
    quiet.add_agent("scout")
    id = alpha.send("beta/scout")
    quiet.inbox()
    assert quiet.ok("hook", stdin=STEP) == ""
    assert not fast_path.is_open()
    assert id in quiet.ok("hook", stdin=STEP, AGENTWATCH_AGENT="scout")
    assert fast_path.is_open()


@pytest.mark.parametrize("seconds", [limits.HOOK_INTERVAL / SECOND, -60])
def test_it_ends_when_a_pull_is_due_or_the_clock_goes_back(quiet, monkeypatch, seconds):
    then = time.time() + seconds
    monkeypatch.setattr(time, "time", lambda: then)
    assert not fast_path.is_open()


def test_a_file_that_was_cut_short_counts_for_nothing(quiet):
    path = quiet.home / ".cache/agentwatch/hook-calm"
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        assert not fast_path.is_open()
