"""Group commit: one thread does all of a process's writing, and jobs that wait together share one sync."""

import asyncio
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection

from agentwatch import limits
from agentwatch.errors import DatabaseFailed
from agentwatch.provisioner.storage.database import Database, Scope

T = TypeVar("T")
Item = TypeVar("Item")

_MOST_JOBS = 128  # Bounds how long the first job of a group waits for the last.
_BUSY = 3  # Jobs in the group before.
_PAUSES, _PAUSE_SECONDS = 5, 0.002


class _Job(NamedTuple):
    work: Callable[[Connection, list[Any]], Sequence[Any]]
    item: object
    scope: Scope
    result: asyncio.Future[Any]


class _Outcome(NamedTuple):
    value: Any = None
    error: Exception | None = None


class Writer:
    """The database, for code on the event loop. No transaction spans an `await`."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._readers = ThreadPoolExecutor(limits.DATABASE_READERS, "reader")  # No name lookup can hold these up.
        threading.Thread(target=self._run, name="writer", daemon=True).start()

    async def write(self, work: Callable[[Connection], T], scope: Scope = None) -> T:
        """Run work in a transaction, and return once it is on disk. If it raises, only its own changes are undone."""
        return await self.write_together(lambda db, _: [work(db)], None, scope)

    async def write_together(
        self, work: Callable[[Connection, list[Item]], Sequence[T]], item: Item, scope: Scope
    ) -> T:
        """As `write`, but one call of `work` gets all the items that wait for it, and returns a result for each."""
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put(_Job(work, item, scope, result))
        return await result

    async def read(self, work: Callable[[Connection], T]) -> T:
        def in_transaction() -> T:
            with self.database.reading() as db:
                return work(db)

        return await asyncio.wrap_future(self._readers.submit(in_transaction))

    def _run(self) -> None:
        jobs: list[_Job] = []
        while True:
            jobs = self._gather(is_busy=len(jobs) >= _BUSY)
            if not (jobs := [job for job in jobs if not job.result.cancelled()]):
                continue
            outcomes = self._commit(jobs)
            with suppress(RuntimeError):  # The loop has ended.
                jobs[0].result.get_loop().call_soon_threadsafe(_hand_back, jobs, outcomes)  # One waking for all.

    def _gather(self, *, is_busy: bool) -> list[_Job]:
        """In a burst, go on for a moment while jobs keep coming. A larger group costs less for each."""
        jobs = [self._jobs.get()]
        for _ in range(_PAUSES if is_busy else 0):
            waiting = self._jobs.qsize()
            time.sleep(_PAUSE_SECONDS)
            if self._jobs.qsize() == waiting or waiting >= _MOST_JOBS:
                break
        while len(jobs) < _MOST_JOBS and not self._jobs.empty():
            jobs.append(self._jobs.get())
        return jobs

    def _commit(self, jobs: list[_Job]) -> list[_Outcome]:
        is_narrow = all(job.scope is not None for job in jobs)
        scope = {machine for job in jobs for machine in job.scope or ()} if is_narrow else None
        try:
            with self.database.writing(scope) as db:
                return list(map(_Outcome, _results(db, jobs)))
        except Exception as error:
            # Failures are rare: finding the culprit by running each job alone spares a savepoint for each.
            # But if the connection broke, the commit may have happened.
            if len(jobs) == 1 or isinstance(error, DatabaseFailed):
                return [_Outcome(error=error)] * len(jobs)
        return [outcome for job in jobs for outcome in self._commit([job])]


def _results(db: Connection, jobs: list[_Job]) -> list[Any]:
    items = defaultdict(list)
    for job in jobs:
        items[job.work].append(job.item)
    results = {work: iter(work(db, its)) for work, its in items.items()}
    return [next(results[job.work]) for job in jobs]


def _hand_back(jobs: list[_Job], outcomes: list[_Outcome]) -> None:
    for job, outcome in zip(jobs, outcomes, strict=True):
        if job.result.cancelled():
            continue
        if outcome.error:
            job.result.set_exception(outcome.error)
        else:
            job.result.set_result(outcome.value)
