"""GitHub, custom requests, the manual's recipes, chats' alerts and Basic auth, against stand-ins on loopback."""

import base64
import re
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
import standardwebhooks

from agentwatch import limits
from agentwatch.times import MINUTE
from tests.support.browser import Browser, words
from tests.support.postgres import on_sqlite_only
from tests.support.servers import Answer, Receiver
from tests.support.shell import PROGRAM, REPOSITORY, finish, until

KEY = "hunter2-key"
SET = ("doorbell", "set", "beta/manager")
WORKFLOW = ("--repo", "octo/app", "--workflow", "mail.yml")
RECIPES = dict(re.findall(r"(?s)\n### ([^\n]*)\n.*?```sh\n(.*?)```", (REPOSITORY / "docs/doorbells.md").read_text()))


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


# For each recipe: the platform's status, its path, and what it wants in the headers and in the body.
PLATFORMS = {
    "GitLab pipeline": (
        201,
        "/api/v4/projects/42/trigger/pipeline",
        {"content-type": "application/x-www-form-urlencoded"},
        lambda ring, ids: dict(parse_qsl(ring.body.decode())) == {"token": KEY, "ref": "main", "inputs[ids]": ids},
    ),
    "Cursor cloud agent": (
        201,
        "/v1/agents/42/runs",
        {"authorization": basic(f"{KEY}:"), "content-type": "application/json"},
        lambda ring, ids: ring.json["prompt"]["text"].endswith(f"mail get {ids}"),
    ),
    "OpenClaw": (
        200,
        "/hooks/wake",
        {"authorization": f"Bearer {KEY}", "content-type": "application/json"},
        lambda ring, ids: ring.json["mode"] == "now" and ring.json["text"].endswith(f"mail get {ids}"),
    ),
    "Fly machine": (
        200,
        "/v1/apps/app/machines/42/start",
        {"authorization": f"Bearer {KEY}"},
        lambda ring, ids: ring.json == {},
    ),
    "E2B sandbox": (
        201,
        "/sandboxes/42/connect",
        {"x-api-key": KEY, "content-type": "application/json"},
        lambda ring, ids: ring.json == {"timeout": 600},
    ),
}


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


def with_login(url, login):
    return url.replace("://", f"://{login}@")


def wake_after(provisioner, tries, sender, id):
    until(lambda: len(provisioner.query("SELECT * FROM rings")) >= tries)
    return sender.json("mail", "status", id)["wake"]


def all_that_shows(provisioner):
    browser = Browser.logged_in(provisioner)
    shown = [provisioner.ok(*line.split()) for line in ("doorbell list", "audit", "status")]
    shown += [browser.get(path).text for path in ("/", "/machines/beta", "/settings", "/audit")]
    shown += [str(provisioner.query(f"SELECT * FROM {table}")) for table in ("doorbells", "alert_hooks", "rings")]
    return "".join(shown) + provisioner.log.read_text()


@on_sqlite_only
@pytest.mark.parametrize("name", sorted({*RECIPES, *PLATFORMS}))
def test_each_recipe_of_the_manual_rings_its_platform(provisioner, alpha, beta, receiver, name):
    status, path, headers, is_right = PLATFORMS[name]
    receiver.answer = lambda request: Answer(status)
    ids = " ".join(alpha.send("beta/manager") for _ in range(2))
    stand_in = rf"http://\g<1>127.0.0.1:{receiver.server_port}"
    script, hosts = re.subn(r"https://([^/@]*@)?[^/]+", stand_in, RECIPES[name].replace("cloud/worker", "beta/manager"))
    assert hosts == 1
    variables = {"KEY": KEY, "ID": "42", "APP": "app", "PATH": str(Path(PROGRAM).parent)}
    result = finish(provisioner.launch(["/bin/bash", "-euc", script], **variables))
    assert result.status == 0, result

    assert wake_after(provisioner, 1, alpha, ids.split()[0])["state"] == "ringing"
    (ring,) = receiver.requests
    assert (ring.method, ring.path) == ("POST", path)
    assert ring.headers.items() >= headers.items()
    assert is_right(ring, ids), ring.body


def test_a_workflow_is_dispatched_and_tried_again_while_it_is_disabled(provisioner, alpha, beta, receiver):
    flags = ("--url", f"{receiver.url}/api/v3", *WORKFLOW)
    saved = provisioner.json(*SET, "--kind", "github", *flags, "--secret-file", "-", stdin=KEY.encode())
    assert saved == {"agent": "beta/manager", "kind": "github", "secret": None}
    receiver.answer = lambda request: Answer(422, b"Cannot trigger a 'workflow_dispatch' on a disabled workflow")
    id = alpha.send("beta/manager")
    assert wake_after(provisioner, 1, alpha, id)["state"] == "declined"
    receiver.answer = lambda request: Answer(204)
    provisioner.advance(15 * MINUTE)
    assert wake_after(provisioner, 2, alpha, id)["state"] == "ringing"
    assert receiver.ring(2).path == "/api/v3/repos/octo/app/actions/workflows/mail.yml/dispatches"
    assert receiver.ring(2).json == {"ref": "main", "inputs": {"ids": id}}

    beta.get()
    provisioner.ok(*SET, *flags, "--ref", "release/2")
    assert provisioner.json("doorbell", "test", "beta/manager")["answer"] == "GitHub answered 204"
    assert receiver.ring(3).json == {"ref": "release/2", "inputs": {"ids": ""}}
    assert receiver.ring(3).headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in all_that_shows(provisioner)


