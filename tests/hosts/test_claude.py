"""The real Claude Code, with its sandbox on."""

import os
import signal

from tests.hosts import stories
from tests.hosts.programs import CLAUDE, Pane
from tests.support.shell import PROGRAM, finish, until


def test_setup_opens_the_sandbox_for_mail_and_for_nothing_else(desk, alpha, beta, model):
    before = desk.run_once(*CLAUDE, "-p", "Go.")
    turn = model.next().run(f"{PROGRAM} agent register --name sam")
    assert "agentwatch setup" in turn.news
    turn.end()
    assert finish(before).status == 0

    beta.ok("setup", "--host", "claude")
    claude = desk.run_once(*CLAUDE, "-p", "Go.")
    turn = model.next()
    assert stories.SKILL in turn.text
    turn = stories.is_told_at_work_and_replies(stories.registers(turn), alpha, beta)
    turn = turn.run(f"touch ~/.config/agentwatch/install.json; curl -s --noproxy none {model.url}")
    assert "Read-only file system" in turn.news
    assert "blocked by network allowlist" in turn.news
    turn.end()
    assert finish(claude).status == 0  # No waiter keeps it running.


def test_it_is_woken_after_a_turn_that_ended_failed_or_was_interrupted(desk, alpha, beta, model):
    beta.ok("setup", "--host", "claude")
    claude = desk.open("claude", *CLAUDE)
    turn = stories.registers(claude.prompt())
    for end in (lambda turn: turn.end(), fail_for_good(claude, model), lambda _: claude.press("Escape")):
        end(turn)
        id = alpha.send("beta/sam", "Green?")
        turn = stories.reads_and_replies(model.next(), alpha, id)
    turn.end()

    until(desk.waiters)
    claude.enter("/clear", lambda: not desk.waiters())


def test_a_new_session_is_woken_for_mail_that_waits_and_its_waiter_dies_with_it(desk, alpha, beta, model):
    beta.ok("setup", "--host", "claude")
    id = alpha.send("beta/manager", "Green?")
    claude = desk.open("claude", "AGENTWATCH_AGENT=manager", *CLAUDE)
    turn = model.next()
    assert id in turn.text
    stories.reads_and_replies(turn, alpha, id, f"{PROGRAM} mail get").end()
    claude.shows("The turn is over.")
    until(desk.waiters)
    os.kill(claude.pid, signal.SIGKILL)
    until(lambda: not desk.waiters())


def test_unread_mail_is_told_again_after_compacting(desk, alpha, beta, model):
    beta.ok("setup", "--host", "claude")
    id = alpha.send("beta/manager", "Green?")
    claude = desk.open("claude", "AGENTWATCH_AGENT=manager", "AGENTWATCH_NO_WAKE=1", *CLAUDE)
    turn = claude.prompt()
    stories.is_told(turn, id)
    turn.end()
    claude.shows("The turn is over.").prompt("/compact").end("<summary>Nothing was done.</summary>")
    stories.is_told(claude.shows("Compacted").prompt("And now?"), id)


def test_in_a_session_it_counts_as_idle_after_esc_and_after_a_failed_turn(laptop, taylor, beta, model):
    taylor.ok("setup", "--host", "claude")
    taylor.ok("session", "start", "sam", "--", *CLAUDE)
    claude = Pane(laptop, "sam")
    turn = claude.prompt().run("true")
    for end in (lambda _: claude.press("Escape"), fail_for_good(claude, model)):
        assert taylor.state_of("sam") == "busy"
        end(turn)
        until(lambda: taylor.state_of("sam") == "idle")
        id = beta.send("taylor/sam", "Green?")
        turn = stories.reads_and_replies(model.next(), beta, id)
    turn.end()


def fail_for_good(claude, model):
    def fail(turn):
        model.is_failing = True
        turn.fail()
        claude.shows("API Error")
        model.is_failing = False

    return fail


def test_its_tools_and_its_shell_are_one_agent_even_after_clear(desk, alpha, beta, model):
    beta.ok("setup", "--host", "claude", "--mcp")
    claude = desk.open("claude", "ENABLE_TOOL_SEARCH=false", *CLAUDE)
    stories.registers(claude.prompt(), "kim").end()
    until(desk.waiters)
    claude.enter("/clear", lambda: not desk.waiters())
    turn = claude.prompt("Again.")
    for _ in range(20):  # The server may still be starting.
        turn = turn if "mcp__agentwatch__mail_get" in turn.tools else turn.run("sleep 1")
    stories.uses_the_tools(turn, alpha, lambda turn, tool, **given: turn.call(f"mcp__agentwatch__{tool}", given))
