"""A provisioner that lies gets nothing believed, and what it forges blocks nothing."""

import json

import pytest

from agentwatch import limits
from agentwatch.times import DAY, HOUR, LAST_TIME, system_clock
from agentwatch.wire.ids import id_of, seed_of
from agentwatch.wire.items import Party, seal
from agentwatch.wire.links import Side
from agentwatch.wire.names import Address
from agentwatch.wire.routes import Route
from agentwatch.wire.threads import Letter, Place, copy_body
from tests.support.parties import Peer
from tests.support.world import link


def held(provisioner, type):
    """The items of a type that the provisioner has seen, oldest first."""
    items = provisioner.query("SELECT item FROM entries WHERE item IS NOT NULL ORDER BY rowid")
    return [item for (item,) in items if Route.of(item).type == type]


def readdressed(item, **changes):
    line, _, rest = item.partition(b"\n")
    return json.dumps(json.loads(line) | changes, separators=(",", ":")).encode() + b"\n" + rest


def link_id(host, machine):
    return next(link["id"] for link in host.json("link", "list")["links"] if link["machine"] == machine)


def forge(sender, type, to, **fields):
    return seal(sender.item(type, to, system_clock(), **fields), sender.keys)


def faults(host):
    return [fault for (fault,) in host.query("SELECT fault FROM set_aside ORDER BY seq")]


def test_an_altered_item_is_set_aside_and_the_next_one_arrives(alpha, beta, proxy):
    altered, intact = alpha.send("beta/manager"), alpha.send("beta/manager")
    beta.point_at(proxy.url)
    proxy.rewrite_items(lambda item: item[:-1] + bytes([item[-1] ^ 1]) if Route.of(item).id == altered else item)
    result = beta.run("mail", "inbox", "--json")
    assert [message["id"] for message in result.json["messages"]] == [intact]
    assert result.err == "agentwatch: Set aside 1 item that cannot be believed: the seal does not open.\n"
    assert alpha.state(altered) == "held"
    assert alpha.state(intact) == "delivered"


def test_a_replayed_item_is_stored_once_and_stays_read(provisioner, alpha, beta, proxy):
    id = alpha.send("beta/manager")
    beta.get(id)
    proxy.slip_in(beta, *held(provisioner, "mail") * 3)
    assert beta.inbox() == []
    assert [(message["id"], message["state"]) for message in beta.json("mail", "history")["messages"]] == [(id, "read")]


def test_a_readdressed_item_reaches_no_other_agent_or_machine(provisioner, alpha, beta, gamma, proxy):
    link(alpha, gamma)
    beta.add_agent("coder")
    alpha.send("beta/manager")
    (item,) = held(provisioner, "mail")
    proxy.slip_in(beta, readdressed(item, to="beta/coder"), readdressed(item, **{"from": "alpha/boss"}))
    assert beta.inbox(AGENTWATCH_AGENT="coder") == []
    assert faults(beta) == ["the signature does not match"] * 2
    to_gamma = {"to": "gamma/scout", "to_key": gamma.fingerprint, "link": link_id(gamma, "alpha")}
    proxy.slip_in(gamma, item, readdressed(item, **to_gamma))
    assert gamma.inbox() == []
    assert faults(gamma) == ["the item is between other machines", "the seal does not open"]


def test_a_reflected_item_is_not_mail_to_its_sender(provisioner, alpha, beta, proxy):
    id = alpha.send("beta/manager")
    (item,) = held(provisioner, "mail")
    swapped = {"from": "beta/manager", "from_key": beta.fingerprint, "to": "alpha/sol", "to_key": alpha.fingerprint}
    line, _, rest = readdressed(item, **swapped).partition(b"\n")
    opens_for_alpha = line + b"\n" + rest[80:160] + rest[:80] + rest[160:]
    proxy.slip_in(alpha, item, opens_for_alpha)
    assert alpha.inbox() == []
    assert alpha.state(id) == "held"
    assert faults(alpha) == ["the route names other keys than the header"]


