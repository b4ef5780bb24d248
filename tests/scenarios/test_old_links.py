"""A link that ended long ago costs no command anything, and its end stays final."""

import shutil

import pytest

from agentwatch import limits
from agentwatch.times import DAY, LAST_TIME
from agentwatch.wire.items import seal
from agentwatch.wire.routes import Route
from tests.support.assistant import link_connector
from tests.support.churn import bytes_of, empty_home, let_pass
from tests.support.crews import Crew
from tests.support.parties import Peer
from tests.support.world import link


def forget(provisioner, *hosts):
    let_pass(provisioner, limits.LONG_HOLD + 2 * DAY)
    assert not provisioner.query("SELECT 1 FROM entries WHERE link IS NOT NULL")
    for host in hosts:
        assert host.links() == []
        assert host.paths.links.read_text().split() == ["{", '"links":', "[]", "}"]


def refusal(sender, to):
    return sender.error("mail", "send", to.address, "--text", "hello")["code"]


def test_an_empty_home_pays_nothing_for_removed_links(provisioner, alpha, beta):
    costs = []
    for count in (0, 5):
        for _ in range(count):
            link(beta, alpha)
            beta.ok("link", "remove", "alpha")
        alpha.run("link", "remove", "beta")
        forget(provisioner, alpha, beta)
        costs.append(bytes_of(empty_home(provisioner, alpha), "mail", "inbox"))
    assert costs[0] == costs[1]


def test_a_frozen_machine_and_an_older_home_learn_of_the_removal(provisioner, alpha, beta, gamma, tmp_path):
    link(gamma, beta)  # Its statements stay, so beta's cursor stays valid, and nothing rewinds.
    link(gamma, alpha)
    shutil.copytree(alpha.home, tmp_path / "older")
    alpha.ok("link", "remove", "beta")
    let_pass(provisioner, limits.LONG_HOLD + DAY)
    shutil.rmtree(alpha.home)
    shutil.copytree(tmp_path / "older", alpha.home)
    for host, other in ((beta, alpha), (alpha, beta)):
        assert host.links() == ["gamma"]
        assert refusal(host, other) == "no_link"


def test_the_provisioner_refuses_a_forgotten_links_statements(provisioner, alpha, beta, proxy, tmp_path):
    shutil.copytree(alpha.home, tmp_path / "older")
    alpha.ok("link", "remove", "beta")
    forget(provisioner, beta)
    shutil.rmtree(alpha.home)
    shutil.copytree(tmp_path / "older", alpha.home)
    alpha.point_at(proxy.url)
    proxy.rewrite(lambda reply: reply.pop("forgotten", None))  # So it posts them again, as the first release does.
    assert "was refused" in alpha.run("mail", "inbox").err
    forget(provisioner, alpha, beta)


@pytest.mark.parametrize("survivor", ["the remover", "its peer"])
def test_a_restore_of_a_backup_that_has_the_link_standing(provisioner, alpha, beta, survivor):
    provisioner.back_up()
    alpha.ok("link", "remove", "beta")
    forget(provisioner, alpha, beta)
    provisioner.restore()
    knowing, other = (alpha, beta) if survivor == "the remover" else (beta, alpha)
    run = empty_home(provisioner, other)
    knowing.ok("mail", "inbox")
    assert knowing.links() == []
    assert run.json("link", "list")["links"] == []


def test_a_replay_of_the_link_admits_no_mail(provisioner, alpha, beta, gamma, proxy):
    made = provisioner.items_in(beta)
    beta.ok("link", "remove", "alpha")
    forget(provisioner, beta)
    link(gamma, beta)
    mail = (sender := Peer.of(alpha)).mail(Peer.of(beta), Route.of(made[0]).link, provisioner.clock())
    proxy.slip_in(beta, *made, seal(mail, sender.keys))
    assert beta.inbox() == []
    assert beta.links() == ["gamma"]


