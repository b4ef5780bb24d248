"""Names, ids and addresses as people and agents type them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentwatch.errors import AmbiguousId, Usage
from agentwatch.wire import ids, names
from agentwatch.wire.http import urls
from agentwatch.wire.names import Address

ID = "01abcdefghjkmnpqrstv"


@pytest.mark.parametrize("typed", [f" {ID} ", ID.upper(), f'"{ID}",', f"'{ID}'", f"`{ID}`.", f'["{ID}"]', f"{ID}\r\n"])
def test_a_pasted_id_reads_as_the_clean_one(typed):
    assert ids.typed_id(typed) == ID


def test_letters_that_look_like_digits_are_digits():
    assert ids.typed_id("OIl23456") == "01123456"


@pytest.mark.parametrize("typed", ["", "abcdefg", ID + "0", "abcdefgu", "abcd%efgh"])
def test_what_is_no_id_is_a_usage_error(typed):
    with pytest.raises(Usage, match="is not an id"):
        ids.typed_id(typed)


def test_a_prefix_must_be_unique():
    assert ids.complete("aaaa", ["aaaab", "aaaab", "b"]) == "aaaab"
    assert ids.complete("c", ["aaaab"]) is None
    with pytest.raises(AmbiguousId, match="aaaab, aaaac"):
        ids.complete("aaaa", ["aaaac", "aaaab"])


@given(st.binary(min_size=32, max_size=32))
def test_what_is_printed_can_be_typed_back_without_case_or_dashes(data):
    id, fingerprint, code = ids.id_of(data), ids.fingerprint_of(data), ids.code_of(data)
    assert ids.ID.fullmatch(id)
    assert ids.FINGERPRINT.fullmatch(fingerprint)
    assert ids.CODE.fullmatch(code)
    assert ids.typed_id(id.upper()) == id
    assert ids.typed_fingerprint(fingerprint.upper().replace("-", " ")) == fingerprint
    assert ids.typed_code(code.lower().replace("-", "")) == code


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        ("Beta/Manager", "beta/manager"),
        (" beta / manager, ", "beta/manager"),
        ("coder", "alpha/coder"),
        ("Assistant", "assistant/chat"),
    ],
)
def test_addresses(typed, address):
    assert names.agent_address(typed, home="alpha") == Address.of(address)


@pytest.mark.parametrize("typed", ["", "/", "beta/", "/x", "a/b/c", "-b/x", "b/x y", "b/é", "b/" + "x" * 33, "b/x\ny"])
def test_what_is_no_address_is_a_usage_error(typed):
    with pytest.raises(Usage):
        names.agent_address(typed, home="alpha")


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        (" HTTPS://Mail.Example.ORG/ ", "https://mail.example.org"),
        ("https://example.org:8443/Watch//", "https://example.org:8443/Watch"),
        ("http://LOCALHOST:1", "http://localhost:1"),
        ("http://[::1]:8750/", "http://[::1]:8750"),
    ],
)
def test_provisioner_urls(typed, url):
    assert urls.provisioner_url(typed) == url


@pytest.mark.parametrize(
    "typed",
    [
        "example.org",
        "ftp://example.org",
        "http://example.org",
        "http://127.0.0.1.example.org",
        "https://u:p@example.org",
    ],
)
def test_a_provisioner_is_https_or_loopback(typed):
    with pytest.raises(Usage):
        urls.provisioner_url(typed)


@given(st.text() | st.text().map("https://{}".format))
@pytest.mark.parametrize("read", [ids.typed_id, ids.typed_code, names.agent_address, urls.provisioner_url])
def test_any_text_is_read_to_a_fixed_point_or_is_a_usage_error(read, text):
    try:
        value = read(text)
    except Usage:
        return
    assert read(str(value)) == value
