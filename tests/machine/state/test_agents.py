import pytest

from agentwatch import limits
from agentwatch.machine.state.agents import Agents
from agentwatch.times import DAY, MINUTE


@pytest.fixture
def agents(tmp_path):
    return Agents(tmp_path / "agents.json")


def fill(agents, names):
    for number, name in enumerate(names):
        agents.register(f"chat-{number:03}", name, number)


def test_the_101st_id_drops_the_one_unused_longest(agents, tmp_path):
    fill(agents, ["busy"] * 100)
    agents.act_as("busy", 200, "chat-000")
    agents.save()
    agents = Agents(tmp_path / "agents.json")
    agents.register("chat-new", "busy", 201)
    assert len(agents.conversations) == 100
    assert "chat-000" in agents.conversations
    assert "chat-001" not in agents.conversations


def test_an_agents_only_id_stays_while_another_has_two(agents):
    fill(agents, ["quiet"] + ["busy"] * 100)
    assert list(agents.conversations)[:2] == ["chat-000", "chat-002"]


def test_when_each_agent_has_one_id_the_oldest_goes(agents):
    fill(agents, [f"agent-{number}" for number in range(101)])
    assert list(agents.conversations) == [f"chat-{number:03}" for number in range(1, 101)]


def test_the_number_of_agents_is_bounded_and_mail_cannot_use_it_up(agents):
    for number in range(limits.AGENTS + 5):
        agents.note_mail_for(f"named-by-mail-{number}")
    assert len(agents.last_active) == limits.AGENTS
    assert agents.active == ()
    for number in range(limits.AGENTS):
        agents.act_as(f"agent-{number}", (number + 1) * MINUTE)
    assert len(agents.active) == limits.AGENTS
    agents.register("its-own-chat", "agent-0", MINUTE)
    agents.act_as("one-more", DAY)
    assert len(agents.last_active) == limits.AGENTS
    assert [name in agents.active for name in ("agent-0", "agent-1", "one-more")] == [True, False, True]