def test_the_key_stays_pinned_and_the_ended_key_stays_out(provisioner, alpha, beta, tmp_path):
    shutil.copytree(beta.home, tmp_path / "older")
    beta.lose_key(provisioner)
    forget(provisioner, alpha)
    assert alpha.error("link", "offer", "beta")["code"] == "key_changed"
    provisioner.ok("revoke", "beta")
    let_pass(provisioner, limits.GONE_MEMORY + DAY)
    assert [each["name"] for each in provisioner.json("machines")["machines"]] == ["alpha"]
    provisioner.ok("reserve", "beta")
    shutil.rmtree(beta.home)
    shutil.copytree(tmp_path / "older", beta.home)
    assert beta.error("mail", "inbox")["code"] == "revoked"


def test_a_team_does_not_get_round_the_removal_even_for_empty_homes(provisioner, alpha, beta):
    Crew(provisioner, alpha).admit(beta)
    alpha.ok("link", "remove", "beta")
    forget(provisioner, alpha, beta)
    for sender in (beta, empty_home(provisioner, beta)):
        assert refusal(sender, alpha) == "no_link"
    link(beta, alpha)
    assert [beta.send(alpha.address)] == alpha.inbox()


def test_two_tunnel_machines_keep_a_removal_in_their_boxes_until_a_key_ends(provisioner, alpha, beta):
    Crew(provisioner, alpha).admit(beta)
    provisioner.query("UPDATE machines SET role = 'tunnel'")  # Only the provisioner's rule depends on it.
    alpha.ok("link", "remove", "beta")
    let_pass(provisioner, limits.LONG_HOLD + 2 * DAY)
    for sender in (empty_home(provisioner, beta), beta):
        assert refusal(sender, alpha) == "no_link"
    provisioner.ok("revoke", "beta")
    forget(provisioner, alpha)


def tell_forgotten(proxy, host, link_id, ended_at):
    host.point_at(proxy.url)
    proxy.rewrite(lambda reply: reply.update(forgotten=[{"link": link_id, "ended_at": ended_at}]))
    host.ok("mail", "inbox")
    proxy.be_honest()


def test_a_link_said_to_end_in_the_future_admits_no_mail(provisioner, alpha, beta, proxy):
    tell_forgotten(proxy, beta, beta.json("link", "list")["links"][0]["id"], LAST_TIME)
    assert beta.links() == []  # So its user could not remove it.
    provisioner.advance(DAY)
    alpha.send(beta.address)
    assert beta.inbox() == []


def test_a_backdated_end_of_the_new_keys_link_does_not_revive_the_old_keys(provisioner, alpha, beta, proxy):
    beta.lose_key(provisioner)
    offer = alpha.json("link", "offer", "beta", "--fingerprint", beta.json("whoami")["fingerprint"])
    tell_forgotten(proxy, alpha, offer["id"], 1)
    assert alpha.links() == []


def test_a_replayed_link_of_an_old_key_stays_ended_in_a_home_that_never_had_it(provisioner, alpha, beta, gamma, proxy):
    made = provisioner.items_in(alpha)
    beta.lose_key(provisioner)
    forget(provisioner, alpha)
    shutil.rmtree(alpha.paths.ended_links)
    link(alpha, beta)
    alpha.ok("link", "remove", "beta")
    forget(provisioner, alpha)
    link(gamma, alpha)
    proxy.slip_in(alpha, *made)
    assert alpha.links() == ["gamma"]


def test_a_revoked_machine_leaves_only_the_operators_audit_entries(provisioner, alpha):
    link_connector(provisioner, alpha)
    provisioner.ok("revoke", "alpha")
    entries = "SELECT actor, action FROM audit WHERE machine = 'alpha' ORDER BY seq"
    before = provisioner.query(entries)
    let_pass(provisioner, 365 * DAY)
    assert provisioner.query(entries) == [each for each in before if each[0] != "machine:alpha"] != before
    assert ("operator", "machine.revoked") in provisioner.query(entries)
    assert not provisioner.query("SELECT 1 FROM assistant_links")


def test_a_new_keys_offer_waits_however_old_the_link_with_the_former_key(provisioner, alpha, beta):
    let_pass(provisioner, limits.LONG_HOLD + DAY)
    beta.lose_key(provisioner)
    offer = beta.json("link", "offer", "alpha")
    alpha.ok("link", "accept", offer["id"], "--fingerprint", beta.json("whoami")["fingerprint"])
    assert [beta.send(alpha.address)] == alpha.inbox()
