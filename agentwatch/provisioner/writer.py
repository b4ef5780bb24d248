"""Group commit: one thread does all the service's writing, and jobs that wait together share one sync."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection

from agentwatch.provisioner.database import Database

T = TypeVar("T")

_MOST_JOBS = 128  # Bounds how long the first job of a group waits for the last.


class _Job(NamedTuple):
    work: Callable[[Connection], Any]
    result: Future[Any]


class Writer:
    """The database, for code on the event loop. No transaction spans an `await`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        threading.Thread(target=self._run, name="writer", daemon=True).start()

    async def write(self, work: Callable[[Connection], T]) -> T:
        """Return once the work is on disk. If it raises, it alone is undone."""
        result: Future[T] = Future()
        self._jobs.put(_Job(work, result))
        return await asyncio.wrap_future(result)

    async def read(self, work: Callable[[Connection], T]) -> T:
        def in_transaction() -> T:
            with self._database.reading() as db:
                return work(db)

        return await asyncio.to_thread(in_transaction)

    def _run(self) -> None:
        while True:
            jobs = [self._jobs.get()]
            while len(jobs) < _MOST_JOBS and not self._jobs.empty():
                jobs.append(self._jobs.get())
            self._commit([job for job in jobs if job.result.set_running_or_notify_cancel()])

    def _commit(self, jobs: list[_Job]) -> None:
        try:
            with self._database.writing() as db:
                results = [job.work(db) for job in jobs]
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].result.set_exception(error)
                return
            for job in jobs:  # Failures are rare: finding the culprit this way spares a savepoint for each job.
                self._commit([job])
        else:
            for job, result in zip(jobs, results, strict=True):
                job.result.set_result(result)
