import json

import pytest
import standardwebhooks

from agentwatch.doorbell import webhook
from agentwatch.errors import Usage
from agentwatch.times import SECOND, system_clock
from agentwatch.wire.names import Address


def test_the_reference_verifier_accepts_a_ring_and_no_altered_one():
    secret, body = webhook.new_secret(), webhook.body(Address("beta", "manager"), [], 0)
    headers = webhook.headers("msg_1", body, secret, system_clock())
    assert standardwebhooks.Webhook(secret).verify(body, headers)["ring"] == "agentwatch-mail"
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(secret).verify(body + b" ", headers)


@pytest.mark.parametrize("name", ["a", "a" * 32])
def test_a_ring_names_what_fits_into_20_kb(name):
    to, mail = Address(name, name), [webhook.Waiting(f"{n:020}", f"{name}/{name}") for n in range(1000)]
    body = webhook.body(to, mail[: webhook.fitting(to, mail)], len(mail))
    assert 18_500 < len(body) < 20_000
    assert json.loads(body)["count"] == 1000


@pytest.mark.parametrize("secret", ["", "hunter2", "whsec_", "whsec_c2hvcnQ=", "whsec_é" * 9, "whsec_" + "AAAA " * 9])
def test_a_secret_has_the_standard_form(secret):
    with pytest.raises(Usage):
        webhook.signing_key(secret)


@pytest.mark.parametrize(
    ("header", "delay"),
    [("120", 120 * SECOND), ("Thu, 01 Jan 1970 00:01:00 GMT", 59 * SECOND), ("soon", None), (None, None)],
)
def test_retry_after(header, delay):
    assert webhook.outcome(429, header, now=SECOND).retry_after == delay


def test_only_2xx_succeeds_and_410_declines():
    outcomes = [webhook.outcome(status, None, 0) for status in (200, 204, 302, 410, 500)]
    assert [outcome.ok for outcome in outcomes] == [True, True, False, False, False]
    assert [outcome.declined for outcome in outcomes] == [False, False, False, True, False]
