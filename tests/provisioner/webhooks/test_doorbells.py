"""The routines' kinds against stand-ins, test rings, secrets, and the guard. All on loopback."""

import asyncio
import json
import socket
import ssl
from contextlib import closing

import pytest
import trustme

from agentwatch.doorbell.webhook import new_secret
from agentwatch.provisioner.core.vault import Vault
from agentwatch.provisioner.storage.opening import open_database
from agentwatch.provisioner.webhooks.client import WebhookClient
from agentwatch.provisioner.webhooks.targets import WebhookRequest
from agentwatch.times import HOUR, MINUTE, system_clock
from tests.support.browser import Browser
from tests.support.postgres import on_sqlite_only
from tests.support.servers import Answer, Receiver
from tests.support.shell import until

KEY = "the-routines-key"
PATHS = {"grok": "/automations/webhook/private-path", "claude": "/v1/claude_code/routines/private-path/fire"}


@pytest.fixture
def routine(provisioner, beta):
    with Receiver() as receiver:

        def set_up(kind, answer=None):
            receiver.answer = lambda request: answer or Answer()
            words = ["doorbell", "set", "beta/manager", "--url", receiver.url + PATHS[kind], "--secret-file", "-"]
            assert provisioner.json(*words, stdin=KEY.encode()) == {
                "agent": "beta/manager",
                "kind": kind,
                "secret": None,
            }
            return receiver

        yield set_up


def wake_after(provisioner, tries, sender, id):
    until(lambda: len(provisioner.query("SELECT * FROM rings")) >= tries)
    return sender.json("mail", "status", id)["wake"]


def test_a_grok_routine_gets_the_ring_and_says_later_or_paused_with_400(provisioner, alpha, routine):
    grok = routine("grok", Answer(400, b"Automation run rate limit exceeded", (("retry-after", "60"),)))
    id = alpha.send("beta/manager")
    assert wake_after(provisioner, 1, alpha, id)["state"] == "delayed"
    ring = grok.ring(1)
    assert ring.path == PATHS["grok"]
    assert ring.json["ids"] == [id]
    assert ring.headers["authorization"] == f"Bearer {KEY}"
    assert ring.headers["content-type"] == "application/json"
    assert "webhook-signature" not in ring.headers

    grok.answer = lambda request: Answer(400, b"Automation 0a1b is disabled")
    provisioner.advance(MINUTE)
    assert wake_after(provisioner, 2, alpha, id)["state"] == "declined"
    grok.answer = lambda request: Answer()  # Its owner switches it on again, and tells nobody.
    provisioner.advance(15 * MINUTE)
    assert wake_after(provisioner, 3, alpha, id)["state"] == "ringing"
    assert len(grok.requests) == 3


@on_sqlite_only
def test_a_claude_routine_gets_the_ring_as_text(provisioner, alpha, routine):
    claude = routine("claude", Answer(429, headers=(("retry-after", "3600"),)))
    id = alpha.send("beta/manager")
    assert wake_after(provisioner, 1, alpha, id)["state"] == "delayed"
    assert provisioner.query("SELECT due_at - (SELECT max(at) FROM rings) FROM doorbells") == [(HOUR,)]
    ring = claude.ring(1)
    assert list(ring.json) == ["text"]
    assert json.loads(ring.json["text"])["ids"] == [id]
    assert [ring.headers[name] for name in ("authorization", "anthropic-version", "anthropic-beta")] == [
        f"Bearer {KEY}",
        "2023-06-01",
        "experimental-cc-routine-2026-04-01",
    ]


def test_a_test_ring_shows_the_answer_spends_no_budget_and_ends_a_pause(provisioner, alpha, routine):
    provisioner.ok("limits", "rings_per_hour=1")
    claude = routine("claude", Answer(400, b"The routine is paused"))
    assert "answered 400 (paused)" in provisioner.error("doorbell", "test", "beta/manager")["message"]
    assert json.loads(claude.ring(1).json["text"]).items() >= {"ids": [], "count": 0, "test": True}.items()
    id = alpha.send("beta/manager")
    assert wake_after(provisioner, 2, alpha, id)["state"] == "declined"
    claude.answer = lambda request: Answer()
    assert provisioner.json("doorbell", "test", "beta/manager")["answer"] == "the routine answered 200"
    assert id in claude.ring(4).json["text"]
    assert provisioner.error("doorbell", "test", "alpha/sol")["code"] == "unknown_doorbell"


