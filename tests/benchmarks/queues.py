"""What a command costs at a long queue, beside a short one. As whole processes, over TLS."""

import itertools
from contextlib import closing
from functools import partial
from pathlib import Path

from agentwatch.machine.machine import Machine
from agentwatch.machine.state.settings import Settings
from agentwatch.times import system_clock
from tests.benchmarks.figures import compared, medians
from tests.benchmarks.fleet import KILOBYTE
from tests.benchmarks.sites import ROUNDS, Site, databases, side_by_side
from tests.support.servers import Receiver
from tests.support.shell import until
from tests.support.world import query

_QUEUE = "crew/build"
_FEW, _SOME, _MANY = 10, 1000, 10_000


class Queue:
    """It has a doorbell, and as many jobs waiting at each take."""

    def __init__(self, site, size, doorbell):
        self.site, self._size, (self._owner, token) = site, size, site.team()
        self._batches = (f"batch-{number}" for number in itertools.count())
        self._owner.json("queue", "create", _QUEUE)
        site.provisioner.run("doorbell", "set", _QUEUE, "--url", doorbell.url)
        self.seconds_to_fill = self.add(size)
        self._waiting = None
        self._worker = site.empty_home("worker", AGENTWATCH_TEAM_TOKEN=token.secret())
        self._worker.json("team", "list")
        with closing(Machine(self._worker.paths, system_clock)) as opened:
            self._name = opened.name

    def add(self, count):
        lines = f"{KILOBYTE}\n" * count
        return self._owner.time("job", "add", _QUEUE, "--each", "-", "--batch", next(self._batches), stdin=lines)

    def take(self, url, measure):
        assert self._in_state("waiting") == [(self._size,)]
        Settings(self._name, url).write(self._worker.paths)
        return measure(partial(self._worker.time, "job", "take", _QUEUE, prints=KILOBYTE))

    def finish(self, url, measure):
        """The job that was taken last. Another then takes its place."""
        ((id,),) = self._in_state("taken", "id")
        figure = measure(partial(self._worker.time, "job", "done", id, "--text", KILOBYTE, prints="done"))
        self.add(1)
        return figure

    def start_waiting(self, stage):
        """For the first batch, which has the oldest jobs."""
        self._waiting = self._owner.start("job", "wait", "--batch", "batch-0")
        stage.ending.callback(self._waiting.kill)
        Settings(self._name, self.site.provisioner.url).write(self._worker.paths)

    def wait_for_a_result(self):
        """The processor time that the open `job wait` spends on one more result."""
        before = self._seconds_of_waiting()
        id = self._worker.json("job", "take", _QUEUE)["job"]["id"]
        self._worker.json("job", "done", id, "--text", KILOBYTE)
        until(lambda: query(self._owner.paths.store, "SELECT 1 FROM messages WHERE id = ? AND state = 'done'", id))
        return self._seconds_of_waiting() - before

    def _seconds_of_waiting(self):
        """So far, once it is in a long poll again."""
        until(lambda: self.site.provisioner.count("listeners"))
        return int(Path(f"/proc/{self._waiting.pid}/schedstat").read_text().split()[0]) / 1e9

    def _in_state(self, state, what="count(*)"):
        return self.site.provisioner.query(f"SELECT {what} FROM jobs WHERE state = ?", state)


def queues(stage):
    doorbell = stage.ending.enter_context(Receiver())
    for database, new_database in databases(stage):
        yield f"On {database}:"
        few, some, many = (
            Queue(Site(stage, f"{database.lower()}-{size}", new_database()), size, doorbell)
            for size in (_FEW, _SOME, _MANY)
        )
        yield compared(f"job add of {_MANY:,}", many.seconds_to_fill, f"one of {_SOME:,}", some.seconds_to_fill)
        runs = {f"job take, with {_MANY:,} waiting": Queue.take, "job done": Queue.finish}
        yield from side_by_side(few, many, f"{_FEW} waiting", runs)
        for side in (some, many):
            side.start_waiting(stage)
        spent = medians(ROUNDS, {side: side.wait_for_a_result for side in (some, many)})
        yield compared(f"job wait for {_MANY:,}: CPU for each result", spent[many], f"one for {_SOME:,}", spent[some])
