"""Well-formed records with one field replaced by any JSON: the result is a value or `Malformed`, never a crash."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentwatch.errors import Malformed
from agentwatch.wire import items, threads
from agentwatch.wire.encoding import from_base64, to_base64, to_json
from agentwatch.wire.exchange import Ask, Bounce, Cursor, Entry, Post, Reply, Verdict, Wake
from agentwatch.wire.fields import Fields
from agentwatch.wire.links import Links
from agentwatch.wire.reasons import Reason
from agentwatch.wire.routes import Route
from tests.support.parties import Peer

ALPHA, BETA = Peer("alpha"), Peer("beta")
ID, CURSOR = "0" * 20, Cursor(7, "ab")
ASK = Ask("0.1.0", CURSOR, (Post(b"one", ID, True), Post(b"two")), ("sol",), ("old",), ("beta",), (ID,))
REPLY = Reply(
    verdicts=(Verdict("held", wake=Wake("ringing", "now")), Verdict("refused", Reason("box_bytes", 9))),
    entries=(Entry(CURSOR, b"item", unread=True), Entry(CURSOR, bounce=Bounce(ID, Reason("revoked"))), Entry(CURSOR)),
    more=True,
    keys={"beta": BETA.keys.public},
    wakes={ID: Wake("none", "")},
)
MAIL = ALPHA.mail(BETA, ID, nonce=bytes(16))
COPY = ALPHA.item("copy", BETA.party("x"), agent="sol", link=ID, body=threads.copy_body(threads.read_mail(MAIL)))

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(["\ud800", 10**30, ID])
ANY_JSON = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4)


@st.composite
def spoiled(draw, value):
    """The JSON value with one part of it replaced."""
    if not value or not isinstance(value, dict | list) or draw(st.integers(0, 7)) == 0:
        return draw(ANY_JSON)
    copy = value.copy()
    place = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    copy[place] = draw(spoiled(copy[place]))
    return copy


def spoiled_line(line):
    return spoiled(json.loads(line)).map(lambda value: json.dumps(value).encode())


def spoiled_header(item):
    route, header, text = item.signed.split(b"\n")
    return spoiled_line(header).map(lambda header: b"\n".join((route, header, text)))


def test_an_exchange_survives_the_wire():
    assert Ask.from_json(Fields.parse(to_json(ASK.to_json()))) == ASK
    assert Reply.from_json(Fields.parse(to_json(REPLY.to_json())), ASK) == REPLY


@given(spoiled_line(to_json(ASK.to_json())))
def test_asks(data):
    with suppress(Malformed):
        ask = Ask.from_json(Fields.parse(data))
        assert Ask.from_json(Fields.parse(to_json(ask.to_json()))) == ask


@given(spoiled_line(to_json(REPLY.to_json())))
def test_replies(data):
    with suppress(Malformed):
        assert len(Reply.from_json(Fields.parse(data), ASK).verdicts) == len(ASK.posts)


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
        assert (link.keys, link.mine, link.theirs.number >= 0) == (ALPHA.keys.public, None, True)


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
