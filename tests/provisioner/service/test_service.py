"""Running it: metrics, logs, limits on strangers, a clean stop, and TLS."""

import select
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest
import trustme
from prometheus_client.parser import text_string_to_metric_families

from agentwatch import limits
from agentwatch.times import MINUTE, system_clock
from agentwatch.wire.http import requests
from agentwatch.wire.http.listening import Listener
from tests.support.browser import Browser, web_client
from tests.support.parties import Peer
from tests.support.postgres import on_sqlite_only
from tests.support.servers import Tunnel
from tests.support.shell import PATIENCE, until
from tests.support.world import link


def port_of(provisioner):
    return int(provisioner.url.rpartition(":")[2])


def connect(provisioner, sent=""):
    connection = socket.create_connection(("127.0.0.1", port_of(provisioner)), PATIENCE)
    connection.sendall(sent.encode())
    return connection


def head(size, keys=None, provisioner_id=""):
    """Of an exchange of that many zeros."""
    request = requests.Request("POST", "/v1/exchange", bytes(size))
    signed = requests.sign(request, keys, provisioner_id, system_clock()) if keys else {}
    lines = "".join(f"{name}: {value}\r\n" for name, value in signed.items())
    return f"POST /v1/exchange HTTP/1.1\r\nhost: x\r\n{lines}content-length: {size}\r\n\r\n"