def test_a_key_is_in_no_file_output_or_page(provisioner, alpha, routine):
    routine("grok", Answer(401, KEY.encode()))  # It even quotes the key.
    shown = str(wake_after(provisioner, 1, alpha, alpha.send("beta/manager")))
    shown += "".join(provisioner.ok(*words.split()) for words in ("doorbell list", "audit", "status"))
    shown += Browser.logged_in(provisioner).get("/machines/beta").text + provisioner.log.read_text()
    assert KEY not in shown
    assert "private-path" not in shown
    assert shown.count("answered 401") >= 5
    assert KEY not in str(provisioner.query("SELECT * FROM doorbells"))


@on_sqlite_only
def test_a_routine_needs_its_key_and_tls(provisioner, beta):
    def refusal(url, *flags):
        return provisioner.error("doorbell", "set", "beta/manager", "--url", url, *flags, stdin=b"k", status=2)[
            "message"
        ]

    assert "needs its key" in refusal("http://127.0.0.1:1/", "--kind", "Grok")
    assert "plain HTTP" in refusal("http://routine.invalid" + PATHS["grok"], "--secret-file", "-")
    assert "whsec_" in refusal("http://127.0.0.1:1/", "--secret-file", "-")


def test_a_public_provisioner_calls_loopback_only_when_it_is_allowed_to(provisioner, alpha, beta, doorbell):
    provisioner.restart("--url", "https://provisioner.invalid")
    for command in (["doorbell", "set", "alpha/sol"], ["alert", "set"]):
        for url in (doorbell.url, doorbell.url.replace("127.0.0.1", "LOCALHOST")):
            assert provisioner.error(*command, "--url", url)["code"] == "private_address"
    # A form of the address that only the lookup unmasks.
    provisioner.ok("doorbell", "set", "alpha/sol", "--url", doorbell.url.replace("127.0.0.1", "2130706433"))
    assert "loopback address" in provisioner.error("doorbell", "test", "alpha/sol")["message"]
    id = alpha.send("beta/manager")
    assert "loopback address" in wake_after(provisioner, 2, alpha, id)["detail"]
    assert doorbell.connections == 0

    provisioner.restart("--allow-private-doorbells")
    provisioner.advance(MINUTE)
    assert doorbell.ring(1).json["ids"] == [id]


def test_a_name_is_looked_up_once_and_its_certificate_is_checked(tmp_path, monkeypatch):
    lookups, real_lookup = [], socket.getaddrinfo

    def lookup(host, *rest, **options):
        lookups.append(host)
        return [entry for ip in ("127.0.0.2", "127.0.0.1") for entry in real_lookup(ip, *rest, **options)]

    authority, context, vault = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Vault(tmp_path / "key")
    authority.issue_cert("hook.invalid").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    receiver = Receiver()  # It listens on the second address only.
    receiver.socket = context.wrap_socket(receiver.socket, server_side=True)
    monkeypatch.setattr(socket, "getaddrinfo", lookup)

    with closing(open_database(f"sqlite:///{tmp_path / 'db'}")) as database, database.writing() as db:
        secret = vault.lock(db, new_secret())

    def answer(host):
        call = WebhookRequest("webhook", f"https://{host}:{receiver.server_port}/", secret, True, "id", b"{}")
        return asyncio.run(WebhookClient(vault, system_clock).send(call)).answer

    with receiver:
        assert answer("hook.invalid") == "the webhook answered 200"
        assert lookups == [b"hook.invalid"]
        assert receiver.ring(1).headers["host"] == f"hook.invalid:{receiver.server_port}"
        assert answer("other.invalid") == "the receiver's certificate is not trusted"
