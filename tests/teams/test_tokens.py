"""Making a team and its tokens, joining with one, and ending one."""

import json
import shutil
import stat

import pytest

from agentwatch import limits
from agentwatch.times import DAY, MINUTE
from agentwatch.wire.teams.tokens import Token
from tests.support.crews import who
from tests.support.shell import Shell, finish


def test_a_token_is_one_private_line_and_never_replaces_a_file(crew, alpha):
    assert stat.S_IMODE(crew.shared.file.stat().st_mode) == 0o600
    assert crew.shared.file.read_text().count("\n") == 1
    assert alpha.error("team", "token", "crew", "--out", crew.shared.file)["code"] == "not_empty"
    assert len(alpha.json("team", "show", "crew")["tokens"]) == 2


def test_list_and_show_count_the_members(crew, alpha):
    token = crew.token("--label", "ci runners", "--can", "take,send", "--idle", "never")
    member = crew.member(token)
    crew.member(token)
    (listed,) = member.json("team", "list")["teams"]
    assert listed == {"team": "crew", "owner": "alpha", "members": 3, "state": "seated", "fingerprint": crew.root}
    shown = next(each for each in alpha.json("team", "show", "crew")["tokens"] if each["id"] == token.id)
    assert shown.pop("expires_at")
    expected = {"label": "ci runners", "can": ["send", "take"], "for": None, "idle_seconds": None, "members": 2}
    assert shown == expected | {"id": token.id, "suspended": False}


@pytest.mark.parametrize(
    "form", ['"{}"', "  {} \r\n", "'{}'\r\n", "\ufeff{}\n", 'export AGENTWATCH_TEAM_TOKEN="{}"\n', "{0:.60}\n{1}"]
)
def test_a_token_works_as_people_paste_it(crew, tmp_path, form):
    pasted = form.format(crew.shared.secret, crew.shared.secret[60:])
    (tmp_path / "pasted").write_text(pasted)
    assert crew.vm().json("whoami", AGENTWATCH_TEAM_TOKEN=pasted)["machine"].startswith("crew-")
    assert Shell(tmp_path / "one").json("team", "join", "--token-file", tmp_path / "pasted")["team"] == "crew"
    assert Shell(tmp_path / "two").json("team", "list", AGENTWATCH_TEAM_TOKEN_FILE=str(tmp_path / "pasted"))["teams"]


def refused(crew, secret, variable="AGENTWATCH_TEAM_TOKEN"):
    """The error of an empty home that is given the secret. It must neither print it nor keep a key."""
    vm = crew.vm()
    result = vm.run("--json", "mail", "inbox", **{"AGENTWATCH_TEAM_TOKEN": None, variable: secret})
    assert secret[30:60] not in result.out + result.err
    assert not vm.paths.identity_key.exists()
    assert vm.run("mail", "inbox").status == 0  # A good token still works there.
    return result.json["error"]


def test_a_bad_token_is_named_and_never_printed(crew, alpha, gamma, provisioner):
    secret, ended, brief = crew.shared.secret, crew.token(), crew.token("--expires-in", "1d")
    crew.revoke(ended)
    provisioner.advance(2 * DAY)
    elsewhere = Token.parse(secret, "")._replace(provisioner_id="0" * 20).secret()
    assert "cut short or changed" in refused(crew, secret[:-3])["message"]
    assert "holds no team's token" in refused(crew, "x" * 80)["message"]
    assert "a machine's identity" in refused(crew, alpha.ok("identity", "export", "--to", "-"))["message"]
    assert "goes into AGENTWATCH_TEAM_TOKEN" in refused(crew, secret, "AGENTWATCH_TEAM_TOKEN_FILE")["hint"]
    assert "goes into AGENTWATCH_TEAM_TOKEN" in refused(crew, secret, "AGENTWATCH_IDENTITY")["hint"]
    assert "was revoked" in refused(crew, ended.secret)["message"]
    assert "expired at" in refused(crew, brief.secret)["message"]
    assert "another provisioner" in refused(crew, elsewhere)["message"]
    assert "for the machine gamma" in refused(crew, crew.token("--for", "gamma").secret)["message"]


