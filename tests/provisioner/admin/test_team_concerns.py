"""What the operator hears of teams: concerns, alerts, metrics, the list of machines and the audit log."""

import shlex
import shutil

import pytest

from agentwatch import limits
from agentwatch.times import DAY, HOUR, MINUTE
from agentwatch.wire.http.exchange import ExchangeRequest
from agentwatch.wire.http.troubles import CRASH, Trouble
from tests.support.browser import web_client
from tests.support.postgres import on_sqlite_only
from tests.support.releases import ReleaseServer
from tests.support.servers import Receiver
from tests.support.shell import Shell, until

OLD_URL = "https://old.example.org"


def concerns(provisioner):
    return provisioner.json("status")["concerns"]


def kinds(provisioner):
    return [concern["kind"] for concern in concerns(provisioner)]


def alerted(provisioner):
    """The kinds of concern in the first alert of a new webhook."""
    with Receiver() as receiver:
        provisioner.ok("alert", "set", "--url", receiver.url)
        return [concern["kind"] for concern in receiver.ring(1).json["concerns"]]


def command_in(concern):
    return shlex.split(concern["text"].rpartition(": agentwatch ")[2])


def crash(member):
    member.client().exchange(ExchangeRequest("0.1.0", troubles=(Trouble(CRASH, "0.1.0", "mail get"),)))


def test_a_shared_token_alerts_in_its_last_week(crew, provisioner):
    provisioner.advance(limits.TOKEN_LIFE - limits.TOKEN_WARNING - HOUR)
    assert kinds(provisioner) == []
    provisioner.advance(2 * HOUR)
    assert f"{crew.shared.id} of crew expires in 6 days" in provisioner.ok("status")
    assert alerted(provisioner) == ["expiring_token"]
    provisioner.advance(limits.TOKEN_WARNING)
    assert kinds(provisioner) == []


def test_a_token_for_one_machine_is_no_concern_as_it_expires(crew, beta, provisioner):
    crew.token("--for", "beta")
    assert kinds(provisioner) == []


def test_a_full_team_alerts_and_names_the_fix(crew, provisioner):
    crew.allow("--seats", 2)
    assert kinds(provisioner) == []
    crew.member()
    assert alerted(provisioner) == ["full_team"]
    provisioner.ok(*command_in(concerns(provisioner)[0])[1:-1], 3)
    assert kinds(provisioner) == []


def test_two_live_copies_of_a_home_alert_for_a_day(alpha, provisioner, tmp_path):
    clone = Shell(shutil.copytree(alpha.home, tmp_path / "clone"), AGENTWATCH_AGENT="sol")
    for home in (clone, alpha, clone):
        provisioner.advance(2 * MINUTE)
        home.ok("mail", "inbox")
    assert alerted(provisioner) == ["copied_home"]
    provisioner.advance(limits.COPIES_NEWS)
    assert kinds(provisioner) == []


def test_a_suspended_token_is_a_concern_until_its_owner_revokes_it(crew, alpha, provisioner):
    provisioner.ok("team", "suspend", "crew", "--token", crew.shared.id)
    (concern,) = concerns(provisioner)
    assert concern["kind"] == "suspended_token"
    alpha.ok(*command_in(concern))
    assert kinds(provisioner) == []


def test_the_way_out_for_the_owners_own_token_is_to_undo_the_suspension(crew, provisioner):
    (own,) = (token["id"] for token in provisioner.json("team", "list")["teams"][0]["tokens"] if token["for"])
    provisioner.ok("team", "suspend", "crew", "--token", own)
    provisioner.ok(*command_in(concerns(provisioner)[0])[1:])
    assert kinds(provisioner) == []


@pytest.mark.parametrize("how", ["revoked", "replaced"])
def test_a_team_whose_owners_key_has_ended_is_a_concern(crew, alpha, provisioner, how):
    if how == "revoked":
        assert "alpha owned the team crew" in provisioner.run("revoke", "alpha").err
    else:
        alpha.lose_key(provisioner)
    assert kinds(provisioner) == ["ownerless_team"]
    assert "nobody can make or revoke the team's tokens" in provisioner.ok("status")


def test_a_team_that_its_revoked_owner_never_created_is_a_concern(alpha, provisioner):
    provisioner.ok("team", "allow", "crew", "--owner", "alpha")
    assert kinds(provisioner) == []
    provisioner.ok("revoke", "alpha")
    assert "alpha is revoked, so it cannot create crew" in provisioner.ok("status")