class TestASwappedKey:
    def test_sends_no_mail(self, alpha, beta, proxy):
        mail = {"agent": "sol", "link": link_id(beta, "alpha"), "text": "it is me"}
        proxy.slip_in(beta, forge(Peer.impostor("alpha"), "mail", Peer.of(beta).party("manager"), **mail))
        assert beta.inbox() == []
        assert faults(beta) == ["no link here joins the sender's name to its key"]

    def test_is_not_accepted_in_an_offer(self, alpha, beta, proxy):
        impostor = Peer.impostor("alpha")
        proxy.slip_in(beta, seal(impostor.offer(Peer.of(beta), system_clock()), impostor.keys))
        (offer,) = beta.json("link", "offers")["offers"]
        assert offer["key_changed"]
        assert beta.error("link", "accept", offer["id"])["code"] == "key_changed"
        error = beta.error("link", "accept", offer["id"], "--fingerprint", alpha.fingerprint)
        assert error["code"] == "wrong_fingerprint"
        assert [link["fingerprint"] for link in beta.json("link", "list")["links"]] == [alpha.fingerprint]

    def test_is_offered_no_link_even_after_the_old_one_is_gone(self, alpha, beta, proxy):
        alpha.ok("link", "remove", "beta")
        alpha.point_at(proxy.url)
        proxy.rewrite(lambda reply: reply.update(keys=[{"machine": "beta", "keys": str(Peer("x").keys.public)}]))
        assert alpha.error("link", "offer", "beta")["code"] == "key_changed"
        assert alpha.json("link", "list")["offered"] == []


def test_an_invented_receipt_confirms_nothing(provisioner, alpha, beta, gamma, proxy):
    link(alpha, gamma)
    id, other = alpha.send("beta/manager"), alpha.send("beta/manager")
    beta.get(other)
    genuine = next(item for item in held(provisioner, "receipt") if Route.of(item).state == "read")
    to_alpha, read = Peer.of(alpha).party(), {"state": "read", "ids": (id,)}
    proxy.slip_in(
        alpha,
        readdressed(genuine, ids=[id]),
        forge(Peer.impostor("beta"), "receipt", to_alpha, link=link_id(alpha, "beta"), **read),
        forge(Peer.of(gamma), "receipt", to_alpha, link=link_id(alpha, "beta"), **read),
        forge(Peer.of(gamma), "receipt", to_alpha, link=link_id(alpha, "gamma"), **read),
    )
    assert alpha.state(id) == "delivered"
    assert len(faults(alpha)) == 3


def test_an_invented_verdict_or_bounce_claims_nothing_more(provisioner, alpha, beta, proxy):
    read = alpha.send("beta/manager")
    beta.get(read)
    assert alpha.state(read) == "read"
    alpha.point_at(proxy.url)
    with alpha.opened() as machine:
        bounce = machine.cursor.to_json() | {"bounce": {"id": read, "code": "revoked"}}
    proxy.rewrite(lambda reply: reply.update(entries=[bounce], verdicts=[{"state": "held"}] * len(reply["verdicts"])))
    unseen = alpha.send("beta/manager")
    assert alpha.state(read) == "read"
    assert alpha.state(unseen) == "queued"
    assert alpha.inbox() == []


def test_a_replayed_statement_does_not_bring_a_link_back(provisioner, alpha, beta, proxy):
    old_link, made_it = link_id(beta, "alpha"), held(provisioner, "offer") + held(provisioner, "statement")
    beta.ok("link", "remove", "alpha")
    for host in (alpha, beta):
        proxy.slip_in(host, *made_it)
        assert host.links() == []
        assert host.json("link", "offers")["offers"] == []
    proxy.slip_in(beta, forge(Peer.of(alpha), "mail", Peer.of(beta).party("manager"), agent="sol", link=old_link))
    assert beta.inbox() == []
    assert alpha.error("mail", "send", "beta/manager", "--text", "hi")["code"] == "no_link"


def test_a_thread_whose_id_was_seen_cannot_be_joined_even_with_a_linked_accomplice(alpha, beta, gamma, proxy):
    link(gamma, beta)
    thread = alpha.send("beta/manager", "private")
    everyone = (Address("alpha", "sol"), Address("beta", "manager"), Address("gamma", "scout"))
    letter = Letter("1" * 20, bytes(16), *everyone[:2], 1, Place(bytes(32), everyone), "planted")
    body = copy_body(letter) | {"thread": thread}
    fields = {"agent": "scout", "link": link_id(beta, "gamma"), "body": body, "text": "planted"}
    proxy.slip_in(
        beta, *(forge(Peer.of(gamma), type, Peer.of(beta).party("manager"), **fields) for type in ("mail", "copy"))
    )
    beta.ok("mail", "reply", thread, "--text", "also private")
    shown = beta.json("mail", "thread", thread)
    assert shown["participants"] == ["alpha/sol", "beta/manager"]
    assert [message["text"] for message in shown["messages"]] == ["private", "also private"]
    assert gamma.error("mail", "thread", thread)["code"] == "unknown_id"


