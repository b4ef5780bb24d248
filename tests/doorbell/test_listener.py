"""`doorbell listen` as a process. Its command reports to a server of the test's, which decides when each run ends."""

import json
import queue
import socket
import sys

import pytest

from agentwatch.doorbell import ring, webhook
from agentwatch.machine.state.agents import HOST_VARIABLES
from agentwatch.times import HOUR, system_clock
from agentwatch.wire.names import Address
from tests.support.browser import web_client
from tests.support.servers import Answer, Server
from tests.support.shell import PATIENCE, PROGRAM, Shell, finish

SECRET = webhook.new_secret()
REPORT = """
import http.client, json, os, sys
server = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
server.request("POST", "/", json.dumps({"words": sys.argv[2:], **os.environ}))
print("the run's own output")
sys.exit(server.getresponse().status - 200)
"""


class Runs(Server):
    def __init__(self):
        super().__init__()
        self._started, self._statuses = queue.SimpleQueue(), queue.SimpleQueue()
        self.end = self._statuses.put

    def answer(self, request):
        self._started.put(request.json)
        return Answer(200 + self._statuses.get())

    def next(self):
        return self._started.get(timeout=PATIENCE)


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "secret").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    shell = Shell(tmp_path, AGENTWATCH_AGENT="someone-else", **dict.fromkeys(HOST_VARIABLES, "the-starters-chat"))
    yield shell
    shell.close()


@pytest.fixture
def runs():
    with Runs() as runs:
        yield runs


def listen(shell, *command):
    flags = ["--json", "--agent", "Manager", "--secret-file", shell.home / "secret", "--listen", "127.0.0.1:0"]
    process = shell.start("doorbell", "listen", *flags, "--", *map(str, command))
    return process, json.loads(process.stdout.readline())["listening"]


def post(url, id, *numbers, agent="manager", secret=SECRET, age=0, body=None):
    body = body or ring.body(Address("beta", agent), [ring.Waiting(f"{n:020}", "a/b") for n in numbers], len(numbers))
    with web_client(url) as client:
        return client.post(
            "/", content=body, headers=webhook.headers(id, body, secret, system_clock() - age)
        ).status_code


def numbers(run):
    return [int(id) for id in run["AGENTWATCH_MAIL_IDS"].split(" ")]


def test_one_run_at_a_time_and_rings_meanwhile_merge(shell, runs):
    pipeline = ["/bin/sh", "-c", '"$@" | /bin/cat; exit 3', "sh"]
    process, url = listen(shell, *pipeline, sys.executable, "-c", REPORT, runs.server_port, "--json", "--", "$(date)")
    assert post(url, "a", 1) == 200
    first = runs.next()
    assert numbers(first) == [1]
    assert first["AGENTWATCH_AGENT"] == "manager"
    assert first["words"] == ["--json", "--", "$(date)"]
    assert first.keys() & HOST_VARIABLES == set()
    assert first["HOME"] == str(shell.home)
    assert [post(url, "b", 2, 3), post(url, "a", 1), post(url, "c", 3, 4)] == [200, 200, 200]
    runs.end(0)
    second = runs.next()
    assert numbers(second) == [2, 3, 4]

    process.terminate()
    result = finish(process)  # Which waits for all that shares its stderr, and so for the whole pipeline.
    assert result.status == 0
    assert result.out == ""
    assert "ended with status 3" in result.err


def test_only_a_fresh_signed_ring_for_its_agent_starts_a_run(shell, runs):
    _, url = listen(shell, sys.executable, "-c", REPORT, runs.server_port)
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))), web_client(url) as client:  # Silent.
        assert [
            client.post("/", json={"ids": ["1" * 20]}).status_code,
            post(url, "a", 1, secret=webhook.new_secret()),
            post(url, "a", 2, age=HOUR),
            post(url, "a", 3, agent="coder"),
            post(url, "a", body=b'{"ring": "agentwatch-mail", "agent": "manager", "ids": ["; touch x"]}'),
            post(url, "a", body=bytes(40_000)),
            post(url, "test", body=ring.trial_body(Address("beta", "manager"))),
            post(url, "a", 4),
        ] == [401, 401, 401, 422, 400, 413, 200, 200]
    assert numbers(runs.next()) == [4]


def test_a_ring_in_chunks_is_read_within_the_same_limit(shell, runs):
    _, url = listen(shell, sys.executable, "-c", REPORT, runs.server_port)
    body = ring.body(Address("beta", "manager"), [ring.Waiting(f"{7:020}", "a/b")], 1)
    signed = webhook.headers("a", body, SECRET, system_clock())

    def status_of(chunks):
        head = "".join(f"{name}: {value}\r\n" for name, value in (signed | {"Transfer-Encoding": "Chunked"}).items())
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as connection:
            connection.sendall(f"POST / HTTP/1.1\r\n{head}\r\n".encode() + chunks)
            connection.shutdown(socket.SHUT_WR)
            return int(connection.recv(100).split()[1])

    assert [status_of(bad) for bad in (b"", b"-1\r\n", b"5\r\nab", b"1\r\nab\r\n0\r\n\r\n")] == [400] * 4
    assert [status_of(large) for large in (b"ffffffffff\r\n", b"5000\r\n%b\r\n5000\r\n" % bytes(0x5000))] == [413] * 2
    with web_client(url) as client:
        assert client.post("/", content=iter([body[:9], body[9:]]), headers=signed).status_code == 200
    assert numbers(runs.next()) == [7]
    assert status_of(b"%X;note=1\r\n%b\r\n0\r\nTrailer: x\r\n\r\n" % (len(body), body)) == 200


def test_a_real_ring_has_the_mail_read(provisioner, alpha, beta):
    (beta.home / "secret").write_text(SECRET)
    process, url = listen(beta, "/bin/sh", "-c", f"'{PROGRAM}' mail get $AGENTWATCH_MAIL_IDS")
    provisioner.ok("doorbell", "set", "beta/manager", "--url", url, "--secret-file", beta.home / "secret")
    id = alpha.send("beta/manager")
    assert any(b"ended with status 0" in line for line in process.stderr)
    assert alpha.state(id) == "read"


def test_mistakes_show_at_the_start(shell):
    def refusal(secret, *rest):
        result = shell.run("doorbell", "listen", "--agent", "a", "--secret-file", secret, *rest)
        assert result.status == 2
        assert SECRET not in result.err
        return result.err

    assert "after --" in refusal(shell.home / "secret", "/bin/true")
    assert "after --" in refusal(shell.home / "secret", "--")
    assert "is not a program" in refusal(shell.home / "secret", "--", "echo hi")
    assert "--secret-file names no file" in refusal(SECRET, "--", "/bin/true")
