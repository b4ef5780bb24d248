"""Well-formed records with one field replaced by any JSON: the result is a value or `Malformed`, never a crash."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentwatch.errors import Malformed
from agentwatch.wire import items, threads
from agentwatch.wire.encoding import from_base64, to_base64, to_json
from agentwatch.wire.fields import Fields
from agentwatch.wire.http.exchange import Bounce, Cursor, Entry, ExchangeRequest, ExchangeResponse, Post, Verdict, Wake
from agentwatch.wire.links import Links
from agentwatch.wire.reasons import Reason
from agentwatch.wire.release.downloads import Download
from agentwatch.wire.release.manifests import Manifest, verified
from agentwatch.wire.routes import Route
from tests.support.parties import Peer
from tests.support.releases import KEY, OTHER_KEY
from tests.support.spoiling import spoiled_header, spoiled_line

ALPHA, BETA = Peer("alpha"), Peer("beta")
ID, CURSOR = "0" * 20, Cursor(7, "ab")
ASK = ExchangeRequest("0.1.0", CURSOR, (Post(b"one", ID, True), Post(b"two")), ("sol",), ("old",), ("beta",), (ID,))
REPLY = ExchangeResponse(
    verdicts=(Verdict("held", wake=Wake("ringing", "now")), Verdict("refused", Reason("box_bytes", 9))),
    entries=(Entry(CURSOR, b"item", unread=True), Entry(CURSOR, bounce=Bounce(ID, Reason("revoked"))), Entry(CURSOR)),
    more=True,
    keys={"beta": BETA.keys.public},
    wakes={ID: Wake("none", "")},
)
MAIL = ALPHA.mail(BETA, ID, nonce=bytes(16))
COPY = ALPHA.item("copy", BETA.party("x"), agent="sol", link=ID, body=threads.copy_body(threads.read_mail(MAIL)))
SIGNER = KEY.successor(OTHER_KEY.seed)
MANIFEST = Manifest(
    "stable", "1.0", 7, 9, Download("a.tar.gz", 5, "0" * 64), True, "1" * 64, SIGNER.public, SIGNER.handovers
)


def test_an_exchange_survives_the_wire():
    assert ExchangeRequest.from_json(Fields.parse(to_json(ASK.to_json()))) == ASK
    assert ExchangeResponse.from_json(Fields.parse(to_json(REPLY.to_json())), ASK) == REPLY


@given(spoiled_line(to_json(ASK.to_json())))
def test_asks(data):
    with suppress(Malformed):
        ask = ExchangeRequest.from_json(Fields.parse(data))
        assert ExchangeRequest.from_json(Fields.parse(to_json(ask.to_json()))) == ask


@given(spoiled_line(to_json(REPLY.to_json())))
def test_replies(data):
    with suppress(Malformed):
        assert len(ExchangeResponse.from_json(Fields.parse(data), ASK).verdicts) == len(ASK.posts)


@given(spoiled_line(MAIL.route.line()))
def test_routes(line):
    with suppress(Malformed):
        route = Route.of(line + b"\n")
        assert Route.of(route.line() + b"\n") == route


@given(spoiled_header(COPY))
def test_copies(signed):
    with suppress(Malformed):
        assert threads.read_copy(items.parse(signed)).place.thread == MAIL.route.id


@given(spoiled_header(ALPHA.offer(BETA)))
def test_offers(signed):
    links = Links(BETA.keys.public.fingerprint)
    with suppress(Malformed):
        links.apply(items.parse(signed))
    for link in links:
        assert link.keys == ALPHA.keys.public
        assert link.mine is None
        assert link.theirs.number >= 0


@given(spoiled_line(MANIFEST.to_bytes()))
def test_manifests(data):
    signature = SIGNER.sign(MANIFEST.to_bytes()).encode()
    assert verified(MANIFEST.to_bytes(), signature, KEY.public, "stable") == MANIFEST
    with pytest.raises(Malformed):
        verified(data, signature, KEY.public, "stable")
    with suppress(Malformed):
        manifest = verified(data, SIGNER.sign(data).encode(), KEY.public, "stable")
        assert Manifest.parse(manifest.to_bytes()) == manifest
        assert manifest.key == SIGNER.public
        assert {"/", "\0"}.isdisjoint(manifest.tarball.name + manifest.version)


@given(st.binary())
def test_bytes(data):
    assert from_base64(to_base64(data)) == data
    with suppress(Malformed):
        assert data.lstrip().startswith(b"{") == bool(Fields.parse(data))


@pytest.mark.parametrize(
    "data", [b"[" * 100_000, b'{"n": ' + b"9" * 5000 + b"}", b'{"n": true}', b'{"n": 1.0}', b"\xff"]
)
def test_json_that_trips_parsers(data):
    with pytest.raises(Malformed):
        Fields.parse(data).number("n")
