"""Input that is endless, or far past its limit, is refused by name under a memory cap."""

import itertools
import json
import os
import re
import resource
import socket
from contextlib import suppress
from pathlib import Path

import pytest

from agentwatch import limits
from agentwatch.times import system_clock
from agentwatch.wire import routes
from agentwatch.wire.attachments import Sealer
from agentwatch.wire.http import requests
from agentwatch.wire.items import seal
from tests.support.parties import Peer
from tests.support.servers import Answer
from tests.support.shell import MEMORY_CAP, PATIENCE, capped, finish

ENDLESS, HUGE = Path("/dev/zero"), 64 * 1024 * limits.MIB
SEND = "mail send beta/manager"


def run_capped(host, *words, **env):
    with ENDLESS.open("rb") as endless:
        return finish(host.start(*words, under=capped(), stdin=endless, **env))


def test_what_a_command_is_given(provisioner, alpha, beta, taylor, tmp_path):
    (huge := tmp_path / "huge").touch()
    os.truncate(huge, HUGE)
    refusals = [
        (alpha, f"{SEND} --text-file -", "256 KiB"),
        (alpha, f"{SEND} --text-file {huge}", "256 KiB"),
        (alpha, f"{SEND} --attach {ENDLESS}", "a device"),
        (alpha, f"{SEND} --attach {huge}", "25 MiB"),
        (alpha, SEND + f" --attach {os.devnull}" * (limits.ATTACHMENTS + 1), "at most 20 attachments"),
        (alpha, "mail search" + " word" * 10_000, "50 words"),
        (alpha, "register --invite-file -", "too long"),
        (beta, "board bd taylor/app list" + " word" * 1000, "64 words"),
        (beta, "board bd taylor/app create " + "x" * 100_000, "32 KiB"),
        (taylor, "gateway user add bob", "too long"),
    ]
    for host, line, limit in refusals:
        result = run_capped(host, *line.split())
        assert result.status in (1, 2), (line[:80], result)
        assert limit in result.err, (line[:80], result)
    piped = ["/bin/sh", "-c", f'/bin/cat {ENDLESS} | "$@"', "-", *capped()]
    assert "25 MiB" in alpha.spawn(*SEND.split(), "--attach", "/dev/stdin", under=piped).err
    assert "AGENTWATCH_IDENTITY_FILE" in run_capped(alpha, "whoami", AGENTWATCH_IDENTITY_FILE=str(ENDLESS)).err
    assert beta.inbox() == []
    assert list(alpha.paths.spool.iterdir()) == []


def test_what_a_hook_is_given(alpha):
    result = run_capped(alpha, "hook")
    assert result.status == 0
    assert result.out == ""
    assert "8 MiB" in result.err


@pytest.mark.parametrize("name", ["links", "identity_key"])
def test_a_state_file(alpha, beta, name):
    os.truncate(path := getattr(alpha.paths, name), HUGE)
    result = run_capped(alpha, "mail", "inbox")
    assert result.status == 65
    assert str(path) in result.err
    assert path.stat().st_size == HUGE


def test_an_answer(alpha, proxy):
    alpha.point_at(proxy.url)
    proxy.answer = lambda request: Answer(200, itertools.repeat(bytes(65536)))
    assert "past the size limit" in run_capped(alpha, "mail", "inbox").err


def test_items(alpha, beta, proxy):
    sender, link = Peer.of(alpha), alpha.json("link", "list")["links"][0]["id"]
    attachment = Sealer().attachment("x")._replace(owner=alpha.fingerprint)

    def mail(text=b"", route=(), **body):
        item = sender.mail(Peer.of(beta), link, system_clock(), text="", body=body)
        line, rest = item.signed.split(b"\n", 1)
        line = json.dumps(json.loads(line) | dict(route)).encode()
        return seal(item._replace(signed=line + b"\n" + rest + text), sender.keys)

    items = {
        "the item is past the limit": mail(bytes(2 * limits.MIB)),
        "the text is past the limit": mail(bytes(limits.TEXT_BYTES + 1)),
        "the item has no route": mail(route={"padding": "x" * limits.ROUTE_BYTES}),
        '"ids" has more than 500 entries': mail(route={"type": routes.RECEIPT, "ids": [link] * 501}),
        '"participants" has more than 32 entries': mail(thread_secret="", participants=[alpha.address] * 33),
        '"attachments" has more than 20 entries': mail(attachments=[attachment.to_json()] * 21),
        "the attachments are past the limit": mail(attachments=[attachment._replace(size=HUGE).to_json()]),
    }
    proxy.slip_in(beta, *items.values())
    assert run_capped(beta, "mail", "inbox").status == 0
    assert beta.query("SELECT fault FROM set_aside ORDER BY seq") == [(fault,) for fault in items]


def test_what_a_provisioner_is_sent(provisioner, alpha, beta):
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs Linux")
    alpha.send("beta/manager")  # By now it has the threads that it needs.
    pid, address = provisioner.process.pid, ("127.0.0.1", int(provisioner.url.rpartition(":")[2]))
    in_use = 1024 * int(re.search(r"VmData:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
    resource.prlimit(pid, resource.RLIMIT_DATA, (in_use + MEMORY_CAP,) * 2)

    large = requests.Request("POST", "/v1/exchange", bytes(limits.MIB))
    signed = requests.sign(large, Peer.of(alpha).keys, alpha.client().provisioner_id, provisioner.clock())
    proof, chunk = "".join(f"{name}: {value}\r\n" for name, value in signed.items()), f"10000\r\n{'x' * 65536}\r\n"
    floods = [
        ("GET /", "x" * 65536, 400),
        ("GET / HTTP/1.1\r\nhost: ", "x" * 65536, 400),
        ("POST /login HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\n", chunk, 413),
        (f"POST /v1/exchange HTTP/1.1\r\nhost: x\r\n{proof}transfer-encoding: chunked\r\n\r\n", chunk, 413),
        (f"POST /v1/upload HTTP/1.1\r\nhost: x\r\n{proof}content-length: {HUGE}\r\n\r\n", chunk, 413),
    ]
    for start, more, status in floods:
        with socket.create_connection(address, PATIENCE) as connection:
            with suppress(ConnectionError):
                for piece in (start, *[more] * 3000):  # Twice the cap.
                    connection.sendall(piece.encode())
            assert connection.recv(12) == f"HTTP/1.1 {status}".encode(), start
    id = alpha.send("beta/manager")
    assert id in beta.inbox()
