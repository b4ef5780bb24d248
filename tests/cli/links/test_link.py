from agentwatch.times import DAY
from tests.support.world import link


def offers(host):
    return [offer["id"] for offer in host.json("link", "offers")["offers"]]


def test_an_offer_accepted_makes_a_link_and_both_ends_show_the_fingerprints(alpha, gamma):
    offer = alpha.json("link", "offer", "Gamma")
    assert offer["to"] == "gamma"
    assert offer["fingerprint"] == gamma.json("link", "identity")["fingerprint"]
    (seen,) = gamma.json("link", "offers")["offers"]
    assert [seen[field] for field in ("id", "from", "fingerprint")] == [offer["id"], "alpha", alpha.fingerprint]
    assert f"link accept {offer['id']}" in alpha.error("mail", "send", "gamma/scout", "--text", "early")["hint"]
    assert gamma.error("link", "accept", offer["id"], "--fingerprint", gamma.fingerprint)["code"] == "wrong_fingerprint"

    gamma.ok("link", "accept", offer["id"][:8], "--fingerprint", alpha.fingerprint)
    grants = {"id": offer["id"], "user": None, "own_user": None, "gives": ["mail.sessions"], "holds": ["mail.sessions"]}
    for host, other in ((alpha, gamma), (gamma, alpha)):
        listing = host.json("link", "list")
        assert listing["links"] == [grants | {"machine": other.name, "fingerprint": other.fingerprint, "ended": None}]
        assert listing["requests"] == []
        assert listing["offered"] == []
        assert offers(host) == []
        assert [host.send(other.address)] == other.inbox()


def test_repeating_a_step_makes_no_second_link(alpha, gamma):
    id = alpha.json("link", "offer", "gamma")["id"]
    assert alpha.json("link", "offer", "gamma")["id"] == id
    assert gamma.error("link", "offer", "alpha")["hint"].endswith(f"link accept {id}")
    assert gamma.ok("link", "accept", id) == gamma.ok("link", "accept", id)
    assert alpha.error("link", "offer", "gamma")["code"] == "already_linked"
    assert gamma.error("link", "decline", id)["code"] == "already_linked"
    assert alpha.links() == ["gamma"]


def test_an_offer_needs_another_registered_machine(provisioner, alpha):
    provisioner.ok("reserve", "reserved")
    assert [alpha.error("link", "offer", name)["code"] for name in ("nobody", "reserved")] == ["unknown_machine"] * 2
    assert alpha.run("link", "offer", "alpha").status == 2
    with provisioner.down():
        assert alpha.run("link", "offer", "alpha").status == 2
        assert alpha.run("link", "request", "alpha", "mail.sessions").status == 2


def test_declining_sends_nothing_and_lasts(provisioner, alpha, gamma):
    id = alpha.json("link", "offer", "gamma")["id"]
    before = provisioner.query("SELECT * FROM entries")
    gamma.ok("link", "decline", id)
    gamma.paths.store.unlink()
    assert offers(gamma) == []
    assert provisioner.query("SELECT * FROM entries") == before
    assert gamma.error("link", "accept", id)["code"] == "unknown_id"
    alpha.ok("link", "remove", "gamma")
    link(alpha, gamma)


def test_an_offer_lasts_7_days(provisioner, alpha, gamma):
    id = alpha.json("link", "offer", "gamma")["id"]
    provisioner.advance(6 * DAY)
    assert offers(gamma) == [id]
    provisioner.advance(2 * DAY)
    assert offers(gamma) == []
    assert gamma.error("link", "accept", id)["code"] == "unknown_id"
    link(alpha, gamma)


def test_an_offer_can_be_withdrawn(alpha, gamma):
    id = alpha.json("link", "offer", "gamma")["id"]
    assert alpha.ok("link", "remove", id) == "Withdrew the offer to gamma.\n"
    assert offers(gamma) == []


def test_removal_ends_mail_both_ways_and_a_new_link_has_a_new_id(alpha, beta):
    (old,) = alpha.json("link", "remove", "beta")["removed"]
    for host, other in ((alpha, beta), (beta, alpha)):
        assert host.error("mail", "send", other.address, "--text", "hi")["code"] == "no_link"
        assert host.error("link", "remove", other.name)["code"] == "no_link"
    link(beta, alpha)
    assert alpha.json("link", "list")["links"][0]["id"] != old
    assert [alpha.send("beta/manager")] == beta.inbox()


def test_a_machine_frozen_for_a_month_learns_of_a_removal(provisioner, alpha, beta):
    alpha.ok("link", "remove", "beta")
    provisioner.advance(30 * DAY)
    assert beta.links() == []


def test_an_acceptance_is_queued_while_the_provisioner_is_down(provisioner, alpha, gamma):
    id = alpha.json("link", "offer", "gamma")["id"]
    assert offers(gamma) == [id]
    with provisioner.down():
        assert gamma.json("link", "accept", id)["state"] == "queued"
        mail = gamma.send("alpha/sol")
    gamma.ok("whoami")
    assert alpha.inbox() == [mail]


def test_an_offer_from_a_key_that_is_gone_makes_no_link(provisioner, alpha, gamma):
    id = alpha.json("link", "offer", "gamma")["id"]
    alpha.lose_key(provisioner)
    assert gamma.error("link", "accept", id)["code"] == "key_changed"
    assert gamma.links() == []


def test_a_link_with_a_revoked_machine_can_be_removed(provisioner, alpha, beta):
    provisioner.ok("revoke", "beta")
    assert alpha.json("link", "remove", "beta")["state"] == "held"
    assert alpha.links() == []


def test_a_removed_link_that_the_provisioner_has_forgotten_leaves_the_outbox(provisioner, alpha):
    provisioner.back_up()
    link(alpha, provisioner.machine("beta", "manager"))
    provisioner.restore()
    assert alpha.json("link", "remove", "beta")["state"] == "queued"
    assert alpha.json("mail", "outbox", "--limit", 1)["more"] == 1
    provisioner.advance(8 * DAY)
    assert alpha.json("mail", "outbox")["items"] == []
