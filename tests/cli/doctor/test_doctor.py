"""`doctor` and `logs`."""

from agentwatch import limits
from agentwatch.times import DAY, HOUR, system_clock
from agentwatch.wire.items import seal
from tests.support.parties import Peer
from tests.support.servers import Answer
from tests.support.shell import finish, until


def findings(host, **env):
    """All that is not well, by check."""
    result = host.run("doctor", "--json", **env)
    wrong = {each["check"]: each for each in result.json["checks"] if each["state"] in ("warning", "problem")}
    assert all(each["fix"] for each in wrong.values())
    assert result.status == (not result.json["ok"]) == any(each["state"] == "problem" for each in wrong.values())
    return wrong


def test_a_healthy_machine_costs_one_line(alpha, beta, doorbell):
    every = "install, files, store, clock, provisioner, registration, links, box, outbox, set_aside, doorbells, hooks"
    alpha.send("beta/manager", "hi", "--attach", alpha.paths.mailbox)
    assert alpha.ok("doctor") == beta.ok("doctor") == f"ok: {every}\n"


def test_a_home_that_is_no_machine_yet(provisioner):
    host = provisioner.host("new")
    assert "agentwatch register" in findings(host)["registration"]["fix"]
    assert host.run("doctor").out.splitlines()[-1].startswith("not checked: store, clock, provisioner, links")


def test_the_fixes_that_are_commands_work_as_printed(provisioner, alpha, beta):
    (alpha.home / ".claude").mkdir()
    alpha.paths.mail_key.chmod(0o644)
    alpha.paths.store.chmod(0o640)
    with provisioner.down():
        alpha.send("beta/manager")
        found = findings(alpha)
    assert {check: each["state"] for check, each in found.items()} == {
        "files": "problem",
        "provisioner": "problem",
        "outbox": "problem",
        "hooks": "warning",
    }
    assert finish(alpha.launch(["/bin/sh", "-c", found["files"]["fix"]], PATH="/usr/bin:/bin")).status == 0
    for check in ("outbox", "hooks"):
        alpha.ok(*found[check]["fix"].split()[1:])
    assert findings(alpha) == {}

    alpha.paths.agents.parent.chmod(0o500)
    assert finish(alpha.launch(["/bin/sh", "-c", findings(alpha)["files"]["fix"]], PATH="/usr/bin:/bin")).status == 0
    assert findings(alpha) == {}

    settings = alpha.home / ".claude/settings.json"
    settings.write_text(settings.read_text().replace("/agentwatch hook", "/gone/agentwatch hook"))
    assert "another agentwatch" in findings(alpha)["hooks"]["detail"]


def test_a_damaged_file_is_named_and_left_alone(alpha, beta):
    alpha.send_many("beta/manager", ["x" * 20_000])
    for check, path, damage in [
        ("links", alpha.paths.links, lambda data: b"[]"),
        ("files", alpha.paths.agents, lambda data: b""),
        ("store", alpha.paths.store, lambda data: data[: len(data) // 2]),
        ("store", alpha.paths.store, lambda data: data[:-16384] + b"\xff" * 16384),
    ]:
        good = path.read_bytes()
        path.write_bytes(bad := damage(good))
        assert str(path) in findings(alpha)[check]["detail"]
        assert path.read_bytes() == bad
        path.write_bytes(good)


def test_what_only_the_provisioner_knows(provisioner, alpha, beta, doorbell):
    doorbell.answer = lambda request: Answer(401)
    alpha.send("beta/manager")
    assert "401" in until(lambda: findings(beta))["doorbells"]["detail"]
    alpha.clock = lambda: system_clock() - 3 * HOUR - 5000
    assert findings(alpha)["clock"]["detail"] == "It is 3 hours behind the provisioner's."
    beta.lose_key(provisioner)
    assert "beta has a new key" in findings(alpha)["links"]["detail"]
    provisioner.ok("revoke", "beta")
    assert "revoked" in findings(beta)["registration"]["detail"]
    assert alpha.sh(findings(alpha)["links"]["fix"].partition("gone for good: ")[2]).status == 0
    assert findings(alpha)["links"]["state"] == "warning"


def test_items_that_were_set_aside_show_for_a_week(provisioner, alpha, beta, proxy):
    stranger = Peer("stranger")
    beta.point_at(proxy.url)
    proxy.slip_in(beta, seal(stranger.mail(Peer.of(beta), "0" * 20, system_clock()), stranger.keys))
    assert "1 item cannot be believed" in findings(beta)["set_aside"]["detail"]
    proxy.be_honest()
    provisioner.advance(limits.HOLD + DAY)
    assert "set_aside" not in findings(beta)


def test_on_a_tunnel_machine_it_asks_the_gateway(taylor):
    assert list(findings(taylor)) == ["gateway"]
    assert findings(taylor.serve()) == {}


def test_the_log_tells_what_happened_and_holds_no_text_or_secret(provisioner, alpha, beta):
    (file := alpha.home / "private-name").write_text("private-content")
    id = alpha.send("beta/manager", "private-text", "--attach", file, "--key", "private-key")
    alpha.run("mail", "send", "private text in the wrong place", "--text", "private-text")
    beta.get()
    beta.ok("mail", "save", id, "--to", beta.home)
    secret = alpha.json("identity", "export", "--to", "-")["identity"]
    alpha.inbox()
    with provisioner.down():
        alpha.inbox()
    alpha.paths.store.write_bytes(b"damaged")
    alpha.run("mail", "inbox")

    def log(host):
        return [(event["event"], event.get("id") or event.get("error")) for event in host.json("logs")["events"]]

    assert log(beta)[-3:] == [("received", id), ("read", id), ("saved", id)]
    assert log(alpha)[-6:] == [
        ("sent", id),
        ("failed", "usage"),
        ("identity_exported", None),
        ("receipt", id),
        ("unreachable", None),
        ("failed", "damaged_file"),
    ]
    assert f"sent · id {id} · from alpha/sol · to beta/manager · attachments 1\n" in alpha.ok("logs", "--since", "1h")
    written = alpha.paths.events.read_text() + beta.paths.events.read_text()
    assert "private" not in written
    assert secret[30:60] not in written


def test_the_log_is_bounded_and_outlasts_a_torn_line(alpha, beta, monkeypatch):
    monkeypatch.setattr(limits, "LOG_BYTES", 1000)
    with alpha.paths.events.open("ab") as log:
        log.write(b'{"time": "\xff\n[]\n')
    assert alpha.json("logs")["events"][-1]["event"] == "link"
    ids = alpha.send_many("beta/manager", map(str, range(40)))
    assert sum(path.stat().st_size for path in alpha.paths.events.parent.glob("events*")) < 2400
    shown = alpha.json("logs", "--limit", 3)
    assert [event["id"] for event in shown["events"]] == ids[-3:]
    assert 0 < shown["more"] < 20
