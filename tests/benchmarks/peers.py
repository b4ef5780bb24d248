"""The other programs, each with a server of its own on loopback. The Makefile installs them."""

import itertools
import sys
import time
from pathlib import Path

from tests.benchmarks.stage import finish, free_port
from tests.support.world import query

PEERS = Path(sys.prefix) / "peers/bin"
NTFY = Path(sys.prefix) / "ntfy/bin/ntfy"


class Ntfy:
    """With its SQLite cache at its defaults. Only its limit on requests is lifted."""

    def __init__(self, stage):
        self._user, self.port, tls_port = stage.user("ntfy"), free_port(), free_port()
        self._topic, self._config = f"https://127.0.0.1:{tls_port}/bench", self._user.home / "empty.yml"
        self._config.touch()  # In place of any that this computer has.
        self._user.serve(
            self.port,
            *(NTFY, "serve", "--config", self._config, "--cache-file", "cache.db"),
            *("--listen-http", f"127.0.0.1:{self.port}", "--listen-https", f"127.0.0.1:{tls_port}"),
            *("--cert-file", stage.certificate, "--key-file", stage.certificate),
            *("--visitor-request-limit-exempt-hosts", "127.0.0.1", "--visitor-subscription-limit", 1000),
        )

    def publish(self, text):
        return self._user.time(NTFY, "publish", "--config", self._config, self._topic, text, prints=text)

    def poll(self, text):
        words = ("subscribe", "--config", self._config, "--poll", "--since", "latest", self._topic)
        return self._user.time(NTFY, *words, prints=text)

    def stored(self):
        return query(self._user.home / "cache.db", "SELECT count(*) FROM messages")[0][0]


class AgentMail:
    def __init__(self, stage):
        self._user = stage.user("agent-mail")

    def send(self, text):
        words = ("send", "--from", "bench:sol", "--to", "bench:manager", "--subject", "hello", "--body", text)
        return self._user.time(PEERS / "agent-mail", *words)

    def read(self, text):
        return self._user.time(PEERS / "agent-mail", "read", "bench:manager", "--ack", prints=text)


class Wormhole:
    def __init__(self, stage):
        self._user, port, self._numbers = stage.user("wormhole"), free_port(), itertools.count(1)
        self._user.serve(port, PEERS / "twist", "wormhole-mailbox", f"--port=tcp:{port}:interface=127.0.0.1")
        self._words = (PEERS / "wormhole", f"--relay-url=ws://127.0.0.1:{port}/v1")
        self._words += (f"--transit-helper=tcp:127.0.0.1:{port}",)  # A text needs none, but the default is public.

    def carry(self, text):
        """Until it is printed. The two ends start together, with a code that they agreed on before."""
        code, started = f"{next(self._numbers)}-side-by-side", time.perf_counter()
        sender = self._user.start(*self._words, "send", "--no-qr", "--code", code, "--text", text)
        receiver = self._user.start(*self._words, "receive", code)
        assert any(text in line for line in receiver.stdout)
        took = time.perf_counter() - started
        finish(sender)
        finish(receiver)
        return took
