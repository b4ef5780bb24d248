import pytest

from agentwatch.doorbell import kinds
from agentwatch.errors import Usage
from agentwatch.times import SECOND


@pytest.mark.parametrize(
    ("url", "kind"),
    [
        ("https://api2.cursor.sh/automations/webhook/0a1b", "grok"),
        ("https://grok.com/hooks/0a1b", "grok"),
        ("https://api.anthropic.com/v1/claude_code/routines/trig_01AB/fire", "claude"),
        ("https://hooks.example.org/ring", "webhook"),
        ("https://notcursor.sh/ring", "webhook"),
        ("https://example.org/cursor.sh?next=/automations/webhook/", "webhook"),
    ],
)
def test_the_kind_is_guessed_from_the_url(url, kind):
    assert kinds.guess(url) == kind


@pytest.mark.parametrize(
    ("kind", "status", "content", "state"),
    [
        ("webhook", 200, b"", "ready"),
        ("webhook", 204, b"", "ready"),
        ("webhook", 302, b"", "failing"),
        ("webhook", 400, b"is disabled", "failing"),
        ("webhook", 410, b"", "off"),
        ("grok", 200, b"", "ready"),
        ("grok", 202, b"", "failing"),
        ("grok", 400, b'{"error": "Automation run rate limit exceeded"}', "limited"),
        ("grok", 400, b"Automation 0a1b is disabled", "paused"),
        ("grok", 400, b"something else", "failing"),
        ("grok", 401, b"", "failing"),
        ("grok", 410, b"", "failing"),
        ("claude", 200, b"", "ready"),
        ("claude", 400, b"", "paused"),
        ("claude", 401, b"", "failing"),
        ("claude", 429, b"", "limited"),
        ("claude", 503, b"", "failing"),
    ],
)
def test_what_an_answer_means(kind, status, content, state):
    outcome = kinds.outcome(kind, status, "", content, 0)
    assert outcome.state == state
    assert f"answered {status}" in outcome.answer


@pytest.mark.parametrize(
    ("header", "delay"),
    [("120", 120 * SECOND), ("Thu, 01 Jan 1970 00:01:00 GMT", 59 * SECOND), ("soon", None), ("", None)],
)
def test_retry_after(header, delay):
    assert kinds.outcome("claude", 429, header, b"", now=SECOND).retry_after == delay


@pytest.mark.parametrize("typed", ["k-1", " k-1\r\n", '"k-1"', "Bearer k-1", "Authorization: Bearer k-1"])
def test_a_routines_key_as_people_paste_it(typed):
    assert kinds.typed_secret("grok", typed) == "k-1"


@pytest.mark.parametrize("typed", ["", "hunter2\r\nx-other: header", "hunter2é"])
def test_a_key_that_is_no_header_value_is_refused_unquoted(typed):
    with pytest.raises(Usage) as refusal:
        kinds.typed_secret("claude", typed)
    assert "hunter2" not in str(refusal.value.to_json())
