"""The provisioner under load, in plain HTTP as behind a proxy. Every recipient has a doorbell."""

import asyncio
import json
import multiprocessing
import statistics
import time
from contextlib import closing
from functools import partial

from agentwatch import limits
from agentwatch.times import system_clock
from tests.benchmarks import fleet, hoards
from tests.benchmarks.connection import Connection
from tests.benchmarks.figures import compared, in_turn, kb, medians, ms, p99, per_second, shown
from tests.benchmarks.fleet import KILOBYTE
from tests.benchmarks.peers import Ntfy
from tests.benchmarks.provisioner import Provisioner
from tests.support.postgres import Cluster
from tests.support.servers import Answer, Server
from tests.support.shell import until

POLLS = 5000
_ITEMS = 1_000_000
_CONNECTIONS = 32
_BURST = 30  # Posts on each connection in one round.
_BURSTS = 9
_SAMPLES = 200
_SETTLING = 0.03  # Seconds for a poll to be parked, and for a server to fall idle.


class Doorbell(Server):
    rang_at = 0

    def answer(self, request):
        self.rang_at = time.perf_counter()
        return Answer()


class Ours:
    """Senders, each with a recipient. Every request is sealed and signed before the clock starts."""

    def __init__(self, stage, provisioner, recipients=_CONNECTIONS, senders_each=1):
        self._run, self._doorbell = _runner(stage), stage.ending.enter_context(Doorbell())
        self._senders = self._run(fleet.senders(provisioner, recipients, self._doorbell.url, senders_each))
        self._unrung = self._senders[1:]
        stage.ending.callback(fleet.hang_up, self._senders)

    def burst(self):
        """Each sender posts once, since a request names the cursor of its last reply. Replies are checked later."""
        replies = {}

        async def post(connection, sender, request):
            await connection.send(*request)
            replies[sender] = await connection.answer()

        lanes = [
            [partial(post, lane[0].connection, each, each.asking(each.sealed_mail())) for each in lane]
            for lane in (self._senders[first::_CONNECTIONS] for first in range(_CONNECTIONS))
        ]
        figures = self._run(_burst(lanes))
        for sender in self._senders:
            sender.note_reply(replies[sender])
        return figures

    def exchange(self, posts):
        sender = self._senders[0]
        request = sender.asking(*(sender.sealed_mail() for _ in range(posts)))
        return self._run(_timed(partial(sender.ask, request)))

    def wake_a_poll(self):
        return self._run(self._wake_a_poll(self._senders[0]))

    def ring(self):
        """Of a doorbell that has not rung yet, so that it rings at once."""
        sender, rings = self._unrung.pop(), len(self._doorbell.requests)
        self._run(sender.exchange())
        request, started = sender.asking(sender.sealed_mail()), time.perf_counter()
        self._run(sender.connection.send(*request))
        until(lambda: len(self._doorbell.requests) > rings)
        self._run(sender.take_reply())
        return self._doorbell.rang_at - started

    async def _wake_a_poll(self, sender):
        await sender.exchange()
        await sender.peer.exchange()
        await sender.peer.connection.send(*sender.peer.polling(limits.LONG_POLL))
        request = sender.asking(sender.sealed_mail())
        await asyncio.sleep(_SETTLING)
        started = time.perf_counter()
        await sender.connection.send(*request)
        answer = await sender.peer.connection.answer()
        took = time.perf_counter() - started
        assert json.loads(answer)["due"]
        await sender.take_reply()
        return took


class Theirs:
    def __init__(self, stage):
        self.ntfy, self._run = Ntfy(stage), _runner(stage)
        self._connections = [Connection(self.ntfy.port) for _ in range(_CONNECTIONS + 1)]
        self._subscriber = self._connections.pop()
        self._run(self._subscriber.send("GET", "/heard/json"))
        self._run(self._subscriber.until(b'"event":"open"'))
        for connection in (self._subscriber, *self._connections):
            stage.ending.callback(connection.close)

    def burst(self):
        async def post(connection, topic):
            await connection.send("POST", f"/topic-{topic}", KILOBYTE.encode())
            await connection.answer()

        return self._run(_burst([[partial(post, each, n)] * _BURST for n, each in enumerate(self._connections)]))

    def tell_a_subscriber(self):
        async def post():
            await self._connections[0].send("POST", "/heard", KILOBYTE.encode())
            await self._subscriber.until(KILOBYTE.encode())

        time.sleep(_SETTLING)
        took = self._run(_timed(post))
        self._run(self._connections[0].answer())
        return took


