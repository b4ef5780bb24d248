"""`Mailbox` in a program that is running, over TLS."""

import asyncio
import os
import time
from unittest import mock

import httpx

from agentwatch import Mailbox
from agentwatch.wire.http.exchange import HELD
from tests.benchmarks import fleet
from tests.benchmarks.figures import compared, medians
from tests.benchmarks.fleet import KILOBYTE
from tests.benchmarks.provisioner import Provisioner

_ROUNDS = 200


def library(stage):
    provisioner = Provisioner(stage, tls=True)
    sender, recipient = provisioner.linked("alpha", "beta")
    stage.ending.enter_context(mock.patch.dict(os.environ, sender.user.env, clear=True))
    mailbox = stage.ending.enter_context(Mailbox())
    client = stage.ending.enter_context(httpx.Client(base_url=provisioner.url, verify=provisioner.trust))
    (bare,) = asyncio.run(fleet.senders(provisioner, 1))

    def send():
        started = time.perf_counter()
        assert mailbox.send(recipient.address, KILOBYTE).state == HELD
        return time.perf_counter() - started

    def request():
        """The mail is sealed before the clock starts, and the answer is read after it has stopped."""
        mail = bare.sealed_mail()
        started = time.perf_counter()
        method, path, body, headers = bare.asking(mail)
        answer = client.request(method, path, content=body, headers=headers)
        took = time.perf_counter() - started
        bare.note_reply(answer.raise_for_status().content)
        return took

    took = medians(_ROUNDS, {"send": send, "request": request}, pause=0.02)
    yield compared("Mailbox.send", took["send"], "a signed request by httpx", took["request"])
