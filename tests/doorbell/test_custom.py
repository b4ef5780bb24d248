import json
from urllib.parse import parse_qsl

import pytest

from agentwatch import limits
from agentwatch.doorbell import custom, ring
from agentwatch.errors import Malformed, Usage
from agentwatch.wire.names import Address

IDS = ["0" * 20, "1" * 20]
TO = Address("beta", "manager")
RING = ring.body(TO, [ring.Waiting(id, "alpha/sol") for id in IDS], 3)
FORM = "Content-Type: Application/X-WWW-Form-Urlencoded; charset=utf-8"


def request(body, headers="", ring_body=RING):
    checked = custom.typed_headers(headers)
    return custom.request(checked, custom.typed_body(body, checked), "msg_1", ring_body)


def test_values_are_strings_in_json():
    _, content = request('{"a": {"text": "é {{ids}}"}, "b": ["{{ count }}", "{{agent}}", "\\\\{{ring_id}}"]}')
    assert json.loads(content) == {"a": {"text": f"é {IDS[0]} {IDS[1]}"}, "b": ["3", "manager", "\\msg_1"]}


@pytest.mark.parametrize("between", ["&", "\n", "&\r\n  ", "\r"])
def test_values_are_whole_fields_in_a_form(between):
    _, content = request(between.join(["token=a%26b", "v[ids]={{ids}}", "say=é {{agent}}"]) + "\r\n", FORM)
    assert b" " not in content
    assert parse_qsl(content.decode("ascii")) == [("token", "a&b"), ("v[ids]", " ".join(IDS)), ("say", "é manager")]


@pytest.mark.parametrize(("media_type", "end"), [("text/plain", b"\n"), ("multipart/form-data; boundary=x", b"\r\n")])
@pytest.mark.parametrize("saved", ["a\n{{agent}}", "\r\na\r\n{{agent}}\r\n\r\n"])
def test_an_editors_line_ends_do_not_matter(saved, media_type, end):
    assert request(saved, f"content-type: {media_type}")[1] == b"a" + end + b"manager"


def test_headers_are_filled_in_and_stay_valid_in_a_test_ring():
    typed = "# From the console\r\n\r\n X-Key :\ta: b \r\nX-Mail: ids {{ids}}\r\nIdempotency-Key:{{ring_id}}\r\n"
    headers, _ = request("", typed, ring.trial_body(TO))
    assert headers == {"x-key": "a: b", "x-mail": "ids", "idempotency-key": "msg_1"}


@pytest.mark.parametrize(("agent", "id"), [('a"b', IDS[0]), ("a", 'x", "y": "'), ("a", "{{agent}}")])
def test_a_value_that_could_be_more_than_text_is_never_filled_in(agent, id):
    with pytest.raises(Malformed):
        request('"{{agent}} {{ids}}"', ring_body=ring.body(Address("b", agent), [ring.Waiting(id, "a/b")], 1))


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        ('{"key": "hunter2",\n "n": {{count}}}', "", "not valid JSON at line 2"),
        ("token=hunter2", "", "not valid JSON at line 1"),
        ("[" * 8000, "Content-Type: application/vnd.api+json", "not valid JSON"),
        ('{"key": "hunter2="}', FORM, "not a form"),
        ('{"key": "hunter2",\n "text": "{{text}}"}', "", "Line 2 of the body has {{text}}"),
        ("h\0u\0", "Content-Type: text/plain", "zero byte"),
        (f'"{"x" * limits.TEMPLATE_BYTES}"', "", "limit for the body"),
        ("{}", "A: b\nhunter2", "Line 2 of the headers is not a header"),
        ("{}", "X-Key: hunter2é", "Line 1 of the headers is not a header"),
        ("{}", "X-Key: ", "Line 1 of the headers is not a header"),
        ("{}", "X-Key: {{secret}}", "Line 1 of the headers has {{secret}}"),
        ("{}", "X-Key: hunter2\nx-key: hunter2", "Line 2 of the headers repeats"),
        ("{}", "Host: hunter2", "sets host"),
        ("{}", "Content-Length: 2", "sets content-length"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_placed_and_not_quoted(body, headers, cause):
    with pytest.raises(Usage) as refusal:
        request(body, headers)
    assert cause in refusal.value.message
    assert "hunter2" not in str(refusal.value.to_json())
