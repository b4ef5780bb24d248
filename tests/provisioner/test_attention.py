"""What needs attention, the alerts that say so, and the audit log."""

import pytest
import standardwebhooks

from agentwatch.times import DAY, HOUR, MINUTE, system_clock
from agentwatch.wire.exchange import Ask
from tests.support.browser import Browser, words
from tests.support.releases import ReleaseServer
from tests.support.servers import Answer, Receiver
from tests.support.shell import until


def kinds(provisioner):
    return [(concern["kind"], concern["machine"]) for concern in provisioner.json("status")["concerns"]]


@pytest.fixture
def alerts(provisioner):
    with Receiver() as receiver:
        receiver.secret = provisioner.json("alert", "set", "--url", f"{receiver.url}/private-path")["secret"]
        until(lambda: provisioner.query("SELECT checked_at FROM alert_hooks") != [(None,)])
        yield receiver


def test_each_concern_shows_on_the_first_page_until_it_ends(provisioner, alpha, beta, doorbell):
    browser = Browser.logged_in(provisioner)
    assert (kinds(provisioner), "Nothing needs attention" in words(browser.get("/"))) == ([], True)
    doorbell.answer = lambda request: Answer(410)
    id = alpha.send("beta/manager")
    until(lambda: kinds(provisioner) == [("doorbell", "beta")])
    provisioner.advance(13 * HOUR)
    assert kinds(provisioner) == [("doorbell", "beta"), ("unread_mail", "beta")]
    provisioner.advance(6 * DAY)
    with ReleaseServer(provisioner.data / "releases") as releases:
        releases.publish("2.0", now=system_clock() - 320 * DAY)
        beta.client().exchange(Ask("2.0"))
        assert kinds(provisioner) == [
            ("doorbell", "beta"),
            ("expiring_mail", "beta"),
            ("manifest", None),
            ("old_build", "alpha"),
        ]
        page = words(browser.get("/"))
        assert [concern["text"] in page for concern in provisioner.json("status")["concerns"]] == [True] * 4
        releases.publish("0.1.0")
    beta.get(id)
    provisioner.ok("doorbell", "remove", "beta/manager")
    assert provisioner.ok("status") == "Nothing needs attention.\n"


def test_an_alert_goes_when_a_concern_is_new_then_daily_and_when_all_is_well(provisioner, alpha, beta, alerts):
    def after(pause, number, told):
        """The alert of that number, once the provisioner has recorded how many concerns the operator knows of."""
        provisioner.advance(pause)
        until(lambda: len(provisioner.events("alert")) == number)
        until(lambda: len(provisioner.query("SELECT told FROM alert_hooks")[0][0].splitlines()) == told)
        return alerts.ring(number).json

    for_beta, for_alpha = alpha.send("beta/manager"), beta.send("alpha/sol")
    alerts.answer = lambda request: Answer(500)
    failed = after(13 * HOUR, 1, told=0)
    assert failed["concerns"] == provisioner.json("status")["concerns"]
    assert ("beta/manager has 1 unread mail" in failed["text"], alerts.ring(1).path) == (True, "/private-path")
    browser = Browser.logged_in(provisioner)
    until(lambda: "alert webhook is failing" in words(browser.get("/")))
    alerts.answer = lambda request: Answer()
    assert after(5 * MINUTE, 2, told=2)["count"] == 2

    alpha.get(for_alpha)
    after(5 * MINUTE, 2, told=1)  # One that ends is no news, but it is when it comes back.
    for_alpha = beta.send("alpha/sol")
    assert after(13 * HOUR, 3, told=2)["count"] == 2
    alpha.get(for_alpha)
    assert "waited 2 days" in after(DAY, 4, told=1)["text"]
    beta.get(for_beta)
    assert after(5 * MINUTE, 5, told=0)["text"].endswith("needs no attention.")


def test_the_alert_webhook_is_signed_secret_and_removable(provisioner, alerts):
    provisioner.ok("alert", "test")
    assert standardwebhooks.Webhook(alerts.secret).verify(alerts.ring(1).body, alerts.ring(1).headers)["test"] is True
    stored = str(provisioner.query("SELECT * FROM alert_hooks")) + provisioner.ok("audit")
    assert (alerts.secret in stored, "private-path" in stored) == (False, False)
    provisioner.ok("alert", "remove")
    assert provisioner.error("alert", "test")["code"] == "unknown_doorbell"


def test_the_audit_log_has_what_the_operator_and_machines_changed(provisioner, alpha, beta, doorbell):
    alpha.ok("link", "remove", "beta")
    beta.client().exchange(Ask("2.0", retired=("manager",)))
    assert provisioner.error("reserve", "beta")["code"] == "already_registered"  # No change, so no entry.
    provisioner.ok("revoke", "beta")
    entries = provisioner.json("audit", "--machine", "beta")["entries"][::-1]
    assert [f"{entry['actor']} {entry['action']}" for entry in entries] == [
        "operator machine.reserved",
        "anonymous code.requested",
        "operator machine.approved",
        "machine:beta agent.added",
        "machine:beta link.accepted",
        "operator doorbell.set",
        "machine:beta agent.retired",
        "machine:beta machine.updated",
        "operator machine.revoked",
    ]
    assert "machine:alpha · removed a link with beta" in provisioner.ok("audit", "--machine", "alpha", "--limit", 1)


def test_a_machine_pushes_only_its_own_entries_out_of_the_audit_log(provisioner, alpha):
    provisioner.restart(AUDIT_ROWS=3)
    for number in range(5):
        alpha.client().exchange(Ask(str(number)))
    actors = [entry["actor"] for entry in provisioner.json("audit")["entries"]]
    assert actors == [*["machine:alpha"] * 3, "operator", "anonymous", "operator"]
