"""The HTTP routes that machines call. docs/protocol.md describes them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection
from starlette.background import BackgroundTasks
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from agentwatch import errors, limits, logs
from agentwatch.provisioner.channels import channels, leases, team_box
from agentwatch.provisioner.core import settings
from agentwatch.provisioner.machines import leaving, machines, registrations
from agentwatch.provisioner.mail import attachments, exchange
from agentwatch.provisioner.mail.judge import Taken
from agentwatch.provisioner.service import waiting
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.provisioner.service.polls import Polls
from agentwatch.provisioner.service.ringer import Ringer
from agentwatch.provisioner.teams import claims, directory, joining
from agentwatch.version import VERSION
from agentwatch.web import bodies
from agentwatch.web.clients import client_of
from agentwatch.wire.encoding import Json, to_base64, to_json
from agentwatch.wire.fields import WORD, Fields
from agentwatch.wire.http import requests
from agentwatch.wire.http.channels import LIST, READ, ChannelAnswer, ChannelRequest
from agentwatch.wire.http.claims import ClaimAnswer, ClaimRequest
from agentwatch.wire.http.directory import Query
from agentwatch.wire.http.exchange import Cursor, ExchangeRequest, ExchangeResponse, Feed
from agentwatch.wire.http.leases import FAIL, RELEASE, LeaseRequest
from agentwatch.wire.http.listening import Listener, Worker
from agentwatch.wire.http.seats import SeatRequest
from agentwatch.wire.http.uploads import Piece
from agentwatch.wire.ids import FINGERPRINT, ID, TOKEN
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.names import MACHINE

# Any other error is the provisioner's own trouble.
_STATUS: dict[type[errors.AgentwatchError], int] = {
    errors.Malformed: 400,
    errors.BadSignature: 401,
    errors.ClockSkew: 401,
    errors.NotRegistered: 403,
    errors.NotReserved: 403,
    errors.Revoked: 403,
    errors.BadInvite: 403,
    errors.NotPermitted: 403,
    errors.WrongPath: 404,
    errors.LiveCopy: 409,
    errors.AlreadyRegistered: 409,
    errors.TooLarge: 413,
    errors.RateLimited: 429,
}

# What a client is told of that.
_DISK_FULL = errors.DiskFull("The provisioner's disk is full.", "Its operator has to free some space.")
_OTHER_TROUBLE = errors.Unreachable("The provisioner cannot use its database.", "Its log says why.")

T = TypeVar("T")
Handler = Callable[[Request], Awaitable[Json]]


async def _refuse_the_path(request: Request) -> Json:
    raise errors.WrongPath("The path has something before /v1/.")


class Api:
    def __init__(self, context: ServiceContext, polls: Polls, ringer: Ringer) -> None:
        self._context, self._writer, self._clock = context, context.writer, context.clock
        self._polls, self._ringer = polls, ringer
        self._machines: dict[PublicKeys, str] = {}  # Spares an exchange a read. Its write checks the key again.
        self._identity = ""
        self._asking: asyncio.Task[str] | None = None
        self._large_bodies: Counter[tuple[str, str]] = Counter()  # Those that are being read, by key and route.

    def routes(self) -> list[Route]:
        table: list[tuple[str, str, Handler]] = [
            ("POST", "/v1/exchange", self._exchange),  # They are tried in this order.
            ("POST", "/v1/wait", self._wait),
            ("GET", "/healthz", self._health),
            ("GET", "/v1/provisioner", self._hello),
            ("POST", "/v1/register", self._register),
            ("POST", "/v1/unregister", self._unregister),
            ("POST", "/v1/seat", self._seat),
            ("POST", "/v1/who", self._who),
            ("POST", "/v1/channel", self._channel),
            ("POST", "/v1/lease", self._lease),
            ("POST", "/v1/claim", self._claim),
            ("POST", "/v1/upload", self._upload),
            ("POST", "/v1/download", self._download),
        ]
        routes = [Route(path, partial(self._respond, handler), methods=[method]) for method, path, handler in table]
        misrouted = partial(self._respond, _refuse_the_path)
        paths = (f"/{{prefix:path}}{path}" for _, path, _ in table if path.startswith("/v1/"))
        return routes + [Route(path, misrouted, methods=["GET", "POST"]) for path in paths]

    async def _health(self, request: Request) -> Json:
        await self._read_identity()
        if self._writer.database.is_disk_full():
            raise errors.DiskFull(f"The disk of {self._writer.database.name} is full.")
        return {"ok": True}

    async def _hello(self, request: Request) -> Json:
        return {"id": await self._read_identity(), "version": VERSION}

    async def _register(self, request: Request) -> Json:
        keys, fields = await self._signed(request)
        name, role = fields.text("machine", MACHINE), fields.text("role", WORD)
        claim, client = registrations.Claim(name, role, keys, fields.optional_text("invite", TOKEN)), client_of(request)
        standing = await self._writer.read(lambda db: registrations.standing(db, claim, self._clock()))
        standing = standing or await self._writer.write(
            lambda db: registrations.advance(db, claim, self._clock(), client)
        )
        return standing.to_json()

    async def _unregister(self, request: Request) -> Json:
        keys, _ = await self._signed(request)
        await self._machine_of(keys)
        refused = await self._writer.write(lambda db: leaving.unregister(db, machines.box_of(db, keys), self._clock()))
        self._polls.hint(None)  # Its senders have bounces.
        return {"refused": refused}

    async def _seat(self, request: Request) -> Json:
        keys, fields = await self._signed(request, from_anyone=limits.SEAT_BODY)
        asked = SeatRequest.from_json(fields)
        application = joining.Application(keys, asked, client_of(request))
        standing = await self._writer.write(lambda db: application.decide(db, self._clock()), application.scope)
        if asked.charter and standing.version.number:  # It may end a token. A stranger's charter gets no number.
            with suppress(errors.DiskFull, errors.FileFailed):  # A background job tries again, and logs why it fails.
                await self._context.sync_withdrawals()
        return standing.to_json()

    async def _who(self, request: Request) -> Json:
        keys, fields = await self._signed(request)
        query = Query.from_json(fields)
        page = await self._writer.read(lambda db: directory.page(db, machines.box_of(db, keys), query, self._clock()))
        return page.to_json()

    async def _channel(self, http: Request) -> Json:
        keys, fields = await self._signed(http)
        request = ChannelRequest.from_json(fields)

        def answer(db: Connection) -> ChannelAnswer:
            return channels.answer(db, machines.box_of(db, keys), request, self._clock())

        if request.operation in (LIST, READ):
            return (await self._writer.read(answer)).to_json()
        return (
            await self._in_team(keys, request.team, team_box.id_of_queue(request.root, request.name or ""), answer)
        ).to_json()

    async def _lease(self, http: Request) -> Json:
        keys, fields = await self._signed(http)
        request = LeaseRequest.from_json(fields)
        freed = (
            team_box.id_of_queue(request.root, request.queue.agent) if request.operation in (RELEASE, FAIL) else None
        )
        answer = await self._in_team(
            keys,
            request.queue.machine,
            freed,
            lambda db: leases.answer(db, machines.box_of(db, keys), request, self._clock()),
        )
        return answer.to_json()

    async def _claim(self, http: Request) -> Json:
        keys, fields = await self._signed(http)
        request = ClaimRequest.from_json(fields)

        def answer(db: Connection) -> ClaimAnswer:
            return claims.answer(db, machines.box_of(db, keys), request, self._clock())

        if request.add or request.release:
            return (await self._in_team(keys, request.team, None, answer)).to_json()
        return (await self._writer.read(answer)).to_json()

    async def _in_team(self, keys: PublicKeys, team: str, stirred: str | None, work: Callable[[Connection], T]) -> T:
        """Write under a team's lock, and then have the long polls on `stirred` look."""

        def announcing(db: Connection) -> T:
            self._writer.database.announce(db, [stirred] if stirred else [])
            return work(db)

        if keys not in self._machines:
            await self._machine_of(keys)
        result = await self._writer.write(announcing, {team})
        if stirred:
            self._polls.hint(stirred)
        return result

    async def _exchange(self, http: Request) -> Json:
        keys, fields = await self._signed(http)
        request = ExchangeRequest.from_json(fields)
        response = await self._response_to(keys, request)
        if request.wants_checkup and self._writer.database.is_disk_full():
            response = response._replace(checkup=response.checkup._replace(is_disk_full=True))
        return response.to_json()

    async def _response_to(self, keys: PublicKeys, request: ExchangeRequest) -> ExchangeResponse:
        def answer(db: Connection, taken: Taken) -> ExchangeResponse:
            return exchange.answer(db, keys, request, taken, self._clock())

        def only_answer(db: Connection) -> ExchangeResponse | None:
            return answer(db, Taken()) if exchange.is_read_only(db, keys, request, self._clock()) else None

        if not request.posts and (response := await self._writer.read(only_answer)):
            return response
        machine = self._machines.get(keys) or await self._machine_of(keys)
        ask, scope = exchange.Ask(keys, request), exchange.scope(machine, request)
        try:
            with self._forgetting_on_error(keys):
                taken, response = await self._writer.write_together(self._settle_all, ask, scope)
        except errors.DiskFull as error:
            logs.failure("/v1/exchange", error)
            taken, response = await self._writer.read(lambda db: exchange.postpone(db, keys, request)), None
        if self._polls.wake(taken.touched):
            await asyncio.sleep(0)  # The recipient's answer goes first, since more hangs on it.
        for box in taken.stirred:
            self._polls.hint(box)
        if taken.rings_now:
            self._ringer.nudge()
        return response or await self._writer.read(partial(answer, taken=taken))

    def _settle_all(self, db: Connection, asks: list[exchange.Ask]) -> list[tuple[Taken, ExchangeResponse | None]]:
        settled = exchange.settle_all(db, asks, self._clock())
        self._writer.database.announce(db, {box for taken, _ in settled for box in taken.touched | taken.stirred})
        return settled

    async def _wait(self, request: Request) -> Json:
        keys, fields = await self._signed(request)
        cursor = Cursor.from_json(fields.child("cursor")) if "cursor" in fields else None
        time_limit = min(fields.number("timeout"), limits.LONG_POLL)
        wanted = waiting.PollRequest(
            keys, cursor, Listener.from_json(fields), time_limit, Feed.all_in(fields), Worker.optional_in(fields)
        )
        machine = self._machines.get(keys) or await self._machine_of(keys)
        request.state.afterwards = afterwards = BackgroundTasks()
        with self._polls.parked(*wanted.boxes) as poll, self._forgetting_on_error(keys):
            await self._polls.take_turn(poll)
            return {"due": await waiting.wait(self._context, poll, wanted, machine, request.receive, afterwards)}

    async def _upload(self, request: Request) -> Json:
        keys, fields = await self._signed(request, limits.UPLOADS_AT_ONCE)
        piece, machine = Piece.from_json(fields), await self._machine_of(keys)
        progress = await self._writer.write(
            lambda db: attachments.take(db, machines.box_of(db, keys), piece, self._clock()), {machine}
        )
        return progress.to_json()

    async def _download(self, request: Request) -> Json:
        keys, fields = await self._signed(request)
        wanted = fields.text("owner", FINGERPRINT), fields.text("id", ID), fields.number("number")

        def fetch(db: Connection) -> bytes | None:
            machines.box_of(db, keys)
            return attachments.chunk(db, *wanted, self._clock())

        chunk = await self._writer.read(fetch)
        return {"chunk": chunk and to_base64(chunk)}

    async def _signed(
        self, request: Request, at_once: int = limits.LARGE_BODIES, from_anyone: int | None = None
    ) -> tuple[PublicKeys, Fields]:
        """Read a signed request. `from_anyone` is the limit of a route whose large bodies need no registered key."""
        most = (from_anyone or limits.BODY_BYTES) if requests.DIGEST in request.headers else limits.SMALL_BODY
        bodies.refuse_past(request, most)
        if requests.audience(request.headers) not in (None, self._identity):
            await self._read_identity()  # This is the first request, or a restore has changed the answer.
        query = request.scope["query_string"].decode("latin-1")
        head = requests.Request(request.method, request.scope["path"] + (query and f"?{query}"))
        is_large = most > (from_anyone or limits.SMALL_BODY)
        body = await (self._large_body(request, head, at_once) if is_large else bodies.read(request, most))
        keys = requests.verify(head._replace(body=body), request.headers, self._identity, self._clock())
        return keys, Fields.parse(body)

    async def _large_body(self, request: Request, head: requests.Request, at_once: int) -> bytes:
        """Read a large body, but only after the headers have proven that a registered key sends it."""
        keys = requests.verify_head(head, request.headers, self._identity, self._clock())
        await self._machine_of(keys)
        counted = keys.fingerprint, request.scope["path"]
        if self._large_bodies[counted] >= at_once:
            raise errors.RateLimited(f"This key is sending {at_once} large requests already.")
        self._large_bodies[counted] += 1
        try:
            return await bodies.read(request, limits.BODY_BYTES)
        finally:
            self._large_bodies -= Counter([counted])

    async def _machine_of(self, keys: PublicKeys) -> str:
        """The name of the key's machine. An unknown or ended key is refused here, before it reaches the writer."""
        if len(self._machines) >= limits.CLIENTS:  # A fleet's keys come and go.
            self._machines.clear()
        self._machines[keys] = machine = str((await self._writer.read(lambda db: machines.box_of(db, keys))).machine)
        return machine

    @contextmanager
    def _forgetting_on_error(self, keys: PublicKeys) -> Iterator[None]:
        """A job that fails makes the writer run its whole group again, so an ended key gets to do that only once."""
        try:
            yield
        except errors.AgentwatchError:
            self._machines.pop(keys, None)
            raise

    async def _read_identity(self) -> str:
        """Read the provisioner's id. Anyone can trigger this, so concurrent requests share one read."""
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._writer.read(settings.identity))
        self._identity = await asyncio.shield(self._asking)
        return self._identity

    async def _respond(self, handler: Handler, request: Request) -> Response:
        try:
            status, answer = 200, await handler(request)
        except ClientDisconnect:
            return Response(status_code=400)
        except errors.AgentwatchError as error:
            status, answer = _STATUS.get(type(error), 503), {"error": error.to_json()}
            if status == 503:
                logs.failure(request.scope["path"], error)
                answer = {"error": (_DISK_FULL if isinstance(error, errors.DiskFull) else _OTHER_TROUBLE).to_json()}
        answer |= {"time": self._clock(), "request": requests.mark(request.headers) or None}
        afterwards = getattr(request.state, "afterwards", None)
        return Response(to_json(answer), status, media_type="application/json", background=afterwards)
