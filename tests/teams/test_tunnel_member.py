"""A tunnel machine joins for one of its users, and the team gets mail and nothing else."""

import pytest

from tests.support.browser import PASSWORD
from tests.support.crews import who


@pytest.fixture
def member(crew, taylor):
    """A VM in the team that taylor has joined for alice. Her session is dev, and bob's is private."""
    taylor.add_user("bob")
    taylor.session("dev", "--user", "alice")
    taylor.session("private", "--user", "bob")
    join = ("team", "join", "--token-file", crew.token("--for", "taylor").file, "--user", "alice")
    assert taylor.error(*join, stdin=b"a guess")["code"] == "wrong_password"
    taylor.ok(*join, stdin=PASSWORD.encode())
    return crew.member()


def test_the_users_sessions_have_mail_with_the_team(member, taylor):
    taylor.session("later", "--user", "alice")
    taylor.ok("agent", "about", "Reviews.", AGENTWATCH_AGENT="later")
    assert who(member, "taylor") == {"taylor/dev": None, "taylor/later": "Reviews."}
    id = member.send("taylor/dev")
    answer = taylor.json("mail", "reply", id, "--text", "Yes.", AGENTWATCH_AGENT="dev")["id"]
    assert member.inbox() == [answer]


def test_another_users_sessions_are_out_of_it(member, taylor, provisioner):
    taylor.ok("agent", "about", "A secret plan.", AGENTWATCH_AGENT="private")
    assert provisioner.query("SELECT * FROM descriptions") == []
    assert member.error("mail", "send", "taylor/private", "--text", "hi")["code"] == "unknown_agent"
    assert taylor.error("mail", "send", member.address, "--text", "hi", AGENTWATCH_AGENT="private")["code"] == "no_link"
    assert member.address not in who(taylor, AGENTWATCH_AGENT="private")
    provisioner.query("UPDATE members SET only_agents = NULL")
    id = member.send("taylor/private")
    assert taylor.inbox(AGENTWATCH_AGENT="private") == []
    assert member.state(id) == "refused"


def test_the_team_gets_no_session_list(member):
    assert member.error("session", "list", "--at", "taylor")["code"] == "no_link"