def latency(stage):
    ours, theirs = Ours(stage, Provisioner(stage)), Theirs(stage)
    took = medians(_SAMPLES, {"ours": ours.wake_a_poll, "theirs": theirs.tell_a_subscriber})
    yield compared("post sent, to an open poll answered", took["ours"], "ntfy", took["theirs"])
    yield shown("post sent, to the ring", ms(medians(_CONNECTIONS - 2, {"": ours.ring}, pause=_SETTLING)[""]))


def posts(stage):
    provisioner = Provisioner(stage)
    ours, theirs = Ours(stage, provisioner, senders_each=_BURST), Theirs(stage)
    before = provisioner.size()
    found = in_turn(_BURSTS, {"ours": ours.burst, "theirs": theirs.burst}, pause=3)
    assert provisioner.count("unread") == theirs.ntfy.stored() == (_BURSTS + 1) * _CONNECTIONS * _BURST
    yield from _side_by_side("durable posts, 32 connections", *found.values())
    yield shown("disk for each mail", kb((provisioner.size() - before) / provisioner.count("unread")))
    unpaused = ([side.burst() for _ in range(_BURSTS)] for side in (ours, theirs))
    yield from _side_by_side("the same, with no pauses", *unpaused)


def postgres(stage):
    cluster, theirs = stage.ending.enter_context(closing(Cluster(fsync=True))), Theirs(stage)
    for workers, words in ((1, "one process"), (2, "two processes")):
        provisioner = Provisioner(stage, f"of-{workers}", postgres=cluster.new_database(), workers=workers)
        ours = Ours(stage, provisioner, senders_each=_BURST)
        took = medians(_SAMPLES // 2, {"": ours.wake_a_poll})[""]
        found = in_turn(_BURSTS, {"ours": ours.burst, "theirs": theirs.burst}, pause=3)
        yield from _side_by_side(f"{words}: durable posts", *found.values())
        yield shown("  post sent, to a poll answered", ms(took))


def crowd(stage):
    empty, full = Provisioner(stage, "empty"), Provisioner(stage, "full")
    members = fleet.registered(full, "crowd", POLLS)
    fleet.give_doorbells(full, members, stage.ending.enter_context(Doorbell()).url)
    hoards.fill_boxes(full, members, _ITEMS)
    alone, crowded = Ours(stage, empty, 1), Ours(stage, full, 1)

    before = full.memory()
    pollers = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(_keep_polling(members)))
    pollers.start()
    stage.ending.callback(pollers.kill)
    time.sleep(limits.LONG_POLL / 1000 + 5)  # They start over the length of a poll.
    trials = {(posts, ours): partial(ours.exchange, posts) for posts in (0, 1) for ours in (alone, crowded)}
    took = medians(_SAMPLES, trials, pause=_SETTLING)
    assert pollers.is_alive()
    assert full.query("SELECT count(*) FROM listeners WHERE until > ?", system_clock())[0][0] > 0.99 * POLLS
    for posts, work in enumerate(("an exchange that only pulls", "an exchange that posts")):
        yield compared(work, took[posts, crowded], "an empty provisioner", took[posts, alone])
    yield shown("memory for each open poll", f"{(full.memory() - before) / POLLS / 1000:.1f} kB")
    cpu = full.cpu_seconds()
    time.sleep(10)
    yield shown("renewing the polls takes, of one core", f"{(full.cpu_seconds() - cpu) * 10:.0f} %")


async def _keep_polling(members):
    """They are spread evenly over the length of a poll, as those of a real fleet would be."""

    async def poll(number, member):
        await asyncio.sleep(number / len(members) * limits.LONG_POLL / 1000)
        while True:
            await member.connection.send(*member.polling(limits.LONG_POLL))
            assert not json.loads(await member.connection.answer())["due"]

    await asyncio.gather(*(poll(*each) for each in enumerate(members)))


async def _burst(lanes):
    """The rate and the p99 of some calls. Those of one lane go one after another."""

    async def one_by_one(calls):
        return [await _timed(call) for call in calls]

    started = time.perf_counter()
    times = [took for lane in await asyncio.gather(*map(one_by_one, lanes)) for took in lane]
    return len(times) / (time.perf_counter() - started), p99(times)


async def _timed(call):
    started = time.perf_counter()
    await call()
    return time.perf_counter() - started


def _side_by_side(work, *bursts):
    ours, theirs = (tuple(map(statistics.median, zip(*each, strict=True))) for each in bursts)
    yield compared(work, ours[0], "ntfy", theirs[0], unit=per_second)
    yield compared("  their p99", ours[1], "ntfy", theirs[1])


def _runner(stage):
    return stage.ending.enter_context(closing(asyncio.new_event_loop())).run_until_complete
