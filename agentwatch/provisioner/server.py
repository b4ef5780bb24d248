"""The running service: the API, the ringer and the sweep, on one event loop."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable

import uvicorn
from sqlalchemy import Connection
from starlette.applications import Starlette

from agentwatch.errors import CannotListen
from agentwatch.provisioner import boxes, presence, rings, settings
from agentwatch.provisioner.api import Api
from agentwatch.provisioner.database import Database
from agentwatch.provisioner.downloads import Downloads
from agentwatch.provisioner.places import Places
from agentwatch.provisioner.polls import Polls
from agentwatch.provisioner.ringer import Ringer
from agentwatch.provisioner.vault import Vault
from agentwatch.provisioner.writer import Writer
from agentwatch.release.shelf import Shelf
from agentwatch.times import DAY, SECOND, Clock

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 60  # Only frees space: an expired entry is never served, swept or not.
_KEEP_ALIVE_SECONDS = 75  # Longer than a proxy's, so that the proxy is the one to close.
_STOP_SECONDS = 5


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise CannotListen(f"Cannot listen on {host}:{port}: {error}.") from error
    # Connections inherit this. Without it, each answer's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Service(uvicorn.Server):
    def __init__(self, where: Places, database: Database, url: str, clock: Clock) -> None:
        with database.writing() as db:
            identity = settings.identity(db)
        self._database, self._shelf, self._clock = database, Shelf(where.releases), clock
        self._writer, self._polls = Writer(database), Polls()
        self._ringer = Ringer(self._writer, Vault(where.folder), clock)
        self._chores: list[asyncio.Task[None]] = []
        api = Api(identity, self._writer, self._polls, self._ringer, clock)
        app = Starlette(routes=api.routes() + Downloads(self._shelf, url).routes())
        super().__init__(
            uvicorn.Config(
                app,
                lifespan="off",
                log_config=None,
                access_log=False,
                server_header=False,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=_STOP_SECONDS,
            )
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._chores = [asyncio.create_task(_forever(step)) for step in (self._ringer.step, self._sweep, self._warn)]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._polls.close()  # Or the stop would wait for each of them.
        await super().shutdown(sockets)
        for chore in self._chores:
            chore.cancel()
        await self._ringer.drain()
        self._database.close()

    async def _sweep(self) -> None:
        if not await self._writer.write(lambda db: sweep(db, self._clock())):
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _warn(self) -> None:
        for warning in self._shelf.warnings(self._clock()):
            log.warning("%s", warning)
        await asyncio.sleep(DAY / SECOND)


def sweep(db: Connection, now: int) -> bool:
    """Delete what has expired. Return whether more may be left."""
    presence.sweep(db, now)
    rings.sweep(db, now)
    return boxes.sweep(db, now)


async def _forever(step: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await step()
        except Exception:  # A full disk passes. The service is left alone for months and has to outlast it.
            log.exception("background work failed, and will be tried again")
            await asyncio.sleep(_STOP_SECONDS)
