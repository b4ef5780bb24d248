"""Doorbells against a real receiver. The provisioner's clock is moved instead of waited for."""

import threading

import pytest
import standardwebhooks

from agentwatch import limits
from agentwatch.doorbell.webhook import new_secret
from agentwatch.times import DAY, HOUR, MINUTE, SECOND
from tests.support.browser import Browser
from tests.support.postgres import on_sqlite_only
from tests.support.servers import Answer, Receiver
from tests.support.shell import PATIENCE, until


@pytest.fixture
def rung(provisioner, doorbell):
    """Wait until the provisioner has recorded the n-th ring, and return it with the time to the next, if any."""

    def rung(number):
        until(lambda: len(provisioner.query("SELECT * FROM rings")) >= number)
        ((due, last),) = provisioner.query("SELECT due_at, (SELECT max(at) FROM rings) FROM doorbells")
        return doorbell.ring(number), due and due - last

    return rung


def wake(host, id):
    return host.json("mail", "status", id)["wake"]


def test_a_burst_of_200_is_two_rings(provisioner, alpha, beta, doorbell, rung):
    ids = [alpha.send("beta/manager")]
    rung(1)
    ids += alpha.send_many("beta/manager", ["more"] * 199)
    assert wake(alpha, ids[-1])["state"] == "delayed"
    assert rung(1)[1] == MINUTE
    provisioner.advance(MINUTE)
    second, reminder_in = rung(2)
    assert doorbell.ring(1).json["ids"] == ids[:1]
    assert second.json["count"] == 200
    assert second.json["ids"] == ids
    assert len(second.body) < 20_000
    assert reminder_in == 15 * MINUTE
    assert len(doorbell.requests) == 2


def test_a_ring_that_cannot_name_all_names_new_mail_and_gives_the_count(provisioner, alpha, beta, rung, monkeypatch):
    monkeypatch.setattr(limits, "FIRST_BATCH_BYTES", limits.BATCH_BYTES)  # So that all of it comes at once.
    old = alpha.send_many("beta/manager", ["more"] * 300)
    first = rung(1)[0].json
    assert first["count"] == 300
    assert first["ids"] == old[: len(first["ids"])]
    assert len(first["ids"]) < 300
    new = alpha.send("beta/manager")
    provisioner.advance(MINUTE)
    second = rung(2)[0].json
    assert second["ids"][-1] == new
    beta.get(*first["ids"], new)  # All that was named is read, so the rest rings at once.
    assert rung(3)[0].json["ids"] == old[len(first["ids"]) :]


def test_a_ring_follows_reading_not_pulling(provisioner, alpha, beta, rung):
    id = alpha.send("beta/manager")
    beta.add_agent("coder")  # Pulls for every agent.
    for number, pause in enumerate((15 * MINUTE, HOUR, DAY, DAY), start=1):
        ring, next_in = rung(number)
        assert ring.json["ids"] == [id]
        assert next_in == pause
        provisioner.advance(pause)
    rung(5)
    beta.get(id)
    assert rung(5)[1] is None
    sent = alpha.json("mail", "send", "beta/manager", "--text", "new")
    assert sent["wake"]["state"] == "ringing"
    assert rung(6)[0].json["ids"] == [sent["id"]]


def test_a_failed_ring_is_retried_under_its_id_across_a_restart(provisioner, alpha, beta, doorbell, rung):
    doorbell.answer = lambda request: Answer(429, b"secret words", (("retry-after", "3600"),))
    id = alpha.send("beta/manager")
    first, retry_in = rung(1)
    assert retry_in == HOUR
    assert wake(alpha, id)["state"] == "failing"
    assert alpha.json("mail", "send", "beta/manager", "--text", "x")["wake"]["detail"].startswith(
        "the webhook answered 429;"
    )
    assert provisioner.ok("doorbell", "list").endswith(" · failing · the webhook answered 429\n")
    with provisioner.down():
        doorbell.answer = lambda request: Answer(204)
        provisioner.advance(HOUR)
    retry, next_in = rung(2)
    assert retry.headers["webhook-id"] == first.headers["webhook-id"]
    assert retry.json["count"] == 2
    assert wake(alpha, id)["state"] == "ringing"
    assert next_in == MINUTE


def test_mail_that_is_read_before_the_retry_does_not_ring(provisioner, alpha, beta, doorbell, rung):
    doorbell.answer = lambda request: Answer(503, headers=(("retry-after", "600"),))
    id = alpha.send("beta/manager")
    first, _ = rung(1)
    beta.get(id)
    assert rung(1)[1] is None
    provisioner.advance(HOUR)
    new = alpha.send("beta/manager")
    assert rung(2)[0].json["ids"] == [new]
    assert rung(2)[0].headers["webhook-id"] != first.headers["webhook-id"]


def test_a_ring_cut_off_by_a_crash_goes_again(provisioner, alpha, beta, doorbell):
    doorbell.answer = lambda request: provisioner.kill()
    alpha.send("beta/manager")
    first = doorbell.ring(1)
    doorbell.answer = lambda request: Answer()
    provisioner.advance(MINUTE)
    provisioner.start()
    assert doorbell.ring(2).headers["webhook-id"] == first.headers["webhook-id"]


