"""Middleware that counts every request, and rate-limits those that need no registered key's signature."""

import time
from collections import Counter
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentwatch import errors, limits, logs
from agentwatch.limits import Quotas
from agentwatch.provisioner.core import settings
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.provisioner.service.metrics import Metrics
from agentwatch.times import MINUTE, SECOND
from agentwatch.web.clients import client_of
from agentwatch.wire.encoding import to_json
from agentwatch.wire.http import requests

# A stranger at the same address must not be able to stop a machine's mail, or make a balancer drop this process.
_SIGNED_ROUTES = [
    f"/v1/{name}" for name in ("exchange", "wait", "upload", "download", "who", "channel", "lease", "claim")
]
_HEALTH = "/healthz"


class Gate:
    def __init__(self, app: ASGIApp, context: ServiceContext, metrics: Metrics) -> None:
        self._app, self._context, self._metrics = app, context, metrics
        self._since, self._ration = 0, Quotas().unsigned_per_minute
        self._used: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()

        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.count_request(scope["path"], message["status"], time.monotonic() - started)
            await send(message)

        is_mail = scope["path"] in _SIGNED_ROUTES and requests.audience(Headers(scope=scope)) is not None
        is_let_in = is_mail or scope["path"] == _HEALTH or await self._spend(client_of(scope))
        await (self._app if is_let_in else self._refusal())(scope, receive, counting)

    async def _spend(self, client: str) -> bool:
        now = self._context.clock()
        if not self._since <= now < self._since + MINUTE:
            self._since, self._used = now, Counter()
            with suppress(errors.AgentwatchError):
                self._ration = (await self._context.writer.read(settings.quotas)).unsigned_per_minute
        counted = client if client in self._used or len(self._used) < limits.CLIENTS else "all others"
        self._used[counted] += 1
        if self._used[counted] == self._ration + 1:
            logs.warning("rate_limited", client=counted)
        return self._used[counted] <= self._ration

    def _refusal(self) -> Response:
        now = self._context.clock()
        error = errors.RateLimited(f"This address is past the limit of {self._ration:,} requests a minute.")
        headers = {"retry-after": str((self._since + MINUTE - now) // SECOND + 1)}
        return Response(to_json({"error": error.to_json(), "time": now}), 429, headers, "application/json")
