"""The provisioner, the network, the clock, the lock and the disk going wrong."""

import json
import os
import signal
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from agentwatch import limits
from agentwatch.times import DAY, system_clock
from tests.support.servers import Answer
from tests.support.shell import PATIENCE, PROGRAM, finish, need, until


def has_open(process, path):
    with suppress(OSError):
        return any(fd.readlink() == path for fd in Path(f"/proc/{process.pid}/fd").iterdir())


@pytest.fixture
def stuck(proxy, beta):
    """A `mail inbox` that holds beta's lock, and whose exchange hangs until `stuck.release` is set."""
    arrived, release = threading.Event(), threading.Event()

    def hang(request):
        arrived.set()
        release.wait(PATIENCE)
        return Answer(502)

    beta.point_at(proxy.url)
    proxy.answer = hang
    process = beta.start("mail", "inbox")
    assert arrived.wait(PATIENCE)
    process.release = release
    yield process
    release.set()


@pytest.mark.parametrize(
    "answer",
    [
        Answer(502, b"<html>\n<h1>Bad Gateway</h1>"),
        Answer(200, b"<html>\nSign in to the Wi-Fi"),
        Answer(200, b'{"time": 1}'),
    ],
)
def test_an_answer_from_something_else_is_one_line_and_the_send_is_queued(alpha, beta, proxy, answer):
    alpha.point_at(proxy.url)
    proxy.answer = lambda request: answer
    result = alpha.run("mail", "send", "beta/manager", "--text", "later", "--json")
    assert result.status == 0
    assert result.json["state"] == "queued"
    (line,) = result.err.splitlines()
    assert f"{proxy.url} answered {answer.status}" in line
    assert "Nothing sends it until another agentwatch command runs" in line
    assert [item["id"] for item in alpha.json("mail", "outbox")["items"]] == [result.json["id"]]
    proxy.be_honest()
    assert alpha.json("mail", "outbox")["items"] == []
    assert beta.inbox() == [result.json["id"]]


def test_with_the_provisioner_down_the_store_still_serves(provisioner, alpha, beta):
    id = alpha.send("beta/manager")
    beta.inbox()
    with provisioner.down():
        result = beta.run("mail", "get", "--json")
        assert result.status == 0
        assert result.json["synced"] is False
        assert result.json["messages"][0]["id"] == id
        assert result.err.count("\n") == 1
        assert provisioner.url in result.err
        assert beta.json("mail", "reply", id, "--text", "noted")["state"] == "queued"
        assert beta.error("link", "offer", "gamma")["code"] == "unreachable"
        assert beta.error("mail", "get", "0" * 20)["code"] == "unreachable"  # It may be waiting there.
    beta.ok("whoami")
    assert alpha.state(id) == "read"
    assert len(alpha.inbox()) == 1


def test_a_hiccup_is_retried(alpha, beta, proxy):
    alpha.point_at(proxy.url)
    proxy.answer = lambda request: proxy.be_honest()  # Hangs up, once.
    assert alpha.run("mail", "inbox").err == ""


def test_flush_keeps_trying(provisioner, alpha, beta):
    with provisioner.down():
        id = alpha.send("beta/manager")
        timed_out = alpha.run("mail", "outbox", "--flush", "--timeout", "0", "--json")
        assert timed_out.status == 1
        assert timed_out.json["error"]["code"] == "timeout"
        assert len(timed_out.json["items"]) == 1
        flushing = alpha.start("mail", "outbox", "--flush")
        assert b"Still trying" in flushing.stderr.readline()
    assert finish(flushing)[:2] == (0, "The outbox is empty.\n")
    assert beta.inbox() == [id]


def test_a_request_has_an_overall_deadline(alpha, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_DEADLINE", 300)
    done = threading.Event()

    def drip(listener):
        with suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nx-endless: ")
            while not done.wait(0.02):
                connection.sendall(b"x")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, args=(listener,), daemon=True).start()
        alpha.point_at(f"http://127.0.0.1:{listener.getsockname()[1]}")
        result = alpha.run("mail", "inbox")
    done.set()
    assert result.status == 0
    assert "took too long" in result.err


