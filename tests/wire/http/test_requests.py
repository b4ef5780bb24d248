import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentwatch import errors, limits
from agentwatch.wire.http.requests import Request, sign, verify
from tests.support.parties import NOW, Peer

KEYS, HERE = Peer("alpha").keys, "0" * 20
REQUEST = Request("POST", "/v1/exchange?a=1", b"{}")
HEADERS = sign(REQUEST, KEYS, HERE, NOW)


@given(st.text(), st.binary(), st.integers(-limits.CLOCK_SKEW, limits.CLOCK_SKEW))
def test_a_signed_request_names_its_signer(target, body, skew):
    request = Request("POST", target, body)
    assert verify(request, sign(request, KEYS, HERE, NOW), HERE, NOW + skew) == KEYS.public


@pytest.mark.parametrize("change", [{"method": "PUT"}, {"target": "/v1/exchange?a=2"}, {"body": b"{ }"}])
def test_the_signature_covers_the_request(change):
    with pytest.raises(errors.BadSignature):
        verify(REQUEST._replace(**change), HEADERS, HERE, NOW)


@pytest.mark.parametrize("name", HEADERS)
def test_the_signature_covers_each_header(name):
    other = sign(REQUEST, Peer("beta").keys, "1" * 20, NOW + 1)
    with pytest.raises(errors.BadSignature):
        verify(REQUEST, HEADERS | {name: other[name]}, HERE, NOW)


def test_a_request_is_for_one_provisioner_and_one_time():
    with pytest.raises(errors.NotRegistered):
        verify(REQUEST, HEADERS, "1" * 20, NOW)
    for now in (NOW - limits.CLOCK_SKEW - 1, NOW + limits.CLOCK_SKEW + 1):
        with pytest.raises(errors.ClockSkew):
            verify(REQUEST, HEADERS, HERE, now)


@given(st.sampled_from(sorted(HEADERS)), st.text())
def test_arbitrary_headers_give_our_own_error(name, value):
    with pytest.raises((errors.BadSignature, errors.ClockSkew)):
        verify(REQUEST, HEADERS | {name: value}, HERE, NOW)
