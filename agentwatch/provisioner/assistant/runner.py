"""Runs work as the assistant from the event loop. New entries in its box are always taken in first."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from sqlalchemy import Connection

from agentwatch.provisioner.assistant import intake, party
from agentwatch.provisioner.assistant.party import Assistant
from agentwatch.provisioner.machines import presence
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.provisioner.service.polls import Polls
from agentwatch.times import SECOND
from agentwatch.wire.http.listening import Listener
from agentwatch.wire.names import ASSISTANT, CHAT

T = TypeVar("T")

_TICK_SECONDS = 0.5  # How late a `delivered` receipt can be, and how soon a wait notices that nobody wants it.


class AssistantRunner:
    def __init__(self, context: ServiceContext, polls: Polls, ring: Callable[[], None]) -> None:
        self._context, self._polls, self._ring = context, polls, ring

    async def act(self, work: Callable[[Assistant], T]) -> T:
        """Run work in a writing transaction. That locks every machine, since the recipients are not known yet."""
        context = self._context

        def in_transaction(db: Connection) -> tuple[T, set[str]]:
            with intake.caught_up(context.writer.database, db, context.vault, context.clock()) as me:
                return work(me), me.touched

        result, touched = await context.writer.write(in_transaction)
        self._polls.wake(touched)
        self._ring()
        return result

    async def look(self, work: Callable[[Assistant], T]) -> T:
        context = self._context
        if await context.writer.read(lambda db: intake.is_due(db, context.clock())):
            await self.act(lambda me: None)
        return await context.writer.read(lambda db: work(Assistant(db, context.vault, context.clock())))

    async def wait(
        self, until: Callable[[Assistant], object], time_limit: int, is_gone: Callable[[], Awaitable[bool]]
    ) -> None:
        """Wait until the condition is true or the time is up. Meanwhile, senders see the assistant as listening."""
        writer, clock, id = self._context.writer, self._context.clock, secrets.token_hex(8)
        deadline, box = time.monotonic() + time_limit / SECOND, await writer.read(party.fingerprint)
        if not time_limit or box is None:
            return
        with self._polls.parked(box) as poll:
            await writer.write(
                lambda db: presence.start_listening(
                    db, ASSISTANT, Listener(CHAT.agent), id, clock() + time_limit, clock()
                ),
                {ASSISTANT},
            )
            try:
                while not await self.look(until) and (left := deadline - time.monotonic()) > 0:
                    with suppress(asyncio.TimeoutError):
                        await asyncio.wait_for(poll.woken.wait(), min(left, _TICK_SECONDS))
                    poll.woken.clear()
                    if poll.is_over or await is_gone():
                        break
            finally:
                await writer.write(lambda db: presence.stop_listening(db, CHAT, id, clock(), hung_up=True), {ASSISTANT})

    async def step(self) -> None:
        """Take in the box in the background, so that mail is confirmed and stored while no chat is open.

        A process that lacks the vault's key leaves this to one that has it.
        """
        writer, vault, clock = self._context.writer, self._context.vault, self._context.clock
        if await writer.read(lambda db: intake.is_due(db, clock()) and party.is_unlockable(db, vault)):
            await self.act(lambda me: None)
        await asyncio.sleep(_TICK_SECONDS)
