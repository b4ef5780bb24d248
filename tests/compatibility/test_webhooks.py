"""Webhooks across an upgrade: those that a release stored, and its machines beside the kinds that it does not know."""

from contextlib import closing

import pytest
import standardwebhooks
from cryptography.fernet import Fernet

from agentwatch.doorbell import webhook
from agentwatch.times import system_clock
from tests.compatibility.test_fixtures import FOLDER, Kept
from tests.support.servers import Answer, Receiver
from tests.support.shell import until


@pytest.fixture
def kept(tmp_path):
    with closing((kept := Kept(FOLDER / "0.1.0+39d4475.tar.xz", tmp_path)).provisioner):
        yield kept


def test_a_stored_doorbell_and_alert_webhook_are_still_signed_webhooks(kept):
    provisioner, secret = kept.provisioner, webhook.new_secret()
    vault = Fernet((provisioner.data / "vault.key").read_bytes())
    with Receiver() as receiver:
        url, locked = (vault.encrypt(text.encode()).decode() for text in (receiver.url, secret))
        assert provisioner.query("SELECT version_num FROM alembic_version") == [("0005",)]
        provisioner.query("UPDATE doorbells SET url = ?, secret = ?", receiver.url, locked)
        columns = "host, url, secret, told, is_failing"
        provisioner.query(f"INSERT INTO alert_hooks ({columns}) VALUES ('host', ?, ?, '', 0)", url, locked)
        provisioner.clock = system_clock  # The verifier goes by that.
        provisioner.ok("doorbell", "test", "beta/manager")
        provisioner.ok("alert", "test")
    verify = standardwebhooks.Webhook(secret).verify
    assert [verify(request.body, request.headers)["test"] for request in receiver.requests] == [True, True]


def test_its_cli_is_told_how_a_new_kind_of_doorbell_fares(kept):
    kept.serve()
    with Receiver() as github:
        github.answer = lambda request: Answer(404)
        flags = ("--url", github.url, "--repo", "octo/app", "--workflow", "mail.yml", "--secret-file", "-")
        kept.provisioner.ok("doorbell", "set", "beta/manager", *flags, stdin=b"token")
        until(lambda: kept.provisioner.query("SELECT 1 FROM doorbells WHERE state = 'failing'"))
        wake = kept.old_cli(kept.alpha, "mail", "send", "beta/manager", "--text", "hi")["wake"]
    assert wake["state"] == "failing"
    assert "GitHub answered 404" in wake["detail"]