def test_a_certificate_file_that_is_missing_is_named(alpha, proxy):
    alpha.point_at(proxy.url.replace("http:", "https:"))
    assert "SSL_CERT_FILE" in alpha.run("mail", "inbox", SSL_CERT_FILE=str(alpha.home / "none.pem")).err


@pytest.mark.parametrize("days", [-30, 30])
def test_the_provisioners_time_corrects_a_wrong_clock(alpha, beta, days):
    alpha.clock = lambda: system_clock() + days * DAY
    before = system_clock()
    id = alpha.send("beta/manager")
    assert abs(json.loads(alpha.paths.clock.read_text())["offset_ms"] + days * DAY) < 60_000
    assert beta.inbox() == [id]
    assert abs(beta.query("SELECT sent_at FROM messages")[0][0] - before) < 60_000
    alpha.clock = system_clock
    assert alpha.state(id) == "delivered"
    assert json.loads(alpha.paths.clock.read_text()) == {"offset_ms": 0}


def test_a_killed_holder_frees_the_lock(beta, stuck):
    stuck.kill()
    stuck.wait()
    beta.ok("agent", "list", AGENTWATCH_LOCK_WAIT="0")


def test_a_stopped_holder_is_named(beta, stuck):
    stuck.send_signal(signal.SIGSTOP)
    error = beta.error("mail", "inbox", status=75, AGENTWATCH_LOCK_WAIT="0.1")
    assert f"(pid {stuck.pid}, agentwatch mail inbox)" in error["message"]


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs /proc")
def test_commands_that_waited_out_a_failure_skip_their_own_try(beta, proxy, stuck):
    waiters = [beta.start("mail", "send", "alpha/sol", "--text", "hi", "--json") for _ in range(2)]
    until(lambda: all(has_open(waiter, beta.paths.lock) for waiter in waiters))
    beta.query("INSERT INTO meta VALUES ('outage', 'yes')")  # Neither is the outage's first send, which would go on.
    stuck.release.set()
    assert finish(stuck).status == 0
    for result in map(finish, waiters):
        assert result.json["state"] == "queued"
        assert "answered 502" in result.err
    assert proxy.connections == 1
    proxy.be_honest()
    assert beta.json("mail", "outbox")["items"] == []


def test_a_command_that_waits_for_stdin_holds_no_lock(alpha, beta):
    sending = alpha.start("mail", "send", "beta/manager", "--text-file", "-")
    sending.stdin.write(b"x" * 200_000)  # More than a pipe holds, so the command has begun to read.
    sending.stdin.flush()
    alpha.ok("mail", "inbox", AGENTWATCH_LOCK_WAIT="0")
    assert finish(sending).status == 0


def test_ctrl_c_is_no_traceback(stuck):
    stuck.send_signal(signal.SIGINT)
    assert finish(stuck).status == 130


def test_a_full_disk_is_a_clear_error_and_leaves_nothing_half_written(alpha, beta, tmp_path):
    if subprocess.run([need("unshare"), "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("needs unshare to be allowed")
    incoming = alpha.send("beta/manager", "x" * 100_000)
    script = """
        mount -t tmpfs -o size=2m small "$1"; cp -a "$HOME/." "$1"; HOME=$1
        files() { find "$HOME" -type f ! -empty ! -name lock ! -name filler ! -name "event*" -exec cksum {} + | sort; }
        before=$(files); cat /dev/zero > "$HOME/filler" 2> /dev/null
        "$2" mail inbox --json
        "$2" mail send alpha/sol --text hi --json
        "$2" agent register --name other --json
        "$2" agent messaging --set tool --json
        [ "$(files)" = "$before" ] && rm "$HOME/filler" && "$2" mail inbox --json
    """
    (tmp_path / "small").mkdir()
    command = [need("unshare"), "--map-root-user", "--mount", "sh", "-c", script, "sh", tmp_path / "small", PROGRAM]
    *failures, after = map(json.loads, finish(beta.launch(command, PATH=os.environ["PATH"])).out.splitlines())
    assert [failure["error"]["code"] for failure in failures] == ["disk_full"] * 4
    assert [message["id"] for message in after["messages"]] == [incoming]
    assert alpha.inbox() == []
