"""The real Copilot CLI and Gemini CLI, which have no sandbox unless the user turns one on."""

from tests.hosts import stories
from tests.hosts.programs import COPILOT, GEMINI
from tests.support.shell import PROGRAM, finish


def test_copilot_is_told_at_work_and_at_the_end_of_its_turn(desk, alpha, beta, model):
    beta.ok("setup", "--host", "copilot", "--host", "claude")
    copilot = desk.run_once(*COPILOT)
    turn = stories.registers(model.next())
    assert stories.SKILL in turn.text
    turn = stories.is_told_at_work_and_replies(turn, alpha, beta)
    id = stories.arrives(alpha, beta)
    turn.end()
    stories.reads_and_replies(model.next(), alpha, id).end()
    assert finish(copilot).status == 0


def test_gemini_is_told_at_work_and_at_the_end_of_its_turn(desk, alpha, beta, model):
    """It asks its user before any command with an id that it found in a tool's output, so it runs none here."""
    assert "AGENTWATCH_AGENT" in beta.ok("setup", "--host", "gemini")
    gemini = desk.run_once(*GEMINI, AGENTWATCH_AGENT="sam")
    turn = model.next().run(f"{PROGRAM} mail send alpha/sol --text Hello")
    assert stories.SKILL in turn.text
    assert [mail["from"] for mail in alpha.get()] == ["beta/sam"]
    id = stories.arrives(alpha, beta)
    stories.is_told(turn := turn.run("true"), id)
    id = stories.arrives(alpha, beta)
    turn.end()
    stories.is_told(turn := model.next(), id)
    turn.end()
    assert finish(gemini).status == 0
