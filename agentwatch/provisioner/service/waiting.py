"""One long poll, from its first look at the box to its answer."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sqlalchemy import Connection
from starlette.background import BackgroundTasks
from starlette.types import Receive

from agentwatch import logs
from agentwatch.errors import AgentwatchError, DiskFull
from agentwatch.provisioner.machines import machines, presence
from agentwatch.provisioner.mail import boxes
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.provisioner.service.polls import Poll
from agentwatch.times import SECOND
from agentwatch.wire.http.exchange import Cursor
from agentwatch.wire.http.listening import Listener
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.names import GATEWAY, Address


class PollRequest(NamedTuple):
    keys: PublicKeys
    cursor: Cursor | None
    listener: Listener
    time_limit: int

    def look(self, db: Connection) -> tuple[str, bool]:
        """The key's machine, and whether an exchange is due."""
        box = machines.box_of(db, self.keys)
        return box.machine, boxes.has_news(db, box, self.cursor)


async def wait(
    context: ServiceContext, poll: Poll, wanted: PollRequest, receive: Receive, afterwards: BackgroundTasks
) -> bool:
    """Wait for news, and return whether an exchange is due. The poll's end is recorded in `afterwards`."""
    writer, clock = context.writer, context.clock
    machine, is_due = await writer.read(wanted.look)
    if is_due and wanted.listener.agent != GATEWAY:  # A gateway that is never without news must still count as awake.
        return True
    agent, id = Address(machine, wanted.listener.agent), secrets.token_hex(8)

    async def stop_listening() -> None:
        try:
            await writer.write(
                lambda db: presence.stop_listening(db, agent, id, clock(), hung_up=poll.hung_up), {machine}
            )
        except AgentwatchError as error:  # The answer has gone, and the row runs out by itself.
            logs.failure("stop_listening", error)

    with _ended_in_time(poll, wanted.time_limit, receive):
        with suppress(DiskFull):  # The poll works all the same. Only senders are not told of it.
            until = clock() + wanted.time_limit
            await writer.write(lambda db: presence.start_listening(db, machine, wanted.listener, id, until), {machine})
            afterwards.add_task(stop_listening)
        while not (is_due or poll.has_grown or poll.is_over):
            await poll.woken.wait()
            poll.woken.clear()
            if not poll.has_grown:
                _, is_due = await writer.read(wanted.look)
    return is_due or poll.has_grown


@contextmanager
def _ended_in_time(poll: Poll, time_limit: int, receive: Receive) -> Iterator[None]:
    async def notice_a_hang_up() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        poll.end(hung_up=True)

    timer = asyncio.get_running_loop().call_later(time_limit / SECOND, poll.end)
    watcher = asyncio.create_task(notice_a_hang_up())
    try:
        yield
    finally:
        timer.cancel()
        watcher.cancel()
