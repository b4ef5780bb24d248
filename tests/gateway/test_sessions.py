"""Sessions in a real tmux: who a command acts for, mail between them, and whose links count."""

import json

import pytest

from agentwatch.wire import grants
from tests.support.browser import PASSWORD
from tests.support.shell import PROGRAM, until


def test_a_command_in_a_pane_signs_as_its_session(taylor, beta, tmp_path, monkeypatch):
    folder = tmp_path / "my #{repo}" / "src"
    (folder.parent / ".git").mkdir(parents=True)
    folder.mkdir()
    monkeypatch.chdir(folder)
    script = '"$0" mail send beta/manager --text "$1 $2 $PWD"; exec cat'
    started = taylor.json("session", "start", "Sol", "--", "sh", "-c", script, PROGRAM, "ends in;", "$(id)")
    assert started["address"] == "taylor/sol"
    assert started["user"] == "alice"
    (mail,) = until(beta.get)
    assert mail["from"] == "taylor/sol"
    assert mail["text"] == f"ends in; $(id) {folder}"

    (row,) = taylor.json("session", "list")["sessions"]
    assert [row[field] for field in ("agent", "state", "repo", "directory")] == [
        "sh",
        "running",
        "my #{repo}",
        str(folder),
    ]
    taylor.session("rex")
    me = taylor.json("whoami", AGENTWATCH_AGENT="rex", **taylor.inside("sol"))
    assert me["agent"] == "sol"
    assert me["agent_source"] == "session"
    assert taylor.error("mail", "inbox", status=2)["code"] == "no_agent"
    assert taylor.error("mail", "inbox", AGENTWATCH_AGENT="nobody")["code"] == "unknown_agent"


def test_mail_between_sessions_needs_neither_provisioner_nor_gateway(provisioner, taylor, beta):
    sol, rex = taylor.session("sol"), taylor.session("rex")
    with provisioner.down():
        sent = taylor.run("mail", "send", "rex", "--text", "héllo", "--json", **sol)
        assert sent.json["state"] == "delivered"
        assert sent.json["wake"]["state"] == "delayed"
        assert sent.err == ""
        id = sent.json["id"]
        assert [(mail["from"], mail["text"]) for mail in taylor.get(**rex)] == [("taylor/sol", "héllo")]
        assert taylor.state(id) == "read"
        answer = taylor.json("mail", "reply", id, "--text", "back")["id"]
        assert taylor.inbox(**sol) == [answer]
        assert taylor.json("mail", "outbox")["items"] == []
    assert taylor.error("mail", "send", "sol", "--text", "x", **sol)["code"] == "own_agent"
    assert taylor.error("mail", "send", "taylor/nobody", "--text", "x", **sol)["code"] == "unknown_agent"

    # A thread that began locally takes in another machine, which then gets copies of the local mail too.
    taylor.send("beta/manager", "join us", "--thread", id, **sol)
    taylor.ok("mail", "thread", id, **rex)
    taylor.send("sol", "one more", "--thread", id, **rex)
    assert [mail["text"] for mail in beta.json("mail", "thread", id)["messages"]] == [
        "héllo",
        "back",
        "join us",
        "one more",
    ]


def test_adopting_stopping_and_starting_again(taylor, beta):
    made = taylor.tmux("new-session", "-dP", "-s", "mine", "-F", "#{socket_path},#{pid},0 #{pane_id}", "cat", "-")
    pane = dict(zip(("TMUX", "TMUX_PANE"), made.split(), strict=True))
    assert taylor.error("session", "adopt", "sol", status=2)["message"] == "This command does not run in a tmux pane."
    for _ in range(2):
        taylor.ok("session", "adopt", "sol", **pane)
    for words in (("adopt", "rex"), ("start", "sol", "--", "cat"), ("start", "board", "--", "cat")):
        assert taylor.error("session", *words, **pane)["code"] == "name_taken"
    assert taylor.error("session", "start", "x", "--", "no-such-program", status=2)

    id = beta.send("taylor/sol")
    assert taylor.json("session", "stop", "sol")["unread"] == 1
    assert taylor.tmux("list-sessions", "-F", "#S") == "mine"
    assert beta.error("mail", "send", "taylor/sol", "--text", "x")["code"] == "unknown_agent"

    assert taylor.inbox(**taylor.session("sol")) == [id]
    taylor.tmux("kill-session", "-t", "sol")
    assert taylor.state_of("sol") == "exited"
    taylor.tmux("set-option", "-g", "remain-on-exit", "on")
    for name in ("sol", "mine"):  # The second has a tmux session already.
        for _ in range(2):
            taylor.ok("session", "start", name, "--", "true")
            until(lambda name=name: taylor.state_of(name) == "exited")
        taylor.ok("session", "stop", name)
    assert taylor.tmux("list-panes", "-aF", "#D") == pane["TMUX_PANE"]


