"""Importing this serves one question and its answer, in the process that the tests' processes are forked from.

A first request costs several times a later one: modules are imported, and routes and statements compiled. Each fork
inherits that work.
"""

import json
import logging
import signal
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, redirect_stderr, redirect_stdout
from pathlib import Path

from agentwatch.cli.main import run
from tests.support import shortcuts
from tests.support.servers import Receiver
from tests.support.shell import until
from tests.support.world import Provisioner, link


def _converse(provisioner, printed):
    try:
        until(lambda: provisioner.events("started"))
        provisioner.url = json.loads(printed.read_text())["listening"]
        alpha, beta = provisioner.machine("alpha", "sol"), provisioner.machine("beta", "manager")
        link(alpha, beta)
        with Receiver() as receiver:
            provisioner.ok("doorbell", "set", beta.address, "--url", receiver.url)
            id = alpha.send(beta.address, "Ready?", "--expect-reply")
            receiver.ring(1)
        beta.get(id)
        beta.ok("mail", "reply", id, "--text", "Yes.")
        alpha.get()
    finally:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)


def _rehearse():
    handlers = {stop: signal.getsignal(stop) for stop in (signal.SIGINT, signal.SIGTERM)}
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It comes even if the provisioner has failed to start.
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Provisioner(Path(folder))) as provisioner,
        (printed := Path(folder, "printed")).open("w") as out,
        provisioner.log.open("w") as log,
        redirect_stdout(out),
        redirect_stderr(log),
        ThreadPoolExecutor() as pool,
        provisioner.environment(),
    ):
        conversation = pool.submit(_converse, provisioner, printed)
        assert run(["provisioner", "serve", "--json", "--listen", "127.0.0.1:0"]) == 0, printed.read_text()
        conversation.result()
    logging.root.handlers.clear()
    logging.captureWarnings(False)
    for stop, handler in handlers.items():
        signal.signal(stop, handler)


if sys.platform == "linux":  # On macOS, a fork does not survive what the libraries have done by then.
    shortcuts.compile_statements_once()
    _rehearse()