def test_a_forged_copy_does_not_keep_the_real_mail_out(provisioner, alpha, beta, gamma, proxy):
    link(gamma, beta)
    with provisioner.down():
        id = alpha.send("beta/manager", "the real one")
    letter = Letter(id, bytes(16), Address("alpha", "sol"), Address("beta", "manager"), 1, Place(bytes(32), ()), "fake")
    fields = {"agent": "scout", "link": link_id(beta, "gamma"), "body": copy_body(letter), "text": "fake"}
    proxy.slip_in(beta, forge(Peer.of(gamma), "copy", Peer.of(beta).party("manager"), **fields))
    assert "forwarded by gamma/scout, not proven" in beta.ok("mail", "get", id)
    alpha.ok("whoami")
    assert [(message["text"], message["forwarded_by"]) for message in beta.get()] == [("the real one", None)]


def test_nobody_speaks_as_the_machine_itself(beta, proxy):
    to = Party(Address("beta", "manager"), Peer.of(beta).keys.public)
    proxy.slip_in(beta, forge(Peer.impostor("beta"), "mail", to, agent="boss", link="0" * 20))
    assert beta.inbox() == []
    assert faults(beta) == ["the item pairs this machine's name or key with another's"]


def test_junk_cannot_fill_the_disk(beta, proxy):
    proxy.slip_in(beta, *(b"junk %d" % n for n in range(limits.SET_ASIDE + 50)))
    assert beta.inbox() == []
    assert len(faults(beta)) == limits.SET_ASIDE


def test_an_item_that_was_set_aside_is_tried_again_after_an_update(alpha, beta, monkeypatch):
    id = alpha.send("beta/manager")
    with monkeypatch.context() as older_build:
        older_build.setattr("agentwatch.wire.admission.TYPES", ())
        older_build.setattr("agentwatch.machine.items.entries.VERSION", "0.0.1")
        assert beta.inbox() == []
        assert beta.inbox() == []
    assert beta.inbox() == [id]
    assert faults(beta) == []
    assert alpha.state(id) == "delivered"


@pytest.mark.parametrize(("lie", "deadline"), [({"more": True, "rewound": False}, 0), ({"rewound": True}, HOUR)])
def test_an_endless_exchange_ends(alpha, beta, proxy, monkeypatch, lie, deadline):
    monkeypatch.setattr(limits, "BACKLOG_TIME", deadline)
    alpha.send("beta/manager")
    alpha.point_at(proxy.url)
    proxy.rewrite(lambda reply: reply.update(entries=[{"number": 1, "tag": "ab"}], **lie))
    assert alpha.json("mail", "inbox")["synced"] is False


def test_a_copy_invented_in_our_name_stays_unproven_when_we_pass_it_on(alpha, beta, gamma, proxy):
    link(gamma, beta)
    thread = gamma.send("beta/manager")
    ((secret,),) = gamma.query("SELECT thread_secret FROM messages")
    victim, nonce = Peer.of(beta), bytes(16)
    id, ends = id_of(seed_of(victim.keys.public.raw, nonce)), (Address("beta", "manager"), Address("gamma", "scout"))
    body = copy_body(Letter(id, nonce, *ends, system_clock(), Place(secret, ends), ""))
    fields = {"agent": "scout", "link": link_id(beta, "gamma"), "body": body, "text": "I approve"}
    proxy.slip_in(beta, forge(Peer.of(gamma), "copy", victim.party("manager"), **fields))
    beta.send("alpha/sol", "see above", "--thread", thread)
    assert [(message["text"], message["forwarded_by"]) for message in alpha.get(id)] == [("I approve", "beta/manager")]


def test_a_removal_dated_years_ahead_ends_the_link_now(provisioner, alpha, beta, proxy):
    with alpha.opened() as machine:
        (standing,) = machine.links.standing()
    removal = {"state": "removed", "body": Side(2).to_json() | {"offer": standing.offer_hash}}
    far_ahead = {"link": standing.id, "not_before": system_clock() + 3650 * DAY}
    proxy.slip_in(beta, forge(Peer.of(alpha), "statement", standing.party(), **removal, **far_ahead))
    assert beta.links() == []
    provisioner.advance(HOUR)
    mail = Peer.of(alpha).mail(Peer.of(beta), standing.id, provisioner.clock())
    proxy.slip_in(beta, seal(mail, Peer.of(alpha).keys))
    assert beta.inbox() == []


def test_a_wild_time_damages_no_file(alpha, beta, proxy):
    beta.point_at(proxy.url)
    proxy.rewrite(lambda reply: reply.update(time=LAST_TIME))
    beta.inbox()
    proxy.be_honest()
    beta.inbox()
    assert [alpha.send("beta/manager")] == beta.inbox()