@on_sqlite_only
def test_github_com_is_the_default_but_not_for_a_doorbell_at_another_api(provisioner, beta, receiver):
    provisioner.kill()  # So that nothing is called.
    line = (*SET, *WORKFLOW, "--secret-file", "-")
    provisioner.ok(*line, stdin=KEY.encode())
    assert provisioner.json("doorbell", "list")["doorbells"][0]["host"] == "api.github.com"
    provisioner.ok(*line, "--url", receiver.url, stdin=KEY.encode())
    assert "its workflow is at 127.0.0.1" in provisioner.error(*line, stdin=KEY.encode(), status=2)["message"]


def test_a_custom_request_is_secret_outlasts_a_restore_and_waits_if_busy(provisioner, alpha, beta, receiver, tmp_path):
    (body := tmp_path / "body.json").write_text(f'{{"token": "{KEY}",\r\n "ids": "{{{{ids}}}}"}}\r\n', "utf-8-sig")
    (headers := tmp_path / "headers.txt").write_text(f"X-Key: {KEY}\r\nX-Once: {{{{ring_id}}}}\r\n\r\n", "utf-16")
    saved = provisioner.json(*SET, "--url", receiver.url, "--body-file", body, "--header-file", headers)
    assert saved == {"agent": "beta/manager", "kind": "custom", "secret": None}
    provisioner.back_up()
    provisioner.ok("doorbell", "remove", "beta/manager")
    provisioner.restore()
    provisioner.restart()  # For a new set-up link.

    receiver.answer = lambda request: Answer(202 if receiver.requests else 409, KEY.encode())
    id = alpha.send("beta/manager")
    until(lambda: provisioner.query("SELECT 1 FROM rings"))
    provisioner.advance(MINUTE)
    assert wake_after(provisioner, 2, alpha, id)["state"] == "ringing"
    first, second = receiver.requests
    assert (first.headers, first.body) == (second.headers, second.body)
    assert first.json == {"token": KEY, "ids": id}
    assert first.headers["x-key"] == KEY
    assert first.headers["x-once"].startswith("msg_")
    shown = all_that_shows(provisioner)
    assert "409 (busy)" in shown
    assert KEY not in shown


@on_sqlite_only
def test_headers_and_a_body_stay_for_their_host_and_go_to_no_other(provisioner, beta, receiver, tmp_path):
    def rung(target, *flags, stdin=b""):
        provisioner.ok(*SET, "--url", target.url, *flags, stdin=stdin)
        provisioner.ok("doorbell", "test", "beta/manager")
        return target.requests[-1].headers.get("x-key"), target.requests[-1].json

    (headers := tmp_path / "headers").write_text("X-Key: one")
    assert rung(receiver, "--header-file", headers, "--body-file", "-", stdin=b"[1]") == ("one", [1])
    assert rung(receiver) == ("one", [1])
    assert rung(receiver, "--body-file", "-", stdin=b"[2]") == ("one", [2])
    assert rung(receiver, "--header-file", "-", stdin=b"X-Key: two") == ("two", [2])
    with Receiver() as elsewhere:
        assert rung(elsewhere, "--body-file", "-", stdin=b"[3]") == (None, [3])


def test_a_login_in_a_url_is_sent_as_basic_auth_and_never_shown(provisioner, beta, receiver):
    url = with_login(receiver.url, "hunter2-Üser:hunter2%2Fp@ss:1") + "/ring"
    for noun, *subject in (("doorbell", "beta/manager"), ("alert",)):
        printed = provisioner.run(noun, "set", *subject, "--url", url)
        provisioner.ok(noun, "test", *subject)
        request = receiver.requests[-1]
        assert request.path == "/ring"
        assert request.headers["authorization"] == basic("hunter2-Üser:hunter2/p@ss:1")
        assert standardwebhooks.Webhook(printed.out.split()[-1]).verify(request.body, request.headers)["test"]
        assert "hunter2" not in str(printed)
    assert not re.search(f"hunter2|{request.headers['authorization'][6:14]}", all_that_shows(provisioner))

    provisioner.ok(*SET, "--url", receiver.url)
    provisioner.ok("doorbell", "test", "beta/manager")
    assert "authorization" not in receiver.requests[-1].headers


