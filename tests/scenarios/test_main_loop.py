"""The loop that everything serves, with every part in a process of its own."""

import base64
import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest
import standardwebhooks

from tests.support.servers import Answer, Receiver
from tests.support.shell import PATIENCE, REPOSITORY, Shell, finish, until

QUESTION, ANSWER = "Is the xylophone branch green?", "The quokka says yes."


def test_send_ring_get_reply(provisioner):
    alpha, beta = provisioner.host("alpha", "sol"), provisioner.host("beta", "manager")
    operator = Shell(provisioner.home, AGENTWATCH_PROVISIONER_DATA=str(provisioner.data))
    for host in (alpha, beta):
        assert operator.spawn("provisioner", "reserve", host.name).status == 0
        waiting = host.start("register", "--name", host.name, "--provisioner", provisioner.url)
        code, fingerprint = (waiting.stdout.readline().split()[1] for _ in range(2))
        assert operator.spawn("provisioner", "approve", code, "--fingerprint", fingerprint).status == 0
        assert finish(waiting).status == 0
        assert host.spawn("agent", "register", "--name", host.agent).status == 0
    offer = alpha.spawn("link", "offer", "beta", "--json").json
    assert beta.spawn("link", "accept", offer["id"]).status == 0

    woken, runs = Shell(beta.home), []
    assert list(woken.env) == ["HOME"]

    def routine(request):
        for id in standardwebhooks.Webhook(secret).verify(request.body, request.headers)["ids"]:
            runs.append(woken.spawn("mail", "get", id))
            runs.append(woken.spawn("mail", "reply", id, "--text", ANSWER))
        return Answer()

    with Receiver() as receiver:
        receiver.answer = routine
        set_up = operator.spawn("provisioner", "doorbell", "set", "beta/manager", "--url", receiver.url, "--json")
        secret = set_up.json["secret"]
        sent = alpha.spawn("mail", "send", "beta/manager", "--text", QUESTION, "--json").json
        assert sent["state"] == "held"
        assert sent["wake"]["state"] == "ringing"
        (reply,) = alpha.spawn("wait", "mail", "--json").json["messages"]
        ring = receiver.ring(1)

    assert ring.json == {
        "ring": "agentwatch-mail",
        "agent": "manager",
        "count": 1,
        "ids": [sent["id"]],
        "mail": [{"id": sent["id"], "from": "alpha/sol", "to": "beta/manager"}],
    }
    assert [run.status for run in runs] == [0, 0]
    assert f"\n| {QUESTION}\n" in runs[0].out
    assert alpha.spawn("mail", "status", sent["id"], "--json").json["state"] == "read"
    assert reply["from"] == "beta/manager"
    assert reply["thread"] == sent["id"]
    assert reply["kind"] == "agent"
    assert alpha.spawn("mail", "get", reply["id"], "--raw").out == ANSWER

    seen = b"".join(path.read_bytes() for path in (*provisioner.data.iterdir(), provisioner.log))
    seen += ring.body + json.dumps(ring.headers).encode()
    assert sent["id"].encode() in seen
    for private in (b"xylophone", b"quokka says", secret.encode()):
        shifted = (base64.urlsafe_b64encode(private[start:])[:8] for start in range(3))
        assert not [form for form in (private, private.hex().encode(), *shifted) if form in seen]


def test_an_ordinary_command_makes_one_connection_and_two_exchanges_at_most(alpha, beta, gamma, proxy):
    for host in (beta, gamma):
        host.point_at(proxy.url)

    def exchanges(host, *words):
        alpha.send("beta/manager")  # So there is always something to pull and to confirm.
        proxy.requests.clear()
        proxy.connections = 0
        assert host.run(*words).status == 0
        assert {request.path for request in proxy.requests} <= {"/v1/exchange"}
        assert proxy.connections == min(1, len(proxy.requests))
        return len(proxy.requests)

    got, sent = alpha.send("beta/manager"), beta.send("alpha/sol")
    for words in (
        ("mail", "inbox"),
        ("mail", "get", got),
        ("mail", "get"),
        ("mail", "reply", got, "--text", "hi"),
        ("mail", "send", "alpha/sol", "--text", "hi", "--thread", got),
        ("mail", "status", sent),
        ("mail", "thread", got),
        ("mail", "history"),
        ("mail", "recover"),
        ("mail", "outbox"),
        ("link", "offer", "gamma"),
        ("link", "list"),
    ):
        assert exchanges(beta, *words) == 2, words
    assert exchanges(gamma, "link", "accept", gamma.json("link", "offers")["offers"][0]["id"]) == 2
    assert exchanges(gamma, "mail", "inbox") == 1
    for words in (("whoami",), ("mail", "rules"), ("agent", "list"), ("link", "identity")):
        assert exchanges(beta, *words) == 0, words


WHOLE_DEMO = 4 * PATIENCE  # Two installs and thirty commands.


@pytest.fixture
def demo(tmp_path):
    started = []

    def start(**streams):
        command = [sys.executable, REPOSITORY / "scripts/demo.py"]
        started.append(subprocess.Popen(command, env={"TMPDIR": str(tmp_path)}, start_new_session=True, **streams))
        return started[0]

    yield start
    if started[0].poll() is None:
        os.killpg(started[0].pid, signal.SIGKILL)
    assert list(tmp_path.iterdir()) == []


def test_the_demo_runs_the_loop_and_a_fleet_and_on_a_terminal_stays_up_to_be_used(demo):
    ours, terminal = pty.openpty()
    process = demo(stdin=terminal, stdout=terminal, stderr=terminal)
    os.close(terminal)
    screen = bytearray()
    until(lambda: screen.extend(os.read(ours, 4096)) or b"\nbeta mail get" in screen, WHOLE_DEMO)
    assert re.search(
        r"(?s)doorbell rings: .*\| Is the release.* · read · answered by .*\| Yes\. Go ahead", screen.decode()
    )
    fleet = screen.decode().partition("# A fleet")[2]
    assert len(re.findall(r'doorbell rings: .*"agentwatch-job".*\s+vm\d\$ agentwatch job run', fleet)) == 2
    assert re.findall(r"done · from crew-\w+/worker\s+\| (\w+)", fleet) == ["BUILD", "TEST", "SIGN", "SHIP"]
    script = screen.decode().replace("\r", "").partition("removes everything.\n")[2]
    carried_on = subprocess.run(["/bin/sh", "-ec", script], env={}, capture_output=True, text=True, timeout=PATIENCE)
    assert "| One more thing\n" in carried_on.stdout
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 0
    os.close(ours)