def test_410_turns_the_doorbell_off_until_it_is_set_again(provisioner, alpha, beta, doorbell, rung):
    doorbell.answer = lambda request: Answer(410)
    id = alpha.send("beta/manager")
    assert rung(1)[1] is None
    assert wake(alpha, id)["state"] == "declined"
    doorbell.answer = lambda request: Answer(500)
    assert provisioner.run("doorbell", "test", "beta/manager").status == 1
    assert wake(alpha, id)["state"] == "declined"
    provisioner.ok("doorbell", "set", "beta/manager", "--url", doorbell.url)
    assert doorbell.ring(3).json["ids"] == [id]
    provisioner.ok("doorbell", "remove", "beta/manager")
    assert wake(alpha, id)["state"] == "none"
    assert provisioner.error("doorbell", "remove", "beta/manager")["code"] == "unknown_doorbell"


def test_an_hour_of_401_is_failing_all_along(provisioner, alpha, beta, doorbell, rung):
    doorbell.answer = lambda request: Answer(401)
    id, start = alpha.send("beta/manager"), provisioner.clock()
    for number in range(1, 5):
        rung(number)
        assert wake(alpha, id)["state"] == "failing"
        provisioner.advance(15 * MINUTE)
    sent = alpha.json("mail", "send", "beta/manager", "--text", "x")["wake"]
    assert sent["state"] == "failing"
    assert "answered 401" in sent["detail"]
    assert provisioner.clock() - start >= HOUR
    assert "the webhook answered 401" in Browser.logged_in(provisioner).get("/machines/beta").text


@on_sqlite_only
def test_a_redirect_is_not_followed(alpha, beta, doorbell, rung):
    doorbell.answer = lambda request: Answer(307, headers=(("location", "/elsewhere"), ("retry-after", "600")))
    id = alpha.send("beta/manager")
    rung(1)
    assert [request.path for request in doorbell.requests] == ["/"]
    assert wake(alpha, id)["state"] == "failing"


def test_an_open_wait_holds_the_ring(provisioner, alpha, beta, rung):
    beta.start("wait", "mail")
    until(lambda: provisioner.query("SELECT * FROM listeners"))
    before = provisioner.clock()
    id = alpha.send("beta/manager")
    assert provisioner.query("SELECT due_at FROM doorbells")[0][0] >= before + 60 * SECOND
    provisioner.advance(MINUTE)
    assert rung(1)[0].json["ids"] == [id]


def test_past_the_budget_rings_merge_and_wait(provisioner, alpha, beta, rung):
    provisioner.ok("limits", "rings_per_hour=1")
    id = alpha.send("beta/manager")
    rung(1)
    beta.get(id)
    ids = [alpha.send("beta/manager") for _ in range(2)]
    assert wake(alpha, ids[0])["state"] == "delayed"
    assert rung(1)[1] == HOUR
    provisioner.advance(HOUR)
    assert rung(2)[0].json["ids"] == ids


def test_a_clock_that_goes_back_blocks_no_ring(provisioner, alpha, beta, rung):
    alpha.send("beta/manager")
    rung(1)
    provisioner.advance(-3 * DAY)
    assert rung(2)[0].json["count"] == 1


def test_a_clock_that_goes_back_delays_no_retry(provisioner, alpha, beta, doorbell, rung):
    doorbell.answer = lambda request: Answer(503, headers=(("retry-after", "600"),))
    id = alpha.send("beta/manager")
    rung(1)
    provisioner.advance(-2 * HOUR)
    assert rung(2)[0].json["ids"] == [id]


def test_a_slow_webhook_delays_no_other(provisioner, alpha, beta, doorbell):
    arrived, release = threading.Event(), threading.Event()
    doorbell.answer = lambda request: (arrived.set(), release.wait(PATIENCE), Answer())[-1]
    alpha.send("beta/manager")
    assert arrived.wait(PATIENCE)
    secret = new_secret()
    with Receiver() as quick:
        as_saved = f"\ufeff{secret}\r\n".encode()
        set_up = ["doorbell", "set", "alpha/sol", "--url", quick.url, "--secret-file", "-"]
        assert provisioner.json(*set_up, stdin=as_saved)["secret"] is None
        id = beta.send("alpha/sol")
        assert standardwebhooks.Webhook(secret).verify(quick.ring(1).body, quick.ring(1).headers)["ids"] == [id]
    assert provisioner.query("SELECT * FROM rings WHERE agent = 'manager'") == []
    release.set()


def test_a_lost_vault_key_fails_the_ring_and_is_named(provisioner, alpha, beta, doorbell):
    (provisioner.data / "vault.key").unlink()
    id = alpha.send("beta/manager")
    provisioner.advance(MINUTE)  # No other host steps in.
    until(lambda: wake(alpha, id)["state"] == "failing")
    assert "vault.key" in provisioner.log.read_text()
    assert doorbell.requests == []
    assert "vault.key" in provisioner.error("doorbell", "test", "beta/manager", status=65)["message"]