def test_a_fleet_gives_one_concern_of_each_kind_and_none_once_it_has_vanished(crew, alpha, provisioner, multiply):
    crashed, stale = crew.member(), crew.member()
    alpha.send(crashed.address)
    crash(crashed)
    stale.client().exchange(ExchangeRequest("0.0.9", address=OLD_URL))
    for member in (crashed, stale):
        multiply(member, 449)
    for url in (OLD_URL, "https://new.example.org"):
        provisioner.restart("--url", url)
    provisioner.advance(13 * HOUR)
    with ReleaseServer(provisioner.data / "releases") as releases:
        releases.publish("0.1.0")
    found = concerns(provisioner)
    assert [each["kind"] for each in found] == ["bad_build", "unread_mail", "old_address", "old_build"]
    assert [each["text"][:19] for each in found] == ["450 members of crew"] * 4
    provisioner.advance(DAY)
    assert kinds(provisioner) == []


def test_a_member_under_its_own_name_keeps_its_own_concern(crew, beta, provisioner):
    crew.admit(beta)
    for machine in (beta, crew.member()):
        crash(machine)
    assert [concern["team"] for concern in concerns(provisioner)] == [None, "crew"]


@on_sqlite_only
def test_an_alert_does_not_repeat_as_members_come_and_go(crew, provisioner):
    def check():
        provisioner.advance(limits.ALERT_CHECK)
        until(lambda: provisioner.query("SELECT checked_at FROM alert_hooks")[0][0] > provisioner.clock() - MINUTE)

    crash(first := crew.member())
    with Receiver() as receiver:
        provisioner.ok("alert", "set", "--url", receiver.url)
        until(lambda: provisioner.query("SELECT told FROM alert_hooks")[0][0])
        crash(crew.member())
        first.ok("unregister", first.name)
        check(), check()  # The second begins only once the first has sent whatever it had to.
        assert len(receiver.requests) == 1


def test_metrics_have_one_series_of_each_kind_for_a_team(crew, provisioner):
    crew.member(), crew.member()
    crew.revoke(crew.token())
    headers = {"authorization": f"Bearer {provisioner.json('metrics-token')['token']}"}
    lines = web_client(provisioner.url).get("/metrics", headers=headers).text.splitlines()
    assert [line for line in lines if "crew" in line] == [
        'agentwatch_team_seats{team="crew"} 1000.0',
        'agentwatch_team_members{team="crew"} 3.0',
        'agentwatch_team_tokens{team="crew"} 2.0',
    ]


def test_named_machines_are_listed_before_those_of_shared_tokens(crew, provisioner):
    member = crew.member()
    provisioner.ok("reserve", "zulu")
    listed = [(each["name"], each["team"]) for each in provisioner.json("machines")["machines"]]
    assert listed == [("alpha", None), ("zulu", None), (member.name, "crew")]


def test_the_audit_log_lists_a_fleet_only_on_request(crew, provisioner):
    member = crew.member()
    joined = f"team:crew · 127.0.0.1 · gained {member.name}, with the token {crew.shared.id}"
    assert f"machine:alpha · made the token {crew.shared.id}" in provisioner.ok("audit", "--limit", 1)
    assert joined in provisioner.ok("audit", "--members", "--limit", 1)
    assert joined in provisioner.ok("audit", "--machine", member.name)


def test_a_fleet_pushes_only_its_own_entries_out_of_the_audit_log(crew, provisioner):
    before = provisioner.json("audit")["entries"]
    provisioner.restart(AUDIT_ROWS=2)
    for _ in range(3):
        crew.member()
    entries = provisioner.json("audit", "--members")["entries"]
    assert [entry["actor"] for entry in entries[:2]] == ["team:crew"] * 2
    assert entries[2:] == before


def test_a_revoked_member_leaves_the_list_and_stays_revoked_even_after_a_restore(crew, beta, provisioner):
    member = crew.member()
    provisioner.back_up()
    for name in (member.name, "beta"):
        provisioner.ok("revoke", name)
    provisioner.advance(limits.HOLD + HOUR)
    for _ in range(2):
        crew.until_erased(member)
        assert [each["name"] for each in provisioner.json("machines")["machines"]] == ["alpha", "beta"]
        for words in (("mail", "inbox"), ("team", "join", "--token-file", crew.shared.file)):
            assert member.error(*words)["code"] == "revoked"
        provisioner.restore()
