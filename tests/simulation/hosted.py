"""The provisioner inside the simulation's process: its real routes, ringer and database, with no socket or thread."""

import asyncio
import json
import sqlite3
from contextlib import suppress

from starlette.routing import Router

from agentwatch.doorbell.kinds import Outcome
from agentwatch.doorbell.policy import FAILING, READY
from agentwatch.errors import Unreachable
from agentwatch.machine.net.transport import Response
from agentwatch.provisioner.core.vault import Vault
from agentwatch.provisioner.mail import follow_ups
from agentwatch.provisioner.service import background
from agentwatch.provisioner.service.api import Api
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.provisioner.service.metrics import Metrics
from agentwatch.provisioner.service.polls import Polls
from agentwatch.provisioner.service.ringer import Ringer
from agentwatch.provisioner.storage.sqlite import Sqlite
from tests.simulation.crashes import Crash, Fuse


class Hosted:
    """It is its own `Writer`, which commits at once, and its own `WebhookClient`, which rings no real address."""

    def __init__(self, folder, clock):
        self.database, self.fuse, self._clock = Sqlite(folder / "provisioner.sqlite3"), Fuse(), clock
        self._file = sqlite3.connect(self.database.path, isolation_level=None)
        self._loop, vault = asyncio.new_event_loop(), Vault(folder / "vault.key")
        self._parts = ServiceContext(self, vault, None, self, clock, None)
        self._metrics = Metrics(self._parts, Polls())
        self._answer = self._rung = None
        self._start()

    def close(self):
        for part in (self._file, self.database, self._loop):
            part.close()

    def request(self, request, headers):
        scope = {"type": "http", "method": request.method, "path": request.target, "query_string": b""}
        scope |= {"headers": [(name.encode(), value.encode()) for name, value in headers.items()], "client": ("::1", 1)}
        sent = []

        async def receive():
            return {"type": "http.request", "body": request.body}

        async def send(message):
            sent.append(message)

        if not self._survives(self._router(scope, receive, send)):
            raise Unreachable("The provisioner crashed.")
        return Response(sent[0]["status"], sent[1]["body"])

    def ring(self, *, is_heard=True, is_answered=True):
        """Make the rings that are due. Return what a receiver heard: each id, and for whom."""
        self._answer, self._rung = (is_heard, is_answered), []
        with self.database.writing() as db:
            while follow_ups.are_due(db, self._clock()):
                follow_ups.run_due(db, self._clock())

        async def ring():
            await self._ringer.start_due()
            await self._ringer.drain()

        self._survives(ring())
        return self._rung

    def sweep(self):
        with self.database.writing() as db:
            background.sweep(db, self._clock())

    def back_up(self):
        self._file.backup(backup := sqlite3.connect(":memory:"))
        return backup

    def restore(self, backup):
        backup.backup(self._file)

    def query(self, sql, *values):
        return self._file.execute(sql, values).fetchall()

    async def read(self, work):
        with self.database.reading() as db:
            return work(db)

    async def write(self, work, scope=None):
        with self.database.writing(scope) as db:
            result = work(db)
            self.fuse.point()
        self.fuse.point()
        return result

    async def write_together(self, work, item, scope):
        return await self.write(lambda db: work(db, [item])[0], scope)

    async def send(self, call):
        is_heard, is_answered = self._answer
        if is_heard:
            self._rung += [(line["id"], line["to"]) for line in json.loads(call.body)["mail"]]
        return Outcome(READY, "200") if is_heard and is_answered else Outcome(FAILING, "no answer")

    def _start(self):
        self._ringer = Ringer(self._parts, self._metrics)
        self._router = Router(Api(self._parts, Polls(), self._ringer).routes())

    def _survives(self, work):
        with suppress(Crash):
            self._loop.run_until_complete(work)
        fuse, self.fuse = self.fuse, Fuse()
        if fuse.is_blown:
            self._start()
        return not fuse.is_blown