def test_a_token_typed_in_place_of_another_word_is_not_printed(crew, alpha):
    secret = crew.shared.secret
    for words in (["join", secret], ["join", "--token-file", secret], ["show", secret], ["revoke", "crew", secret]):
        result = alpha.run("team", *words)
        assert result.status == 2
        assert secret[20:40] not in result.out + result.err


def test_the_secret_guard_knows_tokens(crew, alpha):
    member = crew.member()
    for words in (
        ["mail", "send", member.address, "--attach", crew.shared.file],
        ["agent", "about", crew.shared.secret],
    ):
        assert alpha.error(*words)["code"] == "secret_in_text"


def test_no_secret_of_a_token_is_at_the_provisioner_or_plain_in_a_home(crew, provisioner):
    member, token = crew.member(), Token.parse(crew.shared.secret, "")
    stored = b"".join(p.read_bytes() for top in (provisioner.data, member.home) for p in top.rglob("*") if p.is_file())
    assert token.seed not in stored
    assert crew.shared.secret[-60:].encode() not in stored


def test_a_token_for_one_machine_admits_only_that_key_and_only_in_time(crew, provisioner, gamma):
    delta, token = provisioner.machine("delta", "d"), crew.token("--for", "gamma")
    assert "--for delta" in delta.error("team", "join", "--token-file", token.file)["hint"]
    assert "--for delta" in delta.error("team", "join", "--token-file", crew.shared.file)["hint"]
    late = crew.token("--for", "delta")
    assert gamma.json("team", "join", "--token-file", token.file) == {"team": "crew", "machine": "gamma"}
    provisioner.advance(2 * DAY)
    assert "expired" in delta.error("team", "join", "--token-file", late.file)["message"]
    assert delta.json("team", "list")["teams"] == []
    provisioner.advance(100 * DAY)
    assert gamma.state(gamma.send("alpha/sol")) == "held"
    gamma.lose_key(provisioner)
    assert "another key" in gamma.error("team", "join", "--token-file", token.file)["message"]


def test_a_token_for_a_machine_checks_the_fingerprint(crew, alpha, gamma, tmp_path):
    words = ("team", "token", "crew", "--for", "gamma", "--out", tmp_path / "t", "--fingerprint")
    assert alpha.error(*words, alpha.fingerprint)["code"] == "wrong_fingerprint"
    assert alpha.json(*words, gamma.fingerprint)["fingerprint"] == gamma.fingerprint


def test_only_an_allowed_owner_creates_and_changes_a_team(crew, alpha, gamma, provisioner, tmp_path):
    assert "team allow mine --owner gamma" in gamma.error("team", "create", "mine")["hint"]
    provisioner.ok("team", "allow", "next", "--owner", "alpha")
    assert gamma.error("team", "create", "next")["code"] == "not_reserved"
    assert gamma.error("team", "create", "crew")["code"] == "name_taken"
    assert alpha.json("team", "create", "crew")["fingerprint"] == crew.root
    member = crew.member()
    assert member.error("team", "token", "crew", "--out", tmp_path / "t")["code"] == "not_permitted"
    assert not (tmp_path / "t").exists()
    assert member.error("team", "revoke", "crew", crew.shared.id)["code"] == "not_permitted"
    assert alpha.error("team", "leave", "crew")["code"] == "not_permitted"
    assert alpha.error("team", "revoke", "crew", alpha.json("team", "show", "crew")["tokens"][0]["id"])


def test_names_of_teams_and_machines_never_cover_each_other(crew, provisioner):
    provisioner.ok("reserve", "web-1")
    for name in ("alpha", "web", "crew-two"):
        assert provisioner.error("team", "allow", name, "--owner", "alpha")["code"] == "name_taken"
    for name in ("crew", "crew-lead"):
        assert provisioner.error("reserve", name)["code"] == "name_taken"
    provisioner.ok("reserve", "crewman")
    assert provisioner.error("team", "allow", "a" * 16, "--owner", "alpha", status=2)


