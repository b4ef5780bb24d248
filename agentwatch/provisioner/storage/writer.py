"""Group commit: one thread does all of a process's writing, and jobs that wait together share one sync."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection

from agentwatch import limits
from agentwatch.errors import DatabaseFailed
from agentwatch.provisioner.storage.database import Database, Scope

T = TypeVar("T")

_MOST_JOBS = 128  # Bounds how long the first job of a group waits for the last.


class _Job(NamedTuple):
    work: Callable[[Connection], Any]
    scope: Scope
    result: Future[Any]


class Writer:
    """The database, for code on the event loop. No transaction spans an `await`."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._readers = ThreadPoolExecutor(limits.DATABASE_READERS, "reader")  # No name lookup can hold these up.
        threading.Thread(target=self._run, name="writer", daemon=True).start()

    async def write(self, work: Callable[[Connection], T], scope: Scope = None) -> T:
        """Return once the work is on disk. If it raises, it alone is undone."""
        result: Future[T] = Future()
        self._jobs.put(_Job(work, scope, result))
        return await asyncio.wrap_future(result)

    async def read(self, work: Callable[[Connection], T]) -> T:
        def in_transaction() -> T:
            with self.database.reading() as db:
                return work(db)

        return await asyncio.wrap_future(self._readers.submit(in_transaction))

    def _run(self) -> None:
        while True:
            jobs = [self._jobs.get()]
            while len(jobs) < _MOST_JOBS and not self._jobs.empty():
                jobs.append(self._jobs.get())
            self._commit([job for job in jobs if job.result.set_running_or_notify_cancel()])

    def _commit(self, jobs: list[_Job]) -> None:
        is_narrow = all(job.scope is not None for job in jobs)
        scope = {machine for job in jobs for machine in job.scope or ()} if is_narrow else None
        try:
            with self.database.writing(scope) as db:
                results = [job.work(db) for job in jobs]
        except Exception as error:
            # Failures are rare: finding the culprit by running each job alone spares a savepoint for each.
            # But if the connection broke, the commit may have happened.
            for job in jobs:
                if len(jobs) == 1 or isinstance(error, DatabaseFailed):
                    job.result.set_exception(error)
                else:
                    self._commit([job])
        else:
            for job, result in zip(jobs, results, strict=True):
                job.result.set_result(result)
