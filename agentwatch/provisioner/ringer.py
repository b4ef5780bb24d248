"""Ring delivery. Each ring is a task of its own, so a slow webhook delays no other."""

import asyncio
import logging
import ssl
from contextlib import suppress
from functools import cached_property

import httpx

from agentwatch import limits
from agentwatch.doorbell import webhook
from agentwatch.errors import Damaged
from agentwatch.provisioner import rings
from agentwatch.provisioner.vault import Vault
from agentwatch.provisioner.writer import Writer
from agentwatch.times import SECOND, Clock
from agentwatch.version import VERSION

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5  # How late a planned ring can be. New mail does not wait for a tick.


class Ringer:
    def __init__(self, writer: Writer, vault: Vault, clock: Clock) -> None:
        self._writer, self._vault, self._clock = writer, vault, clock
        self._nudged = asyncio.Event()
        self._ringing: set[asyncio.Task[None]] = set()

    def nudge(self) -> None:
        self._nudged.set()

    async def step(self) -> None:
        """Start the rings that are due, then wait until more may be."""
        self._nudged.clear()
        if await self._writer.read(lambda db: rings.due(db, self._clock())):
            for ring in await self._writer.write(lambda db: rings.claim(db, self._clock())):
                task = asyncio.create_task(self._ring(ring))
                self._ringing.add(task)
                task.add_done_callback(self._ringing.discard)
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._nudged.wait(), _TICK_SECONDS)

    async def drain(self) -> None:
        """Let the rings under way end, so that a clean stop repeats none."""
        await asyncio.gather(*self._ringing, return_exceptions=True)

    async def _ring(self, ring: rings.Ring) -> None:
        try:
            outcome = await asyncio.wait_for(self._post(ring), limits.RING_DEADLINE / SECOND)
        except asyncio.TimeoutError:
            outcome = webhook.Outcome("the webhook did not answer in time")
        except (httpx.HTTPError, httpx.InvalidURL, OSError):
            outcome = webhook.Outcome("the webhook could not be reached")
        except Damaged as error:
            log.error("%s %s", error.message, error.hint)
            outcome = webhook.Outcome("the provisioner cannot read the doorbell's secret")
        log.log(logging.INFO if outcome.ok else logging.WARNING, "ring for %s: %s", ring.agent, outcome.answer)
        await self._writer.write(lambda db: rings.finish(db, ring, outcome, self._clock()))
        self.nudge()

    async def _post(self, ring: rings.Ring) -> webhook.Outcome:
        headers = webhook.headers(ring.id, ring.body, self._vault.unlock(ring.locked_secret), self._clock())
        headers["user-agent"] = f"agentwatch/{VERSION}"
        async with (
            httpx.AsyncClient(verify=self._trust, trust_env=False, timeout=None) as client,
            client.stream("POST", ring.url, content=ring.body, headers=headers) as response,
        ):
            return webhook.outcome(response.status_code, response.headers.get("retry-after"), self._clock())

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()