def test_revoking_ends_the_members_and_keeps_what_they_had_sent(crew, alpha, provisioner):
    member, other = crew.member(), crew.member(crew.token())
    before = member.send("alpha/sol")
    with provisioner.down():
        unsent = member.send("alpha/sol")
    assert crew.revoke(crew.shared)["members"] == 1
    assert alpha.inbox() == [before]
    assert member.state(unsent) == "refused"
    assert [notice["kind"] for notice in member.get()] == ["notice"]
    assert "was revoked" in member.run("mail", "inbox").err
    assert member.error("mail", "send", "alpha/sol", "--text", "hi")["code"] == "token_ended"
    assert member.error("link", "offer", "alpha")["code"] == "token_ended"
    assert other.error("mail", "send", member.address, "--text", "hi")["code"] == "gone"
    assert list(who(alpha)) == [other.address]


def test_a_member_keeps_its_name_when_the_fleets_secret_is_replaced(crew, alpha):
    member, old, new = crew.member(), crew.shared, crew.token()
    member.ok("mail", "inbox", AGENTWATCH_TEAM_TOKEN=new.secret)
    assert crew.revoke(old)["members"] == 0
    id = alpha.send(member.address)
    assert member.inbox() == [id]  # With the old token in its variables.
    assert member.state(member.send("alpha/sol")) == "held"


def test_the_owner_is_warned_before_a_token_expires_and_then_makes_a_new_mail_key(crew, alpha, provisioner):
    def mail_key():
        with alpha.opened() as machine:
            return machine.teams.named("crew").charter.mail_keys

    member, before = crew.member(crew.token("--idle", "never")), mail_key()
    provisioner.advance(limits.TOKEN_LIFE - 6 * DAY)
    assert f"{crew.shared.id} of crew expires" in alpha.run("mail", "inbox").err
    assert alpha.run("mail", "inbox").err == ""
    assert "expires at" in alpha.ok("doctor")
    provisioner.advance(7 * DAY)
    assert "expired at" in member.error("mail", "send", "alpha/sol", "--text", "hi")["message"]
    assert len(alpha.json("team", "show", "crew")["tokens"]) == 1
    assert mail_key() != before


def test_a_revocation_in_an_outage_fails_and_is_finished_by_the_next_command(crew, alpha, provisioner):
    with provisioner.down():
        assert "team suspend crew" in alpha.error("team", "revoke", "crew", crew.shared.id)["hint"]
    alpha.ok("mail", "inbox")
    assert crew.vm().error("whoami")["code"] == "token_ended"


def test_the_operator_suspends_a_token_and_undoes_that(crew, alpha, provisioner):
    member = crew.member()
    provisioner.ok("team", "suspend", "crew", "--token", crew.shared.id[:8])
    assert "suspended" in crew.vm().error("whoami")["message"]
    assert "suspended" in member.error("mail", "send", "alpha/sol", "--text", "hi")["message"]
    assert who(alpha) == {}
    assert f"team revoke crew {crew.shared.id}" in alpha.ok("doctor")
    provisioner.ok("team", "suspend", "crew", "--token", crew.shared.id, "--undo")
    assert member.state(member.send("alpha/sol")) == "held"


def test_a_removed_team_stays_removed_and_its_name_can_be_used_again(crew, alpha, provisioner):
    member = crew.member()
    assert provisioner.json("team", "remove", "crew")["members"] == 2
    assert "removed" in member.error("mail", "send", "alpha/sol", "--text", "hi")["message"]
    crew.allow()
    alpha.ok("mail", "inbox")
    assert "removed" in crew.vm().error("whoami")["message"]
    assert alpha.json("team", "create", "crew")["fingerprint"] != crew.root
    id = member.send("alpha/sol", AGENTWATCH_TEAM_TOKEN=crew.token().secret)
    assert alpha.inbox() == [id]


def test_leaving_holds_until_the_machine_joins_again(crew, alpha, gamma):
    token = crew.admit(gamma)
    gamma.ok("team", "leave", "crew")
    assert alpha.error("mail", "send", "gamma/scout", "--text", "hi")["code"] == "gone"
    gamma.paths.teams.unlink()
    assert gamma.json("team", "list")["teams"] == []
    gamma.ok("team", "join", "--token-file", token.file)
    assert list(who(alpha)) == ["gamma/scout"]


