from agentwatch import limits
from agentwatch.times import HOUR, system_clock
from tests.support.servers import Receiver
from tests.support.world import link


def story(host, thread, **env):
    messages = host.json("mail", "thread", thread, **env)["messages"]
    return [(message["from"], message["text"], message["forwarded_by"]) for message in messages]


def test_someone_brought_in_gets_the_story_with_third_parties_marked_as_forwarded(alpha, beta, gamma):
    link(alpha, gamma)
    thread = alpha.send("beta/manager", "first")
    beta.ok("mail", "reply", thread, "--text", "second")
    invitation = alpha.send("gamma/scout", "third", "--thread", thread)
    assert gamma.inbox() == [invitation]
    assert story(gamma, thread) == [
        ("alpha/sol", "first", None),
        ("beta/manager", "second", "alpha/sol"),
        ("alpha/sol", "third", None),
    ]
    assert " · forwarded by alpha/sol, not proven · " in gamma.ok("mail", "thread", thread)
    for host in (alpha, beta, gamma):
        assert host.json("mail", "thread", invitation)["participants"] == ["alpha/sol", "beta/manager", "gamma/scout"]
    forwarded = gamma.json("mail", "thread", thread)["messages"][1]["id"]
    assert "mail send alpha/sol --thread" in gamma.error("mail", "reply", forwarded, "--text", "to a copy")["hint"]


def test_a_copy_is_silent(provisioner, alpha, beta, gamma):
    link(alpha, gamma)
    thread = alpha.send("beta/manager", "first")
    beta.get(thread)
    with Receiver() as receiver:
        provisioner.ok("doorbell", "set", "beta/manager", "--url", receiver.url)
        copied = alpha.send("gamma/scout", "second", "--thread", thread)
        assert story(beta, thread)[-1] == ("alpha/sol", "second", None)
        assert beta.inbox() == []
        assert len(beta.json("mail", "history")["messages"]) == 1
        beta.get(copied)
        assert alpha.state(copied) == "held"
        sentinel = alpha.send("beta/manager")
        assert receiver.ring(1).json["ids"] == [sentinel]


def test_a_participant_without_a_link_is_named_and_the_send_succeeds(alpha, beta, gamma):
    link(alpha, gamma)
    thread = alpha.send("beta/manager")
    invitation = alpha.send("gamma/scout", "join us", "--thread", thread)
    result = gamma.run("mail", "reply", invitation, "--text", "unheard", "--json")
    assert result.status == 0
    assert result.json["state"] == "held"
    assert result.json["uncopied"] == ["beta/manager"]
    (line,) = result.err.splitlines()
    assert line.startswith("agentwatch: beta/manager gets no copy")
    assert line.endswith("agentwatch link offer beta")
    link(gamma, beta)
    assert gamma.run("mail", "reply", invitation, "--text", "heard").err == ""
    assert [text for _, text, _ in story(beta, thread)] == ["hello", "join us", "heard"]


def test_a_machines_own_other_agents_get_their_copies(alpha, beta):
    beta.add_agent("coder")
    thread = alpha.send("beta/manager", "first")
    invitation = alpha.send("beta/coder", "second", "--thread", thread)
    beta.get(thread)
    beta.ok("mail", "reply", thread, "--text", "third")
    expected = [("alpha/sol", "first", None), ("alpha/sol", "second", None), ("beta/manager", "third", None)]
    for _ in ("as sent", "as read again"):
        assert story(beta, thread) == story(beta, thread, AGENTWATCH_AGENT="coder") == expected
        assert beta.inbox() == []
        assert beta.inbox(AGENTWATCH_AGENT="coder") == [invitation]
        beta.paths.store.unlink()


def test_a_retired_participant_is_named(alpha, beta):
    beta.add_agent("coder")
    thread = alpha.send("beta/coder")
    beta.ok("agent", "remove", "coder")
    result = alpha.run("mail", "send", "beta/manager", "--thread", thread, "--text", "take over", "--json")
    assert result.json["state"] == "held"
    assert result.json["uncopied"] == ["beta/coder"]
    assert result.err.endswith(" to beta/coder was refused: beta has no agent named coder.\n")


def test_mail_that_is_refused_brings_nobody_in_and_is_copied_to_nobody(provisioner, alpha, beta, gamma):
    link(alpha, gamma)
    thread = alpha.send("beta/manager", "first")
    assert alpha.error("mail", "send", "gamma/scuot", "--thread", thread, "--text", "x")["code"] == "unknown_agent"
    with provisioner.down():
        alpha.send("gamma/scuot", "refused late", "--thread", thread)
    assert alpha.json("mail", "outbox")["items"] == []
    assert story(beta, thread) == [("alpha/sol", "first", None)]
    assert alpha.json("mail", "thread", thread)["participants"] == ["alpha/sol", "beta/manager"]


def test_nor_to_the_machines_own_agents(alpha, beta):
    beta.add_agent("coder")
    thread = alpha.send("beta/manager", "first")
    alpha.send("beta/coder", "second", "--thread", thread)
    assert beta.error("mail", "send", "alpha/typo", "--thread", thread, "--text", "unsent")["code"] == "unknown_agent"
    assert [text for _, text, _ in story(beta, thread, AGENTWATCH_AGENT="coder")] == ["first", "second"]


def test_copies_go_last_in_the_outbox(provisioner, alpha, beta, gamma):
    link(alpha, gamma)
    thread = alpha.send("beta/manager")
    incoming = beta.send("alpha/sol")
    alpha.inbox()
    with provisioner.down():
        alpha.send("gamma/scout", "with copies", "--thread", thread)
        alpha.get(incoming)
        alpha.send("beta/manager")
        queue = [item["type"] for item in alpha.json("mail", "outbox")["items"]]
    assert queue == ["mail", "receipt", "mail", "copy", "copy"]
    assert alpha.json("mail", "outbox")["items"] == []
    assert len(story(gamma, thread)) == len(story(beta, thread)) == 2


def test_only_a_thread_that_the_agent_is_in_can_be_posted_into(alpha, beta):
    thread = alpha.send("beta/manager")
    for id, agent in (("0" * 20, "sol"), (thread, "luna")):
        error = alpha.error(
            "mail", "send", "beta/manager", "--thread", id, "--text", "x", status=2, AGENTWATCH_AGENT=agent
        )
        assert error["code"] == "unknown_thread"


def test_a_reply_is_never_dated_before_what_it_answers(provisioner, alpha, beta):
    thread = alpha.send("beta/manager", "question")
    beta.inbox()
    with provisioner.down():
        beta.clock = lambda: system_clock() - HOUR
        beta.ok("mail", "reply", thread, "--text", "answer")
    for host in (beta, alpha):
        question, answer = host.json("mail", "thread", thread)["messages"]
        assert answer["text"] == "answer"
        assert answer["sent_at"] >= question["sent_at"]


def test_a_thread_has_a_limit_of_participants(alpha, beta, monkeypatch):
    monkeypatch.setattr(limits, "PARTICIPANTS", 2)
    thread = alpha.send("beta/manager")
    assert "at most 2" in alpha.error("mail", "send", "beta/coder", "--thread", thread, "--text", "x")["message"]
