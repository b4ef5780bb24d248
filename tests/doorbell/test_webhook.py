import json
from datetime import datetime, timezone

import pytest
import standardwebhooks

from agentwatch.doorbell import ring, webhook
from agentwatch.errors import BadSignature, ClockSkew, Usage
from agentwatch.times import MINUTE, system_clock
from agentwatch.wire.names import Address

SECRET, BODY = webhook.new_secret(), ring.body(Address("beta", "manager"), [], 0)


def test_the_reference_verifier_accepts_a_ring_and_no_altered_one():
    headers = webhook.headers("msg_1", BODY, SECRET, system_clock())
    assert standardwebhooks.Webhook(SECRET).verify(BODY, headers)["ring"] == "agentwatch-mail"
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(SECRET).verify(BODY + b" ", headers)


def test_what_the_reference_signs_is_verified_for_5_minutes_either_way():
    signature = standardwebhooks.Webhook(SECRET).sign("a", datetime.fromtimestamp(6000, timezone.utc), BODY.decode())
    headers = {"webhook-id": "a", "webhook-timestamp": "6000", "webhook-signature": f"v1,b2xkZXI= é {signature}"}
    assert [webhook.verify(headers, BODY, SECRET, at * MINUTE) for at in (95, 105)] == ["a", "a"]
    for now in (95 * MINUTE - 1, 105 * MINUTE + 1):
        with pytest.raises(ClockSkew):
            webhook.verify(headers, BODY, SECRET, now)
    for name in headers:
        with pytest.raises(BadSignature):
            webhook.verify(headers | {name: "6001"}, BODY, SECRET, 100 * MINUTE)


@pytest.mark.parametrize("name", ["a", "a" * 32])
def test_a_ring_names_what_fits_into_20_kb(name):
    to, mail = Address(name, name), [ring.Waiting(f"{n:020}", f"{name}/{name}") for n in range(1000)]
    body = ring.body(to, mail[: ring.fitting(to, mail)], len(mail))
    assert 18_500 < len(body) < 20_000
    assert json.loads(body)["count"] == 1000


@pytest.mark.parametrize("secret", ["", "hunter2", "whsec_", "whsec_c2hvcnQ=", "whsec_é" * 9, "whsec_" + "AAAA " * 9])
def test_a_secret_has_the_standard_form(secret):
    with pytest.raises(Usage):
        webhook.signing_key(secret)
