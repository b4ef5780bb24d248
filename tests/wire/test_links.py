"""The rules of links, and of what is admitted over them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentwatch import limits
from agentwatch.errors import Malformed, NoLink
from agentwatch.times import DAY, HOUR
from agentwatch.wire.admission import admit, kind_of
from agentwatch.wire.names import Address
from tests.support.parties import NOW, Peer, linked


@pytest.fixture
def a():
    return Peer("alpha")


@pytest.fixture
def b():
    return Peer("beta")


def admitted(peer, item, now=NOW):
    admit(item, peer.party(), peer.links, now)
    return True


def test_a_link_stands_once_both_sides_have_signed(a, b):
    offer = a.offer(b)
    b.links.apply(offer)
    assert [link.id for link in b.links.offers_received(NOW)] == [offer.route.id]
    assert b.links.standing() == []
    with pytest.raises(Malformed):
        admitted(b, a.mail(b, offer.route.id))
    b.links.apply(b.statement(a, offer))
    assert b.links.offers_received(NOW) == []
    assert [link.machine for link in b.links.standing()] == ["alpha"]
    assert admitted(b, a.mail(b, offer.route.id))


@given(st.lists(st.integers(0, 2)), st.permutations(range(3)))
def test_the_highest_number_wins_in_any_order(replays, order):
    a, b = Peer("alpha"), Peer("beta")
    offer = linked(a, b)
    statements = [a.statement(b, offer, number=n, grants=(f"grant{n}",)) for n in (2, 3, 4)]
    for index in (*order, *replays):
        b.links.apply(statements[index])
        b.links.apply(offer)
    assert b.links.get(offer.route.id).holds == ("grant4",)


def test_removal_is_final(a, b):
    offer = linked(a, b)
    b.links.apply(a.statement(b, offer, state="removed", number=2))
    b.links.apply(a.statement(b, offer, number=3))
    assert b.links.standing() == []


def test_an_acceptance_is_for_one_offer_from_one_key_in_time(a, b):
    offer, other = a.offer(b), a.offer(b)
    a.links.apply(offer)
    body = {"number": 1, "grants": [], "offer": other.hash}
    for statement in (
        b.item("statement", a.party(), link=offer.route.id, body=body),
        Peer.impostor("beta").statement(a, offer),
        b.statement(a, offer, now=NOW + 8 * DAY),
    ):
        with pytest.raises(Malformed):
            a.links.apply(statement)
    assert a.links.standing() == []


def test_a_pin_outlives_its_link_and_only_our_own_signature_moves_it(a, b):
    offer = linked(a, b)
    b.links.apply(b.statement(a, offer, state="removed", number=2))
    new = Peer.impostor("alpha")
    b.links.apply(new.offer(b))
    assert b.links.key_changed("alpha", new.keys.public)
    linked(new, b, NOW + HOUR)
    assert not b.links.key_changed("alpha", new.keys.public)
    assert b.links.key_changed("alpha", a.keys.public)


def test_pinning_a_new_key_ends_the_link_with_the_old_one(a, b):
    old = linked(a, b)
    new = linked(Peer.impostor("alpha"), b, NOW + HOUR)
    assert [link.id for link in b.links.standing()] == [new.route.id]
    with pytest.raises(NoLink):
        admitted(b, a.mail(b, old.route.id, NOW + 2 * HOUR), NOW + 2 * HOUR)


def test_after_a_removal_only_earlier_mail_and_receipts_are_admitted(a, b):
    offer = linked(a, b)
    link = offer.route.id
    b.links.apply(b.statement(a, offer, NOW + 10, state="removed", number=2))
    assert admitted(b, a.mail(b, link, NOW + 10))
    assert admitted(b, a.item("receipt", b.party(), NOW + 11, link=link, state="read"))
    with pytest.raises(NoLink):
        admitted(b, a.mail(b, link, NOW + 11))


def test_the_giver_enforces_its_grants(a, b):
    offer = linked(a, b)
    b.links.apply(b.statement(a, offer, number=2, grants=()))
    with pytest.raises(NoLink):
        admitted(b, a.mail(b, offer.route.id))


def test_a_link_vouches_for_one_name_and_one_key(a, b):
    link = linked(a, b).route.id
    for sender in (Peer.impostor("alpha"), Peer("gamma", a.keys), Peer("beta", a.keys)):
        with pytest.raises(Malformed):
            admitted(b, sender.mail(b, link))


def test_old_and_unknown_items_are_not_admitted(a, b):
    link = linked(a, b).route.id
    assert admitted(b, a.mail(b, link), NOW + limits.HOLD)
    with pytest.raises(Malformed, match="expired"):
        admitted(b, a.mail(b, link), NOW + limits.HOLD + HOUR)
    with pytest.raises(Malformed, match="knows no item of the type telegram"):
        admitted(b, a.item("telegram", b.party(), link=link))


def test_a_sender_cannot_claim_a_kind(a, b):
    offer = linked(a, b)
    assert kind_of(Address("alpha", "board"), b.links.get(offer.route.id)) == "agent"
    assert kind_of(Address("alpha", "assistant"), b.links.get(offer.route.id)) == "agent"
    assert kind_of(Address("assistant", "chat"), None) == "assistant"
    b.links.apply(a.statement(b, offer, number=2, user="operator"))
    assert kind_of(Address("alpha", "board"), b.links.get(offer.route.id)) == "agent"
    to_a_tunnel = b.offer(a)
    b.links.apply(to_a_tunnel)
    b.links.apply(a.statement(b, to_a_tunnel, user="operator"))
    assert kind_of(Address("alpha", "board"), b.links.get(to_a_tunnel.route.id)) == "board"
