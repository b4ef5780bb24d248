"""Restores of the provisioner, of the owner and of a member."""

import shutil
from contextlib import contextmanager

from agentwatch import limits
from tests.support.crews import postgres, who  # noqa: F401


@contextmanager
def going_back(host):
    """Whatever the block does to the home is undone."""
    snapshot = shutil.copytree(host.home, host.home.with_name("snapshot"))
    yield
    shutil.rmtree(host.home)
    snapshot.rename(host.home)


def forget_withdrawals(provisioner):
    """Restore as after the loss of the whole server."""
    with provisioner.down():
        provisioner.query("DELETE FROM settings WHERE name = 'id'")
        for file in provisioner.data.glob("withdrawals-*"):
            file.unlink()
        provisioner.restore()


def test_a_member_repairs_a_provisioner_that_never_heard_of_its_token(crew, alpha, provisioner):
    provisioner.back_up()
    token = crew.token()
    member = crew.member(token)
    member.ok("agent", "about", "Builds.")
    id = member.send("alpha/sol")
    forget_withdrawals(provisioner)
    assert "no charter of crew that is new enough" in crew.vm(token).error("whoami")["message"]
    member.ok("mail", "inbox")
    assert alpha.inbox() == [id]
    assert who(crew.member(token))[member.address] == "Builds."


def test_the_largest_charter_can_be_brought_by_a_key_that_the_provisioner_has_lost(crew, provisioner):
    provisioner.back_up()
    for _ in range(limits.LIVE_TOKENS - 2):
        token = crew.token("--label", "x" * limits.NAME_CHARS)
    member = crew.member(token)
    forget_withdrawals(provisioner)
    assert member.state(member.send("alpha/sol")) == "held"


def test_mail_for_an_absent_member_waits_and_holds_up_no_other(crew, alpha, provisioner):
    present = crew.member()
    provisioner.back_up()
    absent = crew.member()
    waiting = alpha.send(absent.address)
    provisioner.restore()
    other = alpha.send(present.address)
    assert present.inbox() == [other]
    assert "has not been back" in alpha.json("mail", "status", waiting)["reason"]
    assert absent.inbox() == []
    alpha.ok("mail", "outbox", "--flush")
    assert absent.inbox() == [waiting]


def test_any_member_ends_a_token_again_that_a_restore_brought_back(crew, provisioner):
    member = crew.member(crew.token())
    provisioner.back_up()
    crew.revoke(crew.shared)
    member.ok("mail", "inbox")
    forget_withdrawals(provisioner)
    member.ok("mail", "inbox")
    assert crew.vm().error("whoami")["code"] == "token_ended"


def test_the_owner_repairs_a_team_that_was_allowed_after_the_backup(alpha, provisioner, request):
    provisioner.back_up()
    crew = request.getfixturevalue("crew")
    member = crew.member()
    forget_withdrawals(provisioner)
    assert "allow the team again" in member.error("mail", "inbox")["hint"]
    crew.allow()
    alpha.ok("mail", "inbox")
    id = member.send("alpha/sol")
    assert alpha.inbox() == [id]


def test_a_restored_owner_builds_on_the_latest_charter(crew, alpha):
    with going_back(alpha):
        later = crew.token()
        crew.revoke(crew.shared)
    newest = crew.token()
    assert [each["id"] for each in alpha.json("team", "show", "crew")["tokens"]][1:] == [later.id, newest.id]


def test_an_owner_adds_an_ending_that_a_fork_of_the_charter_lacks(crew, alpha, provisioner, diskless):
    member, run = crew.member(crew.token()), diskless(alpha)
    provisioner.back_up()
    crew.revoke(crew.shared)
    member.ok("mail", "inbox")
    forget_withdrawals(provisioner)
    for name in ("one", "two"):  # These runs never hear of the ending.
        run().ok("team", "token", "crew", "--out", provisioner.folder / name)
    leaked = crew.member()
    refused = leaked.send(member.address)
    assert member.inbox() == []
    assert leaked.state(refused) == "refused"
    assert f"team revoke crew {crew.shared.id}" in member.run("doctor").out
    member.ok("agent", "about", "A secret plan.")
    assert who(leaked)[member.address] is None
    alpha.ok("mail", "inbox")
    assert crew.vm().error("whoami")["code"] == "token_ended"
    assert member.run("doctor").status == 0
    assert who(alpha)[member.address] == "A secret plan."


def test_an_exported_owner_still_owns_the_team(crew, alpha, diskless, tmp_path):
    run = diskless(alpha)
    shutil.rmtree(alpha.home)
    run().ok("team", "token", "crew", "--out", tmp_path / "new.token")
    crew.vm().ok("whoami", AGENTWATCH_TEAM_TOKEN=(tmp_path / "new.token").read_text())


def test_a_member_that_has_only_its_keys_gets_its_team_and_its_mail_back(crew, alpha):
    member, ended = crew.member(crew.token()), crew.member()
    read, unread = alpha.send(member.address, "read"), ended.send(member.address, "unread")
    member.get(read)
    crew.revoke(crew.shared)
    for path in (member.paths.store, member.paths.teams, member.paths.agents):
        path.unlink()
    assert member.inbox(AGENTWATCH_TEAM_TOKEN=None) == [unread]
    assert member.state(member.send("alpha/sol", AGENTWATCH_TEAM_TOKEN=None)) == "held"


def test_a_restored_member_takes_the_token_that_it_had_changed_to(crew, alpha):
    member, old = crew.member(), crew.shared
    with going_back(member):
        member.ok("team", "join", "--token-file", crew.token().file)
    crew.revoke(old)
    id = member.send("alpha/sol")
    assert alpha.inbox() == [id]


def test_a_damaged_list_of_teams_is_named_and_left_alone(crew, alpha):
    alpha.paths.teams.write_text("{")
    assert "teams.json is damaged" in alpha.error("team", "list", status=65)["message"]
    assert alpha.paths.teams.read_text() == "{"


def test_a_token_whose_use_a_restore_has_lost_is_not_ended_as_unused(crew, alpha, gamma, provisioner):
    token = crew.token("--for", "gamma")
    provisioner.back_up()
    gamma.ok("team", "join", "--token-file", token.file)
    alpha.ok("mail", "inbox")
    provisioner.restore()
    provisioner.advance(2 * limits.TOKEN_USE)
    alpha.ok("team", "show", "crew")
    id = gamma.send("alpha/sol")
    assert alpha.inbox() == [id]
