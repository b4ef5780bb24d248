"""Bugs that are put into the product on purpose, to show that the simulation would catch them."""

import inspect
import textwrap
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

from agentwatch.cli.mail import read
from agentwatch.machine.items import intake
from agentwatch.machine.mail import repeats
from agentwatch.machine.store import outbox, status
from agentwatch.machine.sync import exchange, responses
from agentwatch.provisioner.mail import boxes, receipts


class Sabotage(NamedTuple):
    function: Callable
    right: str
    wrong: str
    breaks: str  # The promise, as the ledger names it.
    shown_by: int | Callable  # The seed at which the search for a story begins, or a written one if few show it.

    @contextmanager
    def done(self):
        function, code, made = self.function, self.function.__code__, {}
        source = textwrap.dedent(inspect.getsource(function))
        assert source.count(self.right) == 1, f"{function.__qualname__} has changed, and this sabotage has to follow"
        exec(source.replace(self.right, self.wrong), function.__globals__, made)
        function.__code__ = made[function.__name__].__code__
        try:
            yield
        finally:
            function.__code__ = code


def _killed_in_a_pull(world):
    world.begin()
    for point in range(1, 15):
        world.send("alpha/sol", "beta/manager")
        world.pull("beta/manager", crash=point)
    world.rest()


def _a_number_is_given_out_again(world):
    world.begin()
    world.back_up()
    world.send("alpha/sol", "beta/manager")
    world.pull("beta/manager")
    world.restore()
    for _ in range(3):
        world.send("gamma/scout", "beta/manager")
    world.rest()


SABOTAGES = {
    "the cursor is committed before the items": Sabotage(
        exchange._Sync._exchange,
        "response = self._client.exchange(request)",
        "response = self._client.exchange(request); machine.cursor = (request, *response.entries)[-1].cursor",
        "not lost",
        _killed_in_a_pull,
    ),
    "mail is marked read before it is printed": Sabotage(
        read.get, "begin_showing(machine, output.shown_now)", "mark_read(machine, output.shown)", "read means shown", 8
    ),
    "what a restore lost is not posted again": Sabotage(
        responses.commit, "status.requeue_all(store)", "pass", "not lost", 8
    ),
    "a cursor is a plain counter": Sabotage(
        boxes.knows, "tag == cursor.tag", "tag", "not lost", _a_number_is_given_out_again
    ),
    "the outbox posts its newest mail first": Sabotage(
        outbox.pending, "ELSE posts.seq", "ELSE -posts.seq", "in order", 8
    ),
    "a repeated key makes a new mail": Sabotage(repeats.nonce_and_digest, "mail.key is None", "True", "stored once", 0),
    "pulling stops the doorbell, as only reading should": Sabotage(
        receipts.apply, "receipt.state == DELIVERED", "False", "has rung", 1
    ),
    "a refusal leaves no notice": Sabotage(status.fail, "notify(store, mail, FAILED, ", "(", "its sender is told", 0),
    "mail counts as held once it is queued": Sabotage(intake._own_mail, '"queued"', '"held"', "status is true", 0),
}
