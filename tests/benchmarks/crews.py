"""Members join through `Mailbox` and work off a batch: what a job costs in a large team, beside a small one."""

import os
import resource
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

from agentwatch import Mailbox
from agentwatch.wire.http.exchange import HELD
from tests.benchmarks.figures import compared, shown
from tests.benchmarks.fleet import KILOBYTE
from tests.benchmarks.sites import Site

_QUEUE = "crew/build"
_FEW, _MANY = 100, 1000
_JOBS_EACH = 10
_AT_ONCE = 4
_SHARES = 25  # The teams take turns, so that a slow spell of the computer falls on both alike.


class Crew:
    def __init__(self, stage, size):
        self.size, self.jobs = size, size * _JOBS_EACH
        self.spent = defaultdict(Counter)  # Seconds, by what is measured and then by step.
        self._site = Site(stage, f"of-{size}", None)
        self._owner, token = self._site.team(seats=size + 1)
        self._owner.json("queue", "create", _QUEUE)
        self._members = [_member(stage.folder / f"of-{size}-{number}", token) for number in range(size)]
        self._texts = [f"{number:05}{KILOBYTE[5:]}" for number in range(self.jobs)]
        self._done = []

    def add(self):
        with self._timed("job add"):
            self._owner.time("job", "add", _QUEUE, "--each", "-", "--batch", "all", stdin="\n".join(self._texts))

    def join(self, share):
        self._at_once("joining", share, lambda member: member.inbox())

    def work(self, share):
        self._at_once("take and done", share, self._work)

    def collect(self):
        with self._timed("job wait"):
            answers = self._owner.json("job", "wait", "--batch", "all")["jobs"]
        assert sorted(self._done) == self._texts
        assert [each["result"] for each in answers] == [text.upper() for text in self._texts]

    def _work(self, member):
        for _ in range(_JOBS_EACH):
            with member.take(_QUEUE) as job:
                assert job.done(job.text.upper()).state == HELD
            self._done.append(job.text)

    def _at_once(self, step, share, use):
        def turn(member):
            with member:
                use(member)

        with self._timed(step), ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(turn, self._members[share::_SHARES]))

    @contextmanager
    def _timed(self, step):
        before = self._clocks()
        yield
        for name, seconds in self._clocks().items():
            self.spent[name][step] += seconds - before[name]

    def _clocks(self):
        machines = time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        provisioner = self._site.provisioner.cpu_seconds()
        return {"time": time.perf_counter(), "the machines' CPU": machines, "the provisioner's CPU": provisioner}


def crews(stage):
    # Not the whole bundle: loading it for each member would hide a part of any difference.
    stage.ending.enter_context(mock.patch.dict(os.environ, {"SSL_CERT_FILE": str(stage.authority)}, clear=True))
    both = small, large = Crew(stage, _FEW), Crew(stage, _MANY)
    for crew in both:
        crew.add()
    for step in (Crew.join, Crew.work):
        for share in range(_SHARES):
            for crew in both:
                step(crew, share)
    for crew in both:
        crew.collect()

    took = f"{large.spent['time'].total():.0f} s"
    yield shown(f"{_MANY:,} members, {large.jobs:,} jobs", took, "each ran once, and has its result")
    beside = f"{_FEW} members, {small.jobs:,} jobs"
    for name, steps in large.spent.items():
        yield compared(
            f"for each job, {name}", steps.total() / large.jobs, beside, small.spent[name].total() / small.jobs
        )
        for step, seconds in steps.items():
            yield compared(f"  {step}", seconds / large.jobs, beside, small.spent[name][step] / small.jobs)


def _member(home, token):
    """It joins at its first call."""
    with mock.patch.dict(os.environ, AGENTWATCH_HOME=str(home), AGENTWATCH_TEAM_TOKEN=token.secret()):
        return Mailbox("worker")
