"""The real Codex, in its default sandbox."""

import pytest

from tests.hosts import stories
from tests.hosts.programs import CODEX, Pane
from tests.support.shell import PROGRAM, finish, until


def test_setup_opens_the_sandbox_for_mail_and_for_nothing_else(desk, alpha, beta, model):
    before = desk.run_once(*CODEX)
    turn = model.next().run(f"{PROGRAM} agent register --name sam")
    assert "agentwatch setup" in turn.news
    turn.end()
    assert finish(before).status == 0

    beta.ok("setup", "--host", "codex")
    codex = desk.run_once(*CODEX)
    turn = model.next()
    assert "agentwatch/SKILL.md" in turn.text
    turn = stories.is_told_at_work_and_replies(stories.registers(turn), alpha, beta)
    turn = turn.run("touch ~/.config/agentwatch/install.json")
    assert "Read-only file system" in turn.news
    turn = turn.run(f"curl -s {model.url.replace('127.0.0.1', 'localhost')}")
    assert "was blocked" in turn.news
    turn.end()
    assert finish(codex).status == 0
    until(lambda: not desk.waiters())


@pytest.mark.parametrize("flags", [(), ("--project",)], ids=["a profile of the user's", "a project"])
def test_other_settings_work_too(desk, alpha, beta, model, monkeypatch, flags):
    monkeypatch.chdir(desk.project)
    if flags:
        (beta.home / ".local/bin").mkdir()
        (beta.home / ".local/bin/agentwatch").symlink_to(PROGRAM)
    else:
        own = (beta.home / ".codex/config.toml").read_text()
        desk.write(".codex/config.toml", f'default_permissions = "my"\n{own}[permissions.my]\nextends = ":workspace"\n')
    beta.ok("setup", "--host", "codex", *flags)
    codex = desk.run_once(*CODEX)
    turn = stories.registers(model.next())
    id = alpha.send("beta/sam", "Green?")
    turn = turn.run(f"{PROGRAM} mail inbox")
    stories.reads_and_replies(turn, alpha, id, f"{PROGRAM} mail get {id}").end()
    assert id in stories.NOTICE.search(turn.news)[1]
    assert finish(codex).status == 0


def test_two_sessions_in_the_shared_daemon_stay_apart_and_each_is_woken(desk, alpha, beta, model):
    beta.ok("setup", "--host", "codex")
    sam = desk.open("sam", "AGENTWATCH_AGENT=sam", "codex").trust_hooks()  # The daemon hands that to every thread.
    stories.registers(sam.prompt("I am Sam."), "sam").end()
    turn = (kim := desk.open("kim", "codex")).prompt("I am Kim.").run(f"{PROGRAM} mail get")
    assert "Name the agent" in turn.news
    stories.registers(turn, "kim").end()
    assert (beta.home / ".codex/app-server-daemon").exists()
    until(lambda: len(desk.waiters()) == 2)
    for name in ("kim", "sam"):
        id = alpha.send(f"beta/{name}", "Green?")
        turn = model.next()
        assert f"I am {name.title()}." in turn.text
        stories.reads_and_replies(turn, alpha, id, f"{PROGRAM} mail get").end()

    until(lambda: "to interrupt" not in sam.screen and len(desk.waiters()) == 2)
    for pane in (kim, sam):
        pane.enter("/quit", lambda pane=pane: not pane.screen)
    until(lambda: not desk.waiters())  # The daemon itself would keep them for a minute.


def test_two_sessions_in_two_panes_stay_apart_and_are_woken_before_their_first_prompt(laptop, taylor, beta, model):
    taylor.ok("setup", "--host", "codex")
    by_hand = laptop.open("by-hand", "codex").trust_hooks()
    taylor.ok("session", "adopt", "pat", **by_hand.variables)
    daemon = laptop.run_once("codex", "app-server", "daemon", "start", **by_hand.variables)
    assert finish(daemon).status == 0  # Any Codex that is started plainly now joins it, and has pat's pane.
    for name in ("sam", "kim"):
        taylor.ok("session", "start", name, "--", "codex")

    for name, pane in (("kim", Pane(laptop, "kim")), ("sam", Pane(laptop, "sam")), ("pat", by_hand)):
        until(lambda name=name: taylor.state_of(name) == "idle")
        id = beta.send(f"taylor/{name}", "Green?")
        stories.reads_and_replies(model.next(), beta, id, f"{PROGRAM} mail get")
        assert taylor.state_of(name) == "busy"
        pane.press("Escape")
        until(lambda name=name: taylor.state_of(name) == "idle")

    id = beta.send("taylor/pat", "For pat alone.", "--quiet")
    turn = laptop.open("joined", "codex").prompt().run(f"{PROGRAM} mail get")
    assert "--no-daemon" in turn.news
    assert id not in turn.text
    assert taylor.state_of("pat") == "idle"
    turn.end()


def test_the_tools_work_in_a_read_only_sandbox(desk, alpha, beta, model):
    beta.ok("setup", "--host", "codex", "--mcp")
    codex = desk.run_once(*CODEX, "--sandbox", "read-only")
    turn = model.next()
    for _ in range(20):  # Codex does not wait for a server to start.
        turn = turn if "mcp__agentwatch" in turn.tools else turn.run("sleep 1")
    stories.uses_the_tools(turn, alpha, lambda turn, tool, **given: turn.call(tool, given, namespace="mcp__agentwatch"))
    assert finish(codex).status == 0
