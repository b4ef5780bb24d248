"""`who` and `agent about`."""

import pytest

from agentwatch import limits
from agentwatch.times import DAY
from tests.support.crews import postgres, who  # noqa: F401
from tests.support.servers import Receiver


def test_who_lists_what_each_agent_does_and_what_mail_would_do(crew, alpha, provisioner):
    builder, tester = crew.member(), crew.member(agent="tester")
    builder.ok("agent", "about", "  Builds the\nCafé app. ")
    with Receiver() as doorbell:
        provisioner.ok("doorbell", "set", builder.address, "--url", doorbell.url)
        (found,) = alpha.json("who", "CAFE", "worker")["agents"]
    assert found.pop("last_seen")
    assert found.pop("wake")["state"] == "ringing"
    assert found == {"address": builder.address, "team": "crew", "about": "Builds the Café app."}
    assert who(tester) == {"alpha/sol": None, builder.address: "Builds the Café app."}
    builder.ok("agent", "about", "")
    assert who(alpha) == {builder.address: None, tester.address: None}


def test_who_is_bounded_and_a_search_goes_through_every_page(crew, alpha, monkeypatch):
    monkeypatch.setattr(limits, "WHO_PAGE", 2)
    members = sorted((crew.member() for _ in range(5)), key=lambda member: member.name)
    members[-1].ok("agent", "register", "--name", "worker", "--about", "the last one")
    assert alpha.json("who", "--limit", 3)["more"] == 2
    assert list(who(alpha, "last")) == [members[-1].address]
    assert next(iter(who(members[0]))) == "alpha/sol"


@pytest.mark.parametrize("text", ["x" * 201, "a\x1b[31m"])
def test_a_bad_description_is_refused(alpha, text):
    assert alpha.error("agent", "about", text, status=2)["code"] == "bad_text"


def test_a_description_outlasts_a_new_mail_key_and_a_run_with_no_disk(crew, alpha, provisioner, diskless):
    lasting = crew.token("--idle", "never")
    member = crew.member(lasting)
    run = diskless(member)
    run(AGENTWATCH_AGENT="worker").ok("agent", "about", "Builds.")
    crew.revoke(crew.shared)
    assert who(crew.member(lasting))[member.address] == "Builds."
    run(AGENTWATCH_AGENT="worker").ok("mail", "inbox")
    provisioner.advance(8 * DAY)
    crew.revoke(crew.token())
    run(AGENTWATCH_AGENT="other").ok("mail", "inbox")
    assert who(alpha)[member.address] == "Builds."


def test_a_linked_machine_shows_the_agents_that_describe_themselves_or_have_written(alpha, beta):
    beta.add_agent("hidden")
    assert "Linked too: beta" in alpha.ok("who")
    beta.ok("agent", "about", "Runs releases.")
    beta.send("alpha/sol", AGENTWATCH_AGENT="writer")
    assert who(alpha) == {"beta/manager": "Runs releases.", "beta/writer": None}
    beta.ok("agent", "remove", "writer")
    assert who(alpha) == {"beta/manager": "Runs releases."}
    beta.ok("agent", "about", "")
    assert who(alpha) == {}


def test_a_tunnel_machine_sees_all_the_agents_of_a_link_that_grants_the_list(beta, taylor):
    beta.add_agent("second")
    beta.ok("agent", "about", "Runs releases.")
    beta.ok("link", "grant", "taylor", "mail.list")
    assert who(taylor) == {"beta/manager": "Runs releases.", "beta/second": None}
    beta.ok("link", "revoke", "taylor", "mail.list")
    assert who(taylor) == {"beta/manager": "Runs releases."}
    assert taylor.error("session", "list", "--at", "beta")["code"] == "no_grant"


@pytest.mark.parametrize("way", ["team", "link"])
def test_a_description_that_another_run_has_cleared_stays_cleared(alpha, beta, crew, diskless, way):
    host = crew.member() if way == "team" else beta
    host.ok("agent", "about", "An old secret.")
    assert who(alpha) == {host.address: "An old secret."}
    diskless(host)(AGENTWATCH_AGENT=host.agent).ok("agent", "about", "")
    for _ in range(2):  # The first pulls the news, and the second could undo it.
        host.ok("mail", "inbox")
        assert who(alpha).get(host.address) is None
