"""Twenty agents of one machine send, wait and read at once, while the provisioner is killed again and again."""

import re
from concurrent.futures import ThreadPoolExecutor

from agentwatch.times import system_clock
from tests.support.forks import Fork
from tests.support.shell import PATIENCE, until

AGENTS, ROUNDS, KILLS = [f"agent-{number}" for number in range(20)], 2, 3


def test_nothing_is_lost_or_doubled_and_no_command_gives_up_on_the_lock(provisioner, alpha, beta):
    for agent in AGENTS:
        alpha.add_agent(agent)
    results, read, asked = [], {agent: [] for agent in AGENTS}, []

    def command(agent, *words):
        results.append(result := Fork(alpha, "--json", *words, AGENTWATCH_AGENT=agent).finish())
        assert result.status == 0, result
        return result.json

    def converse(agent):
        for round in range(ROUNDS):
            command(agent, "mail", "send", "beta/manager", "--text", f"{agent} {round}")
            command(agent, "wait", "mail")
            read[agent] += [mail["text"] for mail in command(agent, "mail", "get")["messages"]]

    def answer_and_kill():
        for mail in beta.get():
            asked.append(mail["text"])
            beta.ok("mail", "reply", mail["id"], "--text", f"re: {mail['text']}")
            if len(asked) in kills_at:
                kill_until_it_is_missed()
        return all(conversation.done() for conversation in conversations)

    def kill_until_it_is_missed():
        with provisioner.down():
            killed_at = system_clock()
            until(lambda: int(re.search(r'"outage_at":(\d+)', alpha.paths.lock.read_text())[1]) > killed_at)

    kills_at = [len(AGENTS) * ROUNDS * (n + 1) // (KILLS + 1) for n in range(KILLS)]
    with ThreadPoolExecutor(len(AGENTS)) as pool:
        conversations = [pool.submit(converse, agent) for agent in AGENTS]
        until(answer_and_kill, patience=3 * PATIENCE)
    for conversation in conversations:
        conversation.result()

    for agent in AGENTS:
        texts = [f"{agent} {round}" for round in range(ROUNDS)]
        assert [text for text in asked if text.split()[0] == agent] == texts
        assert read[agent] == [f"re: {text}" for text in texts]
    assert any("Cannot reach the provisioner" in result.err for result in results)
    alpha.ok("mail", "outbox", "--flush")
    assert {mail["state"] for mail in beta.json("mail", "history", "--limit", 1000)["messages"]} == {"read"}
