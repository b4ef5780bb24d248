"""When an offer accepts itself: each test breaks one condition of a case that does."""

import pytest

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.wire import link_requests
from agentwatch.wire.links import Side
from tests.support.parties import NOW, Peer, linked


class Case:
    def __init__(self):
        self.bot, self.taylor = Peer("bot"), Peer("taylor")
        self.key = self.bot.keys.public.fingerprint
        asking = self.bot.item("request", self.taylor.party(), body={"user": "alice", "grant": "mail.sessions"})
        self.request = link_requests.read(asking, self.key, NOW)

    def offer(self, by=None, **side):
        item = (by or self.taylor).item("offer", self.bot.party(), body=Side(**{"user": "alice"} | side).to_json())
        self.bot.links.apply(item)
        return self.bot.links.get(item.route.id)

    def answered(self, offer, by=None, answer="approved"):
        body = {"answer": answer, "offer": offer.id}
        item = (by or self.taylor).item("answer", self.bot.party(), link=self.request.id, body=body)
        return link_requests.answered(self.request, item, self.key)

    def accepts(self, offer, request=None, now=NOW):
        return link_requests.accepts_itself(offer, request or self.answered(offer), self.bot.links, now)


@pytest.fixture
def case():
    case = Case()
    assert case.accepts(case.offer())
    return case


def test_the_offer_is_signed_by_the_machine_that_was_asked(case):
    assert not case.accepts(case.offer(Peer.impostor("taylor")))
    assert not case.accepts(case.offer(Peer("other", case.taylor.keys)))
    assert not case.accepts(case.offer(user="bob"))


def test_that_machines_approved_answer_names_it(case):
    offer = case.offer()
    assert not case.accepts(offer, case.request)
    assert not case.accepts(offer, case.answered(case.offer()))
    assert not case.accepts(offer, case.answered(offer, answer="rejected"))
    with pytest.raises(Malformed):
        case.answered(offer, by=Peer.impostor("taylor"))


def test_the_answer_is_to_this_machines_own_request(case):
    offer = case.offer()
    assert not case.accepts(offer, case.answered(offer)._replace(is_ours=False))
    theirs = case.taylor.item("request", case.bot.party(), body={"grant": "mail.sessions"})
    case.request = link_requests.read(theirs, case.key, NOW)
    with pytest.raises(Malformed):  # Nobody answers their own request.
        case.answered(offer)


def test_the_request_has_not_expired(case):
    assert case.accepts(case.offer(), now=NOW + limits.REQUEST_LIFE - 1)
    assert not case.accepts(case.offer(), now=NOW + limits.REQUEST_LIFE)


@pytest.mark.parametrize("grants", [(), ("mail.list",), ("mail.sessions", "boards.all:read")])
def test_the_offer_gives_exactly_mail(case, grants):
    assert not case.accepts(case.offer(grants=grants))


def test_the_key_has_not_changed(case):
    linked(case.bot, Peer.impostor("taylor"))
    assert not case.accepts(case.offer())


def test_the_first_answer_stands(case):
    offer = case.offer()
    case.request = case.answered(offer, answer="rejected")
    assert case.answered(offer).answer == "rejected"
