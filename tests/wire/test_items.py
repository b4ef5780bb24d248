import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.wire import items
from agentwatch.wire.items import Party, seal, unseal
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.routes import Route
from tests.support.parties import Peer

ALPHA, BETA, GAMMA = Peer("alpha"), Peer("beta"), Peer("gamma")
LINK = "0" * 20
MAIL = ALPHA.mail(BETA, LINK, text="the launch code")
SEALED = seal(MAIL, ALPHA.keys)


def with_route(sealed, **changes):
    line, _, rest = sealed.partition(b"\n")
    return json.dumps(json.loads(line) | changes, separators=(",", ":")).encode() + b"\n" + rest


@given(text=st.text(), nonce=st.binary(min_size=16, max_size=16), now=st.integers(0, 2**42))
def test_both_ends_open_what_was_sealed(text, nonce, now):
    sealed = seal(ALPHA.mail(BETA, LINK, now, text=text, nonce=nonce), ALPHA.keys)
    for reader in (ALPHA, BETA):
        item = unseal(sealed, reader.keys)
        assert item.text == text
        assert item.nonce == nonce
        assert item.sent_at == now
        assert item.route == Route.of(sealed)
        assert item.sender_keys == ALPHA.keys.public


def test_nobody_else_opens_it():
    assert b"launch" not in SEALED
    with pytest.raises(Malformed, match="between other machines"):
        unseal(SEALED, GAMMA.keys)
    with pytest.raises(Malformed, match="does not open"):
        unseal(with_route(SEALED, to_key=GAMMA.keys.public.fingerprint), GAMMA.keys)


def test_a_change_to_any_byte_that_the_recipient_reads_is_noticed():
    senders_key = range(SEALED.index(b"\n") + 81, SEALED.index(b"\n") + 161)
    for position in set(range(len(SEALED))) - set(senders_key):
        changed = bytearray(SEALED)
        changed[position] ^= 1
        with pytest.raises(Malformed):
            unseal(bytes(changed), BETA.keys)


def test_an_item_cut_anywhere_is_malformed():
    for length in range(len(SEALED)):
        with pytest.raises(Malformed):
            unseal(SEALED[:length], BETA.keys)


@given(st.binary() | st.binary().map(lambda tail: MAIL.route.line() + b"\n" + tail))
def test_arbitrary_bytes_are_malformed(data):
    with pytest.raises(Malformed):
        unseal(data, BETA.keys)
    with pytest.raises(Malformed):
        items.parse(data)


def test_the_signature_covers_even_the_fields_that_are_ignored():
    assert Route.of(with_route(SEALED, novelty=True)) == MAIL.route
    with pytest.raises(Malformed, match="signature"):
        unseal(with_route(SEALED, novelty=True), BETA.keys)
    from_a_later_build = items.parse(with_route(MAIL.signed, novelty=True))
    assert unseal(seal(from_a_later_build, ALPHA.keys), BETA.keys).text == "the launch code"


def test_nobody_can_sign_for_another():
    with pytest.raises(Malformed, match="signature"):
        unseal(seal(MAIL, GAMMA.keys), BETA.keys)


def test_nobody_can_take_anothers_id():
    stolen = GAMMA.mail(BETA, LINK, nonce=MAIL.nonce)
    assert stolen.route.id != MAIL.route.id
    with pytest.raises(Malformed, match="not the sender's to use"):
        unseal(seal(stolen._replace(signed=with_route(stolen.signed, id=MAIL.route.id)), GAMMA.keys), BETA.keys)


def test_the_largest_text_fits_whatever_it_holds():
    largest = ALPHA.mail(BETA, LINK, text="\0" * limits.TEXT_BYTES)
    assert len(unseal(seal(largest, ALPHA.keys), BETA.keys).text) == limits.TEXT_BYTES
    with pytest.raises(Malformed, match="past the limit"):
        ALPHA.mail(BETA, LINK, text="x" * (limits.TEXT_BYTES + 1))


def test_the_largest_receipt_fits_its_route():
    receipt = ALPHA.item("receipt", BETA.party(), link=LINK, state="delivered", ids=(LINK,) * limits.RECEIPT_IDS)
    assert len(Route.of(seal(receipt, ALPHA.keys)).ids) == limits.RECEIPT_IDS


def test_a_key_that_nothing_can_be_sealed_to_is_our_own_error():
    with pytest.raises(Malformed, match="nothing can be sealed"):
        seal(ALPHA.item("offer", Party(BETA.party().address, PublicKeys(bytes(64)))), ALPHA.keys)