def test_two_runs_of_the_owner_that_edit_at_once_both_succeed(crew, alpha, proxy, tmp_path):
    shutil.copytree(alpha.home, tmp_path / "twin")
    twin, quick = Shell(tmp_path / "twin"), tmp_path / "quick.token"

    def overtake(request):
        if request.json.get("edit") and not quick.exists():
            assert twin.spawn("team", "token", "crew", "--out", quick).status == 0
        return proxy.forward(request)

    proxy.answer = overtake
    alpha.point_at(proxy.url)
    slow = crew.token()
    for secret in (slow.secret, quick.read_text()):
        crew.vm().ok("whoami", AGENTWATCH_TEAM_TOKEN=secret)


def test_the_limit_of_live_tokens_is_named(crew, alpha, tmp_path):
    for _ in range(limits.LIVE_TOKENS - 2):
        last = crew.token("--label", "é" * limits.NAME_CHARS)
    assert "100 live tokens" in alpha.error("team", "token", "crew", "--out", tmp_path / "t")["message"]
    crew.member(last)
    crew.revoke(last)
    crew.token()


def test_an_identity_wins_over_a_token(crew, gamma, diskless):
    run = diskless(gamma)(AGENTWATCH_TEAM_TOKEN=crew.shared.secret)
    assert run.json("whoami")["machine"] == "gamma"


def test_commands_that_start_together_in_an_empty_home_make_one_member(crew, alpha):
    vm = crew.vm()
    started = [vm.start("--json", "whoami") for _ in range(3)]
    assert len({finish(process).json["machine"] for process in started}) == 1
    assert alpha.json("team", "list")["teams"][0]["members"] == 2


def test_setup_makes_no_key_and_the_first_hook_joins(crew):
    vm = crew.vm()
    vm.ok("setup", "--host", "claude")
    assert not vm.paths.identity_key.exists()
    event = {"hook_event_name": "SessionStart", "session_id": "chat-of-worker"}
    assert vm.spawn("hook", "--host", "claude", stdin=json.dumps(event).encode()).err == ""
    assert vm.json("whoami", AGENTWATCH_TEAM_TOKEN=None)["machine"].startswith("crew-")


@pytest.mark.parametrize("way", ["variable", "command"])
def test_mail_that_was_queued_under_a_revoked_token_goes_under_the_new_one(crew, alpha, provisioner, way):
    member, new = crew.member(), crew.token()
    member.send("alpha/sol")
    alpha.get()
    with provisioner.down():
        id = member.send("alpha/sol", "result")
    crew.revoke(crew.shared)
    if way == "variable":
        member.ok("mail", "outbox", "--flush", AGENTWATCH_TEAM_TOKEN=new.secret)
    else:
        member.ok("team", "join", "--token-file", new.file)
    assert [(mail["id"], mail["text"]) for mail in alpha.get()] == [(id, "result")]
    assert member.state(id) == "read"


def test_a_change_of_token_counts_as_a_join(crew, provisioner):
    provisioner.ok("limits", "joins_per_minute=1")
    new = crew.token()
    member = crew.member()
    assert member.error("team", "join", "--token-file", new.file)["code"] == "rate_limited"
    assert member.state(member.send("alpha/sol")) == "held"
    provisioner.advance(MINUTE)
    member.ok("team", "join", "--token-file", new.file)
    assert crew.revoke(new)["members"] == 1


def test_the_owner_ends_a_token_for_a_machine_that_has_expired_unused(crew, alpha, gamma, provisioner):
    def opens_the_mail_key(token):
        alpha.ok("mail", "inbox")
        with alpha.opened() as machine:
            return bool(machine.teams.named("crew").charter.open_mail_keys(Token.parse(token.secret, "").keys))

    unused, used = crew.token("--for", "gamma"), crew.admit(gamma)
    assert opens_the_mail_key(unused)
    provisioner.advance(2 * DAY)
    assert not opens_the_mail_key(unused)
    assert opens_the_mail_key(used)
    assert "expired at" in gamma.error("team", "join", "--token-file", unused.file)["message"]
    assert gamma.state(gamma.send("alpha/sol")) == "held"
