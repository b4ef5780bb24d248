"""Ring delivery. Each ring is a task of its own, so a slow webhook delays no other."""

import asyncio
from contextlib import suppress

from agentwatch import limits, logs
from agentwatch.doorbell.kinds import Outcome
from agentwatch.errors import AgentwatchError
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.provisioner.service.metrics import Metrics
from agentwatch.provisioner.webhooks import ring_queue
from agentwatch.wire.names import Address

_TICK_SECONDS = 0.5  # How late a planned ring can be. New mail does not wait for a tick.


class Ringer:
    def __init__(self, context: ServiceContext, metrics: Metrics) -> None:
        self._context, self._metrics = context, metrics
        self._nudged = asyncio.Event()
        self._ringing: dict[Address, asyncio.Task[None]] = {}
        self._is_closed = False

    def nudge(self) -> None:
        self._nudged.set()

    async def step(self) -> None:
        """Start the rings that are due, then wait until more may be."""
        self._nudged.clear()
        await self.start_due()
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._nudged.wait(), _TICK_SECONDS)

    async def start_due(self) -> None:
        writer, vault, clock = self._context.writer, self._context.vault, self._context.clock
        room = limits.RINGS_AT_ONCE - len(self._ringing)
        found = await writer.read(lambda db: ring_queue.due(db, vault, clock(), room))
        # A lease may run out while the database is down, and the ring be ours still.
        if (due := [agent for agent in found if agent not in self._ringing]) and not self._is_closed:
            scope = {agent.machine for agent in due}
            for ring in await writer.write(lambda db: ring_queue.claim(db, vault, clock(), due), scope):
                self._ringing[ring.agent] = asyncio.create_task(self._ring(ring))

    def close(self) -> None:
        self._is_closed = True

    async def drain(self) -> None:
        """Let the rings under way end, so that a clean stop repeats none."""
        await asyncio.gather(*self._ringing.values(), return_exceptions=True)

    async def _ring(self, ring: ring_queue.Ring) -> None:
        try:
            outcome = await self._context.webhook_client.send(ring.request)
            facts = {"agent": str(ring.agent), "id": ring.request.id, "state": outcome.state, "answer": outcome.answer}
            (logs.info if outcome.ok else logs.warning)("ring", **facts)
            self._metrics.count_ring(outcome.state)
            while not await self._record(ring, outcome) and not self._is_closed:
                await asyncio.sleep(_TICK_SECONDS)  # A ring that is not recorded goes again, and costs a second run.
        finally:
            del self._ringing[ring.agent]
        self.nudge()

    async def _record(self, ring: ring_queue.Ring, outcome: Outcome) -> bool:
        writer, clock = self._context.writer, self._context.clock
        try:
            await writer.write(lambda db: ring_queue.finish(db, ring, outcome, clock()), {ring.agent.machine})
        except AgentwatchError:
            return False
        return True