@on_sqlite_only
def test_a_mistake_is_named_and_changes_nothing(provisioner, beta, receiver, tmp_path):
    (body := tmp_path / "body").write_text("{}")
    (bearer := tmp_path / "headers").write_text(f"Authorization: Bearer {KEY}")
    url, login, key = ("--url", receiver.url), ("--url", with_login(receiver.url, f"u:{KEY}")), ("--secret-file", "-")
    provisioner.kill()  # So that nothing is called, even if it should be stored.
    for line, cause in [
        (SET, "needs a URL"),
        ((*SET, *url, *WORKFLOW), "needs its key"),
        ((*SET, *url, "--kind", "github", *key), "needs its repository"),
        ((*SET, *url, *WORKFLOW, *key, "--ref", "a b"), "not a branch"),
        ((*SET, *url, *WORKFLOW, "--kind", "webhook"), "takes no repo"),
        ((*SET, *url, *WORKFLOW, "--body-file", body), "takes no body"),
        ((*SET, *url, "--kind", "custom"), "needs its body"),
        ((*SET, *url, "--body-file", body, *key), "no separate secret"),
        ((*SET, *url, "--body-file", "-", "--header-file", "-"), "Only one file"),
        ((*SET, *url, "--body-file", body, "--header-file", f"X-Key: {KEY}"), "--header-file names no file"),
        ((*SET, "--url", receiver.url + "/{{ids}}", "--body-file", body), "Nothing is filled into a URL"),
        ((*SET, *login, "--kind", "grok", *key), "Authorization header"),
        ((*SET, *login, "--body-file", body, "--header-file", bearer), "Authorization header"),
        ((*SET, "--url", with_login(receiver.url, f"u:{KEY}/x")), "not a web address"),
        ((*SET, "--url", f"http://u:{KEY}@hook.invalid/"), "plain HTTP"),
        ((*SET, "--url", "http://hook.invalid/", "--body-file", body), "plain HTTP"),
        (("alert", "set", "--url", f"http://u:{KEY}@hook.invalid/"), "plain HTTP"),
        (("alert", "set", *url, "--kind", "github"), "not a kind of alert webhook"),
        (("alert", "set", *url, "--kind", "slack", *key), "no separate secret"),
    ]:
        error = provisioner.error(*line, stdin=KEY.encode(), status=2)
        assert cause in error["message"], line
        assert KEY not in str(error)
    assert provisioner.query("SELECT kind FROM doorbells UNION SELECT kind FROM alert_hooks") == []


def test_an_alert_in_each_chats_form_fits_and_counts_what_it_leaves_out(provisioner, beta, receiver):
    receiver.answer = lambda request: Answer(204)
    for number in range(6):
        provisioner.ok("doorbell", "set", f"beta/agent-{number}", "--url", receiver.url)
    provisioner.query("UPDATE doorbells SET state = 'off', answer = ? RETURNING 1", "long " * 100)
    texts = {
        "slack": lambda alert: alert.json["text"],
        "discord": lambda alert: alert.json["content"],
        "ntfy": lambda alert: alert.body.decode(),
    }
    with provisioner.down():  # So that only the test alerts go.
        for kind, text_of in texts.items():
            saved = provisioner.json("alert", "set", "--url", receiver.url, "--kind", kind)
            assert saved == {"kind": kind, "secret": None}
            provisioner.ok("alert", "test")
            alert = receiver.requests[-1]
            first, *listed, last = text_of(alert).splitlines()
            assert first.startswith("Test: The provisioner")
            assert "is off" in listed[0]
            assert last == f"- {6 - len(listed)} more are on the dashboard."
            assert len(alert.body) <= limits.CHAT_ALERT_BYTES
            assert alert.headers["content-type"].startswith("text/plain" if kind == "ntfy" else "application/json")
            assert not {"authorization", "webhook-signature"} & set(alert.headers)
    assert receiver.ring(4).body.startswith(b"The provisioner at ")


@on_sqlite_only
def test_ntfys_token_stays_until_a_login_or_another_kind_takes_its_place(provisioner, receiver):
    def authorization(kind, url, *flags):
        provisioner.ok("alert", "set", "--kind", kind, "--url", url, *flags, stdin=b"tk_1\r\n")
        provisioner.ok("alert", "test")
        return receiver.requests[-1].headers.get("authorization")

    assert authorization("ntfy", receiver.url, "--secret-file", "-") == "Bearer tk_1"
    assert authorization("ntfy", f"{receiver.url}/other") == "Bearer tk_1"
    assert authorization("ntfy", with_login(receiver.url, "u:p")) == basic("u:p")
    assert authorization("ntfy", receiver.url, "--secret-file", "-") == "Bearer tk_1"
    assert authorization("slack", receiver.url) is None


@on_sqlite_only
def test_a_form_that_was_refused_shows_no_password_and_no_header(provisioner, beta, receiver):
    browser, url = Browser.logged_in(provisioner), with_login(receiver.url, f"u:{KEY}")
    doorbell = {"kind": "custom", "url": url, "headers": f"X-Key: {KEY}", "body": "</textarea>"}
    pages = [browser.submit("/machines/beta/doorbells/manager", **doorbell)]
    pages += [browser.submit("/settings/alert", url=url, secret="short")]
    assert [page.status_code for page in pages] == [400, 400]
    assert [KEY in page.text for page in pages] == [False, False]
    assert "Enter them again" in words(pages[0])
    assert "&lt;/textarea&gt;</textarea>" in pages[0].text