def test_metrics_need_the_token_and_count(provisioner, alpha, beta, doorbell):
    alpha.send("beta/manager")
    until(lambda: provisioner.events("ring"))
    ended, token = (provisioner.ok("metrics-token").strip() for _ in range(2))
    with web_client(provisioner.url) as web:
        refused = [web.get("/metrics", headers={"authorization": header}) for header in ("", f"Bearer {ended}")]
        assert [response.status_code for response in refused] == [401, 401]
        text = web.get("/metrics", headers={"authorization": f"Bearer {token}"}).text
    figures = {
        " ".join((sample.name, *(value for name, value in sample.labels.items() if name != "process"))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    expected = {"machines registered": 2, "unread_mails": 1, "box_entries": 6, "doorbells ready": 1}
    expected |= {"rings_total ready": 1, "requests_total /metrics 401": 2, "concerns doorbell": 0}
    assert {name: figures[f"agentwatch_{name}"] for name in expected} == expected


def test_a_stop_releases_long_polls_and_the_log_is_json(provisioner, alpha):
    with alpha.opened() as machine:
        cursor = machine.cursor
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(alpha.client().wait, cursor, Listener("sol"), limits.LONG_POLL)
        until(lambda: provisioner.query("SELECT * FROM listeners"))
        provisioner.process.terminate()
        assert poll.result(PATIENCE) is False
    provisioner.process.join()
    assert provisioner.process.exitcode == 0
    assert provisioner.query("SELECT * FROM listeners") == []
    assert [list(event)[:4] for event in provisioner.events("stopped")] == [["time", "level", "pid", "event"]]


@on_sqlite_only
def test_a_large_body_is_refused_before_it_is_sent(provisioner, alpha):
    def status(connection):
        with connection:
            return int(connection.recv(100).split()[1])

    own, stranger, id, large = Peer.of(alpha).keys, Peer("stranger").keys, alpha.client().provisioner_id, limits.MIB
    refused = {
        head(limits.BODY_BYTES + 1, own, id): 413,
        head(large): 413,
        head(large, stranger, id): 403,
        head(large, stranger, id).replace(str(stranger.public), str(own.public)): 401,
        head(large).replace("/v1/exchange", "/login"): 413,
    }
    assert [status(connect(provisioner, sent)) for sent in refused] == list(refused.values())
    with ExitStack() as stack:
        waiting = [stack.enter_context(connect(provisioner, head(large, own, id))) for _ in range(5)]
        (fifth,) = select.select(waiting, [], [], PATIENCE)[0]
        assert status(fifth) == 429
        other = next(connection for connection in waiting if connection is not fifth)
        other.sendall(b"x" * large)  # Not the body that was signed.
        assert status(other) == 401
    with web_client(provisioner.url) as web:
        assert web.post("/v1/exchange", content=(bytes(1000) for _ in range(100))).status_code == 413


@on_sqlite_only
def test_slow_clients_are_cut_off_and_a_long_poll_is_not(provisioner, alpha):
    (provisioner.data / "releases").mkdir(parents=True)
    (provisioner.data / "releases/large.tar.gz").write_bytes(bytes(20 * limits.MIB))
    provisioner.restart(REQUEST_ARRIVAL=500, ANSWER_STALL=200)
    whole = "GET /healthz HTTP/1.1\r\nhost: x\r\n\r\n"
    unfinished = ("", "POST /login HT", head(10) + "{", whole + head(10))
    stalled = [connect(provisioner, sent) for sent in (*unfinished, whole.replace("healthz", "releases/large.tar.gz"))]
    with connect(provisioner, "GET /healthz HTTP/1.1\r\nx: ") as dripping, pytest.raises(ConnectionError):
        until(lambda: not dripping.send(b"x"))
    with alpha.opened() as machine:
        cursor = machine.cursor
    assert alpha.client().wait(cursor, Listener("sol"), 1000) is False
    for connection in stalled:
        received = 0
        with connection, suppress(ConnectionResetError):
            while data := connection.recv(limits.MIB):
                received += len(data)
        assert received < 20 * limits.MIB


@on_sqlite_only
def test_headers_and_trailers_have_a_limit_and_a_trailer_is_no_header(provisioner):
    chunked = "GET /metrics HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\n0\r\n"
    for start in ("GET /", "GET /healthz HTTP/1.1\r\nx: ", "GET /healthz HTTP/1.1\r\n", f"{chunked}x: "):
        more = (b"x: x\r\n" if start.endswith("\n") else b"x") * limits.REQUEST_HEAD
        with connect(provisioner, start) as endless, pytest.raises(ConnectionError):
            endless.sendall(more * 200)
    token = provisioner.json("metrics-token")["token"]
    with connect(provisioner, f"{chunked}authorization: Bearer {token}\r\n\r\n") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 401")


@on_sqlite_only
def test_requests_cannot_pile_up_on_a_connection_or_lose_their_body(provisioner):
    def answers(sent):
        with connect(provisioner, sent) as connection:
            return connection.makefile("rb").read()

    health = "GET /healthz HTTP/1.1\r\nhost: x\r\n"
    assert answers(f"{health}\r\n" * 3 + f"{health}connection: close\r\n\r\n").count(b"200 OK") == 4
    assert answers(f"{health}\r\n" * 20).startswith(b"HTTP/1.1 400")
    upgrade = "POST /login HTTP/1.1\r\nhost: x\r\nconnection: upgrade\r\nupgrade: h2c\r\ncontent-length: 1\r\n\r\nx"
    assert answers(upgrade).endswith(b"with no Upgrade header.")


@on_sqlite_only
def test_strangers_are_rationed_by_address_and_mail_goes_on(provisioner, alpha, beta):
    def statuses(client, *paths):
        return [web.get(path, headers={"x-forwarded-for": client}).status_code for path in paths]

    provisioner.ok("limits", "unsigned_per_minute=3")
    provisioner.advance(MINUTE)
    with web_client(provisioner.url) as web:
        assert statuses("127.0.0.1", "/login", "/stable", "/v1/provisioner", "/login", "/healthz") == [
            200,
            404,
            200,
            429,
            200,
        ]
        assert web.post("/v1/exchange").json()["error"]["code"] == "rate_limited"
        assert int(web.get("/").headers["retry-after"]) <= 61
        assert [statuses(f"2001:db8::{n}", "/login")[0] for n in range(4)] == [200, 200, 200, 429]
        assert beta.get(alpha.send("beta/manager"))[0]["text"] == "hello"
        provisioner.advance(MINUTE)
        assert statuses("127.0.0.1", "/login") == [200]
    provisioner.restart("--trusted-proxy", "192.0.2.0/24")
    with web_client(provisioner.url) as web:
        assert [statuses(f"192.0.2.{n}", "/login")[0] for n in range(4)] == [200, 200, 200, 429]


@on_sqlite_only
def test_only_a_trusted_proxy_names_the_client_and_the_scheme(provisioner):
    def believed():
        forwarded = {"for": "192.0.2.1, 192.0.2.2, 10.0.0.1", "proto": "https", "host": "localhost"}
        headers = {f"x-forwarded-{name}": value for name, value in forwarded.items()} | {"host": "mail.example.org"}
        with web_client(provisioner.url, headers=headers) as web:
            answers = [web.get("/login") for _ in range(2)]
        return provisioner.events("rate_limited")[-1]["client"], "strict-transport-security" in answers[0].headers

    provisioner.ok("limits", "unsigned_per_minute=1")
    provisioner.env["FORWARDED_ALLOW_IPS"] = "*"  # uvicorn's own setting.
    provisioner.restart()
    assert believed() == ("10.0.0.1", True)
    provisioner.restart("--trusted-proxy", "127.0.0.1,10.0.0.0/8")
    assert believed() == ("192.0.2.2", True)
    provisioner.restart("--trusted-proxy", "10.0.0.0/8")
    assert believed() == ("127.0.0.1", False)


@pytest.fixture
def certify(tmp_path):
    """Issue the provisioner's certificate from a new private authority, and return the authority's file."""

    def certify(name):
        authority = trustme.CA()
        issued = authority.issue_cert("127.0.0.1", "provisioner.invalid")
        issued.private_key_pem.write_to_path(tmp_path / "key.pem")
        issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
        authority.cert_pem.write_to_path(tmp_path / name)
        return str(tmp_path / name)

    certify.flags = ["--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"]
    return certify


@on_sqlite_only
def test_the_cli_over_tls_with_a_private_authority_and_through_a_proxy(provisioner, alpha, certify):
    authority = certify("authority.pem")
    provisioner.restart(*certify.flags)
    alpha.point_at(provisioner.url)
    assert "or in SSL_CERT_FILE" in alpha.run("mail", "inbox").err
    alpha.env["SSL_CERT_FILE"] = authority

    with Tunnel(port_of(provisioner)) as tunnel:  # The only way to this name.
        far = provisioner.host("far", "scout")
        far.env |= {"SSL_CERT_FILE": authority, "HTTPS_PROXY": tunnel.url, "AGENTWATCH_AGENT": "scout"}
        words = ["register", "--invite-file", "-", "--provisioner", "https://provisioner.invalid"]
        assert far.spawn(*words, stdin=provisioner.ok("invite", "far").encode()).status == 0
        link(alpha, far)
        assert far.spawn("mail", "get", alpha.send("far/scout"), "--raw").out == "hello"
    assert set(tunnel.asked_for) == {"provisioner.invalid:443"}
    cookie = (
        Browser(provisioner.url, verify=ssl.create_default_context(cafile=authority))
        .get("/login")
        .headers["set-cookie"]
    )
    assert cookie.startswith("__Host-")
    assert "; Secure" in cookie


@on_sqlite_only
def test_a_renewed_certificate_is_taken_up_and_a_broken_one_is_not(provisioner, certify, tmp_path):
    def is_trusted_by(authority):
        with (
            suppress(httpx.ConnectError),
            web_client(provisioner.url, verify=ssl.create_default_context(cafile=authority)) as web,
        ):
            return web.get("/healthz").is_success

    first = certify("first.pem")
    first_key = (tmp_path / "key.pem").read_bytes()
    provisioner.restart(*certify.flags)
    assert is_trusted_by(first)
    second = certify("second.pem")
    until(lambda: is_trusted_by(second))
    (tmp_path / "key.pem").write_bytes(first_key)
    until(lambda: any("do not belong together" in event["message"] for event in provisioner.events("failure")))
    assert is_trusted_by(second)
    assert provisioner.error("serve", *certify.flags)["code"] == "bad_certificate"
    assert provisioner.error("serve", *certify.flags[:2], status=2)["code"] == "usage"
