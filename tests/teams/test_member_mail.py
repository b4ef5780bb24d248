"""Mail between members is mail as over a link."""

import pytest

from agentwatch import Mailbox
from tests.support.crews import Crew, postgres, who  # noqa: F401
from tests.support.servers import Receiver
from tests.support.world import link


def test_an_empty_home_joins_and_sends_in_one_command_and_gets_its_answer(crew, alpha):
    vm = crew.vm()
    id = vm.send("alpha/sol", "Ready.", "--expect-reply")
    (mail,) = alpha.get()
    assert mail["text"] == "Ready."
    assert mail["from"] == f"crew-{vm.json('whoami')['fingerprint'].replace('-', '')[:16]}/worker"
    assert vm.state(id) == "read"
    answer = alpha.json("mail", "reply", id, "--text", "Go.")["id"]
    assert [each["text"] for each in vm.get()] == ["Go."]
    assert vm.json("mail", "status", id)["answered_by"] == answer
    assert alpha.state(answer) == "read"
    assert crew.provisioner.query("SELECT * FROM sides") == []


def test_a_first_mail_to_a_stranger_takes_two_exchanges(crew, proxy):
    one, other = crew.member(), crew.member()
    one.point_at(proxy.url)
    one.send(other.address)
    assert [request.path for request in proxy.requests] == ["/v1/exchange"] * 2


def test_a_thread_is_copied_to_members_who_never_met(crew, alpha):
    one, other = crew.member(), crew.member()
    thread = alpha.send(one.address, "first")
    second = alpha.send(other.address, "second", "--thread", thread)
    other.get()
    assert other.json("mail", "reply", second, "--text", "third")["uncopied"] == []
    assert [each["text"] for each in one.json("mail", "thread", thread)["messages"]] == ["first", "second", "third"]


def test_attachments_and_doorbells_work(crew, alpha, provisioner, tmp_path):
    vm, file = crew.vm(), tmp_path / "build.log"
    file.write_text("green")
    with Receiver() as doorbell:
        provisioner.ok("doorbell", "set", "alpha/sol", "--url", doorbell.url)
        id = vm.send("alpha/sol", "log", "--attach", file)
        assert doorbell.ring(1).json["ids"] == [id]
    alpha.ok("mail", "save", id, "--to", tmp_path / "saved")
    assert (tmp_path / "saved/build.log").read_text() == "green"


def test_mail_can_be_made_unread_and_rings_again(crew, alpha, provisioner):
    id = crew.vm().send("alpha/sol")
    alpha.get()
    assert provisioner.rings_for("alpha/sol") == []
    alpha.ok("mail", "unread", id)
    assert provisioner.rings_for("alpha/sol") == [id]


def test_a_token_without_send_reads_but_does_not_write(crew, alpha):
    reader = crew.member(crew.token("--can", "take, post"))
    id = alpha.send(reader.address)
    assert reader.inbox() == [id]
    assert reader.error("mail", "reply", id, "--text", "no")["code"] == "not_permitted"
    assert alpha.state(id) == "delivered"


def test_a_removed_link_is_not_bypassed_by_the_team(crew, alpha, gamma):
    crew.admit(gamma)
    before = gamma.send("alpha/sol", "through the team")
    assert alpha.inbox() == [before]
    link(alpha, gamma)
    alpha.ok("link", "remove", "gamma")
    assert gamma.error("mail", "send", "alpha/sol", "--text", "hi")["code"] == "no_link"
    assert alpha.error("mail", "send", "gamma/scout", "--text", "hi")["code"] == "no_link"
    assert who(alpha) == {}
    alpha.paths.store.unlink()
    assert alpha.inbox() == [before]


def test_the_recipient_refuses_what_a_member_sends_around_a_removed_link(crew, alpha, gamma, monkeypatch):
    crew.admit(gamma)
    link(alpha, gamma)
    alpha.ok("link", "remove", "gamma")
    with monkeypatch.context() as cheating:
        cheating.setattr("agentwatch.machine.teams.pairing.deciding_links", lambda *_: [])
        id = gamma.send("alpha/sol")
    assert alpha.inbox() == []
    assert gamma.state(id) == "refused"


@pytest.mark.parametrize(
    ("to", "status", "code"),
    [("crew/build", 1, "unknown_channel"), ("crew-0000000000000000/worker", 1, "gone"), ("gamma/scout", 1, "no_link")],
)
def test_an_address_that_leads_nowhere_is_named(crew, gamma, to, status, code):
    assert crew.vm().error("mail", "send", to, "--text", "hi", status=status)["code"] == code


def test_members_of_two_teams_do_not_reach_each_other(crew, provisioner, alpha):
    one, other = crew.member(), Crew(provisioner, alpha, "other").member()
    assert one.error("mail", "send", other.address, "--text", "hi")["code"] == "no_link"
    assert list(who(one)) == ["alpha/sol"]
    assert set(who(alpha)) == {one.address, other.address}


def test_in_an_outage_mail_to_a_known_member_waits_and_a_stranger_is_not_called_gone(crew, provisioner, alpha):
    known, stranger = crew.member(), crew.member()
    alpha.send(known.address, "first")
    with provisioner.down():
        assert alpha.json("mail", "send", known.address, "--text", "second")["state"] == "queued"
        assert alpha.error("mail", "send", stranger.address, "--text", "hi")["code"] == "unreachable"
    alpha.ok("mail", "outbox", "--flush")
    assert [each["text"] for each in known.get()] == ["first", "second"]


def test_mailbox_joins_from_the_variable(crew, alpha):
    with crew.vm().environment(), Mailbox("script") as box:
        box.about("Counts things.")
        assert [(each.address, each.team) for each in box.who()] == [("alpha/sol", "crew")]
        id = box.send("alpha/sol", "42").id
    assert alpha.inbox() == [id]
    assert list(who(alpha).values()) == ["Counts things."]


def test_a_machine_in_no_team_hears_nothing_of_teams(crew, gamma, proxy):
    answers = []
    proxy.rewrite(answers.append)
    gamma.point_at(proxy.url)
    assert "team" not in (gamma.ok("doctor") + gamma.ok("--help") + gamma.ok("who")).replace(str(gamma.home), "")
    assert answers
    assert "team" not in str(answers)
    assert "team create|" in crew.owner.ok("--help")


def test_getting_mail_again_makes_up_for_a_receipt_that_a_rollback_dropped(crew, alpha, provisioner):
    member = crew.member()
    id = member.send("alpha/sol")
    assert alpha.inbox() == [id]
    alpha.query("UPDATE messages SET state = 'read', read_at = 1")  # All that a build from before teams does.
    assert provisioner.rings_for("alpha/sol") == [id]
    alpha.get(id)
    assert provisioner.rings_for("alpha/sol") == []
    assert member.state(id) == "read"


def test_a_member_of_a_shared_token_has_no_links(crew, gamma, taylor, provisioner):
    member = crew.member()
    for host, words in (
        (member, ("offer", "gamma")),
        (member, ("request", "taylor", "mail.sessions")),
        (gamma, ("offer", member.name)),
    ):
        error = host.error("link", *words)
        assert error["code"] == "not_permitted"
        assert "--for" in error["hint"]
    assert provisioner.query("SELECT * FROM sides WHERE ? IN (signer, peer)", member.fingerprint) == []
