"""The HTTP routes that machines call. docs/protocol.md describes them."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable
from functools import partial

from sqlalchemy import Connection
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from agentwatch import errors, limits
from agentwatch.provisioner import boxes, exchange, machines, presence, settings
from agentwatch.provisioner.polls import Polls
from agentwatch.provisioner.ringer import Ringer
from agentwatch.provisioner.writer import Writer
from agentwatch.times import Clock
from agentwatch.version import VERSION
from agentwatch.wire import requests
from agentwatch.wire.encoding import Json, to_json
from agentwatch.wire.exchange import Ask, Cursor
from agentwatch.wire.fields import WORD, Fields
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.names import AGENT, MACHINE, Address

log = logging.getLogger(__name__)

# Any other error is the provisioner's own trouble.
_STATUS: dict[type[errors.AgentwatchError], int] = {
    errors.Malformed: 400,
    errors.BadSignature: 401,
    errors.ClockSkew: 401,
    errors.NotRegistered: 403,
    errors.NotReserved: 403,
    errors.Revoked: 403,
    errors.AlreadyRegistered: 409,
    errors.TooLarge: 413,
    errors.RateLimited: 429,
}

Handler = Callable[[Request], Awaitable[Json]]


class Api:
    def __init__(self, identity: str, writer: Writer, polls: Polls, ringer: Ringer, clock: Clock) -> None:
        self._identity, self._writer, self._polls, self._ringer, self._clock = identity, writer, polls, ringer, clock

    def routes(self) -> list[Route]:
        table: list[tuple[str, str, Handler]] = [
            ("GET", "/healthz", self._health),
            ("GET", "/v1/provisioner", self._hello),
            ("POST", "/v1/register", self._register),
            ("POST", "/v1/exchange", self._exchange),
            ("POST", "/v1/wait", self._wait),
        ]
        return [Route(path, partial(self._respond, handler), methods=[method]) for method, path, handler in table]

    async def _health(self, request: Request) -> Json:
        await self._writer.read(settings.quotas)
        return {"ok": True}

    async def _hello(self, request: Request) -> Json:
        return {"id": self._identity, "version": VERSION}

    async def _register(self, request: Request) -> Json:
        keys, fields = await self._signed(request)
        claim = (fields.text("machine", MACHINE), fields.text("role", WORD), keys, self._clock())
        standing = await self._writer.read(lambda db: machines.standing(db, *claim))
        return (standing or await self._writer.write(lambda db: machines.request_code(db, *claim))).to_json()

    async def _exchange(self, request: Request) -> Json:
        keys, fields = await self._signed(request)
        ask, taken = Ask.from_json(fields), exchange.Taken()
        if await self._writer.read(lambda db: exchange.needs_writing(db, keys, ask, self._clock())):
            taken = await self._writer.write(lambda db: exchange.take(db, keys, ask, self._clock()))
            self._polls.wake(taken.touched)
            self._ringer.nudge()
        reply = await self._writer.read(lambda db: exchange.answer(db, keys, ask, taken, self._clock()))
        return reply.to_json()

    async def _wait(self, request: Request) -> Json:
        keys, fields = await self._signed(request)
        cursor = Cursor.from_json(fields.child("cursor")) if "cursor" in fields else None
        patience, name = min(fields.number("timeout"), limits.LONG_POLL), fields.optional_text("agent", AGENT)

        def is_due(db: Connection) -> bool:
            return boxes.has_news(db, machines.box_of(db, keys), cursor)

        with self._polls.parked(keys.fingerprint) as grown:
            if await self._writer.read(is_due):
                return {"due": True}
            machine = (await self._writer.read(lambda db: machines.box_of(db, keys))).machine
            listener, until = (Address(machine, name or ""), secrets.token_hex(8)), self._clock() + patience
            await self._writer.write(lambda db: presence.start_listening(db, *listener, until))
            try:
                await _first_of(grown.wait(), _disconnect(request), milliseconds=patience)
            finally:
                await self._writer.write(lambda db: presence.stop_listening(db, *listener))
        return {"due": await self._writer.read(is_due)}

    async def _signed(self, request: Request) -> tuple[PublicKeys, Fields]:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limits.BODY_BYTES:
                raise errors.TooLarge(f"The request is larger than the limit of {limits.BODY_BYTES:,} bytes.")
        query = request.scope["query_string"].decode("latin-1")
        signed = requests.Request(request.method, request.scope["path"] + (query and f"?{query}"), bytes(body))
        return requests.verify(signed, request.headers, self._identity, self._clock()), Fields.parse(signed.body)

    async def _respond(self, handler: Handler, request: Request) -> Response:
        try:
            status, answer = 200, await handler(request)
        except ClientDisconnect:
            return Response(status_code=400)
        except errors.AgentwatchError as error:
            status, answer = _STATUS.get(type(error), 503), {"error": error.to_json()}
            if status == 503:
                log.error("%s %s", error.message, error.hint)
                answer = {"error": errors.Unreachable("The provisioner cannot use its database.").to_json()}
        return Response(to_json(answer | {"time": self._clock()}), status, media_type="application/json")


async def _disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def _first_of(*events: Awaitable[object], milliseconds: int) -> None:
    tasks = [asyncio.ensure_future(event) for event in events]
    try:
        await asyncio.wait(tasks, timeout=milliseconds / 1000, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
