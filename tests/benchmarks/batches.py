"""A batch of jobs, worked off by `job run` from empty homes. The jobs' command keeps its own record of each run."""

import json
import random
import subprocess
import time
from collections import Counter
from typing import NamedTuple

from agentwatch.wire.routes import Route
from tests.benchmarks.figures import compared, per_second, shown
from tests.benchmarks.sites import Site, databases

_QUEUE = "crew/build"
_JOBS, _WORKERS = 1000, 8
_KILL_PAUSE = 2  # Seconds.
_SHORT_LEASE = "10s"  # A killed worker's job waits this long for the next.
_PATIENCE = 1800  # Seconds, for a whole batch.
_COMMAND = 'read -r job; echo "$job $AGENTWATCH_JOB_ATTEMPT $(date +%s.%N)" >> "$RUNS"; echo "result of $job"'


class Run(NamedTuple):
    job: str
    attempt: int
    at: float


class Batch:
    def __init__(self, stage, site, *queue_flags):
        self._stage, self._site, (self._owner, self._token) = stage, site, site.team()
        self._record, self._workers = self._owner.user.home / "runs", []
        self._jobs = [f"job-{number}" for number in range(_JOBS)]
        self._owner.json("queue", "create", _QUEUE, *queue_flags)
        self._owner.time("job", "add", _QUEUE, "--each", "-", "--batch", "b", stdin="\n".join(self._jobs))

    def work_off(self, *, kill_pause=None):
        """Until `job wait` ends. A worker that is killed is replaced by a new one, in a new home."""
        self.kills, chance, started = 0, random.Random(0), time.perf_counter()
        self._workers = [self._new_worker() for _ in range(_WORKERS)]
        waiting = self._owner.start("--json", "job", "wait", "--batch", "b", "--timeout", _PATIENCE)
        self._stage.ending.callback(waiting.kill)
        while (output := _output_within(waiting, kill_pause)) is None:
            victim = self._workers.pop(chance.randrange(_WORKERS))
            assert victim.poll() is None, "a worker ended by itself"
            victim.kill()
            victim.wait()
            self._workers.append(self._new_worker())
            self.kills += 1
        self.seconds, self._answers = time.perf_counter() - started, json.loads(output)["jobs"]
        for worker in self._workers:
            worker.terminate()
        for worker in self._workers:
            worker.wait()

    def runs(self):
        lines = map(str.split, self._record.read_text().splitlines())
        return [Run(job, int(attempt), float(at)) for job, attempt, at in lines]

    def worded_runs(self):
        times = Counter(run.job for run in self.runs())
        jobs = Counter(times[job] for job in self._jobs)
        return ", ".join(f"{count:,} jobs ran {each} x" for each, count in sorted(jobs.items()))

    def worded_results(self):
        """Those that `job wait` printed for the right job, and those that the sender was ever offered."""
        right = sum(each["result"] == f"result of {job}\n" for job, each in zip(self._jobs, self._answers, strict=True))
        box = "SELECT item FROM entries JOIN boxes ON box = fingerprint WHERE machine = ? AND item IS NOT NULL"
        routes = (Route.of(item) for (item,) in self._site.provisioner.query(box, self._owner.name))
        results = Counter(route.work.job for route in routes if route.work.is_result)
        doubled, unread = results.total() - len(results), len(self._owner.json("mail", "inbox")["messages"])
        return f"{right:,}", f"{results.total():,} in the sender's box, {doubled} doubled, {unread} left unread"

    def _new_worker(self):
        vm = self._site.empty_home("worker", AGENTWATCH_TEAM_TOKEN=self._token.secret(), RUNS=str(self._record))
        worker = vm.start("job", "run", _QUEUE, "--", "sh", "-c", _COMMAND, stdout=subprocess.DEVNULL)
        self._stage.ending.callback(worker.kill)
        return worker


def batches(stage):
    for database, new_database in databases(stage):
        yield f"On {database}:"
        processes = 1 if database == "SQLite" else 2
        calm = Batch(stage, Site(stage, f"{database.lower()}-calm", new_database(), processes))
        calm.work_off()
        yield from _report(f"{_JOBS:,} jobs, {_WORKERS} workers from empty homes", calm)
        times, fifth = sorted(run.at for run in calm.runs()), _JOBS // 5
        early, late = (fifth / (times[end - 1] - times[end - 1 - fifth]) for end in (fifth + fifth // 4, len(times)))
        yield compared("  jobs a second, in the last fifth", late, "an early fifth", early, unit=per_second)

        site = Site(stage, f"{database.lower()}-rough", new_database(), processes)
        rough = Batch(stage, site, "--lease", _SHORT_LEASE)
        rough.work_off(kill_pause=_KILL_PAUSE)
        yield from _report(f"the same, with a worker killed every {_KILL_PAUSE} s", rough)
        again = sum(run.attempt > 1 for run in rough.runs())
        yield shown("  workers killed", f"{rough.kills}", f"{again} runs were a later attempt")


def _report(work, batch):
    yield shown(work, f"{batch.seconds:.1f} s")
    yield shown("  runs of the command", f"{len(batch.runs()):,}", batch.worded_runs())
    yield shown("  right results", *batch.worded_results())


def _output_within(process, seconds):
    try:
        output, errors = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        return None
    assert output, errors
    return output
