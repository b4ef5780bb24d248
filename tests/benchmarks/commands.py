"""The installed CLI, as whole processes and over TLS."""

import asyncio
import itertools
import json
import statistics
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from agentwatch.machine.machine import Machine
from agentwatch.times import system_clock
from tests.benchmarks import fleet, hoards
from tests.benchmarks.figures import compared, in_turn, medians, ms, shown
from tests.benchmarks.fleet import KILOBYTE
from tests.benchmarks.peers import AgentMail, Ntfy, Wormhole
from tests.benchmarks.provisioner import Provisioner
from tests.benchmarks.stage import finish
from tests.support.parties import Peer
from tests.support.shell import until

_ROUNDS = 30
_COMMANDS = ("mail send", "mail inbox", "mail get ID")

# A child's peak memory starts at its parent's, so the parent has to be small.
_WATCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_maxrss * 1024)
sys.exit(status and 1)
"""


class Pair:
    """Each trial has its full work: `send` takes in a receipt, and the two others pull a mail that is new."""

    def __init__(self, provisioner, *names):
        self.sender, self.recipient = provisioner.linked(*names)
        self._sending = ("mail", "send", self.recipient.address, "--text", KILOBYTE)

    def trials(self):
        return dict(zip(_COMMANDS, (self.send, self.inbox, self.get), strict=True))

    def post(self):
        return self.sender.json(*self._sending)["id"]

    def send(self):
        return self.sender.time(*self._sending, prints="held")

    def inbox(self):
        took = self.recipient.time("mail", "inbox", prints=self.sender.address)
        self.recipient.json("mail", "get")
        return took

    def get(self):
        return self.recipient.time("mail", "get", self.post(), prints=KILOBYTE)

    def carry(self):
        """Until the text is printed. The second command starts when the first has ended."""
        started = time.perf_counter()
        return _until_it_prints(self.recipient.start("mail", "get", self.post()), KILOBYTE, started)

    def carry_to_a_waiter(self, provisioner):
        until(lambda: not provisioner.count("listeners"))
        waiter = self.recipient.start("wait", "mail")
        until(lambda: provisioner.count("listeners"))
        started, sender = time.perf_counter(), self.sender.start(*self._sending)
        took = _until_it_prints(waiter, self.sender.address, started)
        finish(sender)
        self.recipient.json("mail", "get")
        return took


def mail(stage):
    provisioner, agent_mail, ntfy = Provisioner(stage, tls=True), AgentMail(stage), Ntfy(stage)
    pair = Pair(provisioner, "alpha", "beta")
    floor = (stage.python, "-I", Path(__file__).with_name("floor.py"), pair.sender.packages)
    others = {
        "mail inbox, with nothing new": partial(pair.recipient.time, "mail", "inbox", prints="No unread mail"),
        "agent-mail send": partial(agent_mail.send, KILOBYTE),
        "agent-mail read": partial(agent_mail.read, KILOBYTE),
        "ntfy publish": partial(ntfy.publish, KILOBYTE),
        "ntfy subscribe --poll": partial(ntfy.poll, KILOBYTE),
    }
    request = partial(pair.sender.user.time, *floor, f"{provisioner.url}/v1/provisioner", prints=provisioner.id)
    took = medians(_ROUNDS, {"floor": request} | pair.trials() | others, pause=0.05)
    for name in (*_COMMANDS, *others):
        yield compared(name, took[name], "the floor", took["floor"])


def text(stage):
    pair, wormhole = Pair(Provisioner(stage, tls=True), "alpha", "beta"), Wormhole(stage)
    took = medians(_ROUNDS // 2, {"ours": pair.carry, "theirs": partial(wormhole.carry, KILOBYTE)})
    yield compared("a text, printed on another machine", took["ours"], "magic-wormhole", took["theirs"])


def waiting(stage):
    provisioner = Provisioner(stage, tls=True)
    took = medians(_ROUNDS // 2, {"": partial(Pair(provisioner, "alpha", "beta").carry_to_a_waiter, provisioner)})
    yield shown("mail send started, to wait mail printing", ms(took[""]))


def start(stage):
    pair = Pair(Provisioner(stage, tls=True), "alpha", "beta")
    machine, id = pair.recipient, pair.post()
    event = {"hook_event_name": "postToolUse", "conversation_id": machine.user.env["CURSOR_CONVERSATION_ID"]}
    hook = partial(machine.time, "hook", stdin=json.dumps(event | {"tool_output": KILOBYTE}))
    hook(prints=id)
    trials = {
        "python": partial(machine.user.time, stage.python, "-I", "-c", "pass"),
        "hook, with nothing new": hook,
        "--version": partial(machine.time, "--version", prints="agentwatch"),
    }
    took = medians(5 * _ROUNDS, trials)
    for name in list(trials)[1:]:
        yield compared(name, took[name], "python -I -c pass", took["python"])

    def look():
        machine.paths.store.touch()
        return hook()

    yield shown("hook, after a change to the store", ms(medians(_ROUNDS, {"": look})[""]))


def large_store(stage):
    provisioner, trials = Provisioner(stage, tls=True), {}
    small, large = Pair(provisioner, "small-a", "small-b"), Pair(provisioner, "large-a", "large-b")
    for pair, count, agents in ((small, 100, 1), (large, 100_000, 100)):
        for machine in (pair.sender, pair.recipient):
            hoards.fill_store(machine, count, agents)
    for name in _COMMANDS:
        trials |= {(name, pair): pair.trials()[name] for pair in (small, large)}
    took = medians(_ROUNDS, trials, pause=0.05)
    for name in _COMMANDS:
        yield compared(f"{name}, 100,000 stored", took[name, large], "100 stored", took[name, small])


def backlog(stage):
    provisioner, names = Provisioner(stage, tls=True), (f"machine-{number}" for number in itertools.count())

    def pull(count):
        machine = provisioner.machine(next(names), "manager")
        asyncio.run(_pile_up(provisioner, machine, count))
        output = machine.user.run(stage.python, "-I", "-c", _WATCHER, machine.program, "mail", "inbox", "--limit", 1)
        assert f"{count - 1} more" in output, output
        return tuple(map(float, output.split()[-2:]))

    found = in_turn(3, {count: partial(pull, count) for count in (1000, 10_000)})
    few, many = (statistics.median(seconds for seconds, _ in results) for results in found.values())
    yield compared("pulling a backlog of 10,000", many, "one of 1,000", few)
    yield shown("its peak memory", f"{max(peak for _, peak in found[10_000]) / 1e6:.1f} MB")


async def _pile_up(provisioner, machine, count):
    (sender,) = fleet.registered(provisioner, f"for-{machine.name}", 1)
    with closing(Machine(machine.paths, system_clock)) as opened:
        offer = await sender.offer_to(Peer(machine.name, opened.keys))
    machine.json("link", "accept", offer.route.id)
    for _ in range(count // 250):
        await sender.exchange(*(sender.sealed_mail() for _ in range(250)))
    fleet.hang_up([sender])


def _until_it_prints(process, words, started):
    assert any(words in line for line in process.stdout)
    took = time.perf_counter() - started
    finish(process)
    return took
