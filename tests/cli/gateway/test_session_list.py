"""Lists in both directions: a gateway's sessions by a call, and a mailbox machine's agents by a copy."""

import re

from agentwatch.times import HOUR, MINUTE
from agentwatch.wire import grants
from tests.support.shell import until


def test_a_tunnel_machines_running_sessions(gateway, alpha, beta, tmp_path, monkeypatch):
    assert beta.error("session", "list", status=2)["code"] == "usage"
    refusal = beta.error("session", "list", "--at", "taylor")
    assert refusal["code"] == "no_grant"
    assert refusal["hint"][-35:] == "link request taylor/alice mail.list"
    assert beta.error("session", "list", "--at", "taylor/bob")["code"] == "no_link"
    assert "does not give mail.list" in beta.error("session", "list", "--all-machines")["message"]

    (tmp_path / "app\nx/.git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "app\nx")
    gateway.add_user("bob")
    for name, user in (("sol", "alice"), ("gone", "alice"), ("rex", "bob")):
        gateway.session(name, "--user", user)
    gateway.tmux("kill-session", "-t", "gone")
    gateway.hook("sol", "Stop", prompt="a private goal")
    gateway.gives(beta, grants.MAIL, grants.LIST)
    assert (
        beta.ok("session", "list", "--at", "Taylor") == f"taylor/sol · claude · idle · app\\nx · {tmp_path}/app\\nx\n"
    )

    every = beta.json("session", "list", "--all-machines")
    assert [(row["machine"], row["name"]) for row in every["sessions"]] == [("taylor", "sol")]
    errors = {each["machine"]: each["error"] and each["error"]["code"] for each in every["machines"]}
    assert errors == {"alpha": "no_gateway", "taylor": None}


def test_a_mailbox_machines_agents_go_again_only_when_they_have_changed(provisioner, taylor, alpha, beta):
    def lists():
        return beta.query("SELECT count(*) FROM posts WHERE type = 'agent_list'")[0][0]

    def seen():
        return sorted(row["name"] for row in taylor.json("session", "list", "--at", "beta")["sessions"])

    assert "link grant taylor mail.list" in taylor.error("session", "list", "--at", "beta")["hint"]
    assert beta.error("link", "grant", "alpha", "mail.list")["code"] == "no_gateway"
    assert beta.error("link", "grant", "taylor", "boards.all", status=2)["code"] == "usage"
    beta.ok("link", "grant", "taylor", "mail.list")
    assert lists() == 1
    assert seen() == ["manager"]

    provisioner.advance(55 * MINUTE)
    beta.inbox(), beta.inbox()
    assert lists() == 1
    provisioner.advance(HOUR + 10 * MINUTE)
    beta.ok("link", "list", CURSOR_CONVERSATION_ID=None)
    shown = taylor.ok("session", "list", "--all-machines").splitlines()
    assert shown[0] == "beta/manager · last active 2h ago"
    assert re.fullmatch(r"beta: as of \d\d:\d\d \(2h ago\)", shown[1])
    beta.ok("whoami")
    assert lists() == 2

    beta.ok("agent", "register", "--name", "coder", CURSOR_CONVERSATION_ID="chat-of-coder")
    assert lists() == 3
    assert seen() == ["coder", "manager"]
    beta.ok("agent", "remove", "coder")
    assert lists() == 4
    assert seen() == ["manager"]
    with beta.opened() as machine:
        for number in range(30):
            machine.agents.act_as(f"a{number}", machine.clock() - (number + 2) * MINUTE)
        machine.agents.save()
    beta.ok("whoami")
    assert seen() == sorted(["manager", *(f"a{number}" for number in range(19))])

    for revoke in (("revoke", "taylor", "mail.list"), ("remove", "taylor", "--grant", "list")):
        assert beta.json("link", *revoke)["gives"] == [grants.MAIL]
        assert taylor.error("session", "list", "--at", "beta")["code"] == "no_grant"
        assert taylor.query("SELECT * FROM rosters") == []
        beta.ok("link", "grant", "taylor/alice", "mail.list")
        assert len(until(seen)) == 20