def test_a_link_reaches_only_the_sessions_of_its_user(taylor, beta):
    taylor.add_user("bob")
    assert "--user" in taylor.error("session", "start", "rex", "--", "cat", status=2)["hint"]
    taylor.session("sol", "--user", "alice")
    rex = taylor.session("rex", "--user", "bob")
    assert taylor.error("mail", "send", "beta/manager", "--text", "x", **rex)["code"] == "no_link"
    to_bob = beta.send("taylor/rex")
    assert taylor.inbox(**rex) == []
    assert beta.json("mail", "status", to_bob)["reason_code"] == "no_grant"

    taylor.link(beta, "bob")
    taylor.gives(beta, user="bob")
    to_bob, to_alice = beta.send("taylor/rex"), beta.send("taylor/sol")
    assert taylor.inbox(**rex) == []
    assert taylor.inbox(**taylor.inside("sol")) == [to_alice]
    taylor.gives(beta, grants.MAIL, user="bob")
    to_bob = beta.send("taylor/rex")  # Over alice's link, which comes first.
    assert taylor.inbox(**rex) == [to_bob]
    taylor.operator("remove", "beta", "--user", "bob")
    beta.send("taylor/rex")
    assert taylor.inbox(**rex) == [to_bob]
    taylor.paths.store.unlink()
    assert to_bob in taylor.inbox(**rex)


def test_a_new_store_admits_what_was_admitted_and_nothing_else(taylor, beta):
    sol = taylor.session("sol")
    before = beta.send("taylor/sol")
    assert taylor.inbox(**sol) == [before]
    with beta.opened() as machine:  # It writes on, as if it had not heard.
        links = machine.links
    taylor.operator("revoke", "beta", "mail.sessions")
    assert beta.error("mail", "send", "taylor/sol", "--text", "x")["code"] == "no_grant"
    with pytest.MonkeyPatch.context() as deaf:
        deaf.setattr("agentwatch.machine.mail.addressing.link_to", lambda *_: links.standing("taylor")[0])
        after = beta.send("taylor/sol")
    taylor.gives(beta, grants.LIST)
    assert taylor.inbox(**sol) == [before]
    assert beta.state(after) == "refused"
    taylor.paths.store.unlink()
    assert taylor.inbox(**sol) == [before]


@pytest.mark.parametrize("has_stray", [False, True])
def test_mailbox_commands_are_refused_even_with_a_stray_file(taylor, beta, has_stray):
    if has_stray:
        taylor.paths.mailbox.write_bytes(beta.paths.mailbox.read_bytes())
        error = taylor.error("restart")
        assert f"looks like a tunnel machine. Move {taylor.paths.mailbox} away" in error["hint"]
        assert taylor.json("whoami")["machine"] == "taylor"
    id = "0" * 20
    for words in ("agent register --name x", "agent list", "agent messaging", "wait mail", "link offers"):
        assert taylor.error(*words.split())["code"] == "wrong_role"
    for words in ("link offer beta", f"link accept {id}", f"link decline {id}", "link grant beta mail.list"):
        assert "password" in taylor.error(*words.split())["hint"]


def test_each_role_refuses_to_register_as_the_other(provisioner, taylor, beta):
    assert "--tunnel" in taylor.error("register", "--name", "taylor")["hint"]
    assert str(beta.paths.mailbox) in beta.error("register", "--name", "beta", "--tunnel")["message"]
    invite = json.dumps(provisioner.json("invite", "desk", "--tunnel")).encode()
    desk = provisioner.host("desk")
    assert desk.error("register", "--invite-file", "-", stdin=invite)["code"] == "not_reserved"
    assert "agentwatch gateway serve" in desk.ok("register", "--tunnel", "--invite-file", "-", stdin=invite)
    assert desk.paths.api_token.stat().st_mode & 0o777 == 0o600


def test_granting_takes_the_password_and_guesses_are_slowed(taylor, beta):
    grant = ("gateway", "link", "grant", "beta", "boards.all", "write")
    assert taylor.error("gateway", "user", "add", "alice", stdin=b"a new password")["code"] == "name_taken"
    assert "of alice too" in taylor.error("gateway", "user", "add", "eve", stdin=b"a new password")["message"]
    taylor.ok("gateway", "user", "add", "bob", stdin=f"a new password\n{PASSWORD}".encode())
    grant += ("--user", "alice")
    taylor.ok("gateway", "user", "password", "alice", stdin=f"\ufeff{PASSWORD}\r\nthe second password\r\n".encode())
    for wrong in (b"", taylor.paths.api_token.read_bytes(), PASSWORD.encode(), b"a", b"b", b"c"):
        assert taylor.error(*grant, stdin=wrong)["code"] == "wrong_password"
    assert taylor.error(*grant, stdin=b"the second password")["code"] == "rate_limited"
    assert taylor.json("link", "list")["links"][0]["gives"] == [grants.MAIL]
    later = taylor.clock() + 31_000
    taylor.clock = lambda: later
    assert taylor.json(*grant, stdin=b"the second password")["gives"] == [grants.MAIL, grants.BOARDS_WRITE]
