"""One long poll, from its first look at the box to its answer."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import Connection
from starlette.background import BackgroundTasks
from starlette.types import Receive

from agentwatch import logs
from agentwatch.errors import AgentwatchError, DiskFull
from agentwatch.provisioner.channels import queue_state, team_box, topics
from agentwatch.provisioner.machines import machines, presence
from agentwatch.provisioner.mail import pages
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.provisioner.service.polls import Poll
from agentwatch.provisioner.teams import seats
from agentwatch.times import SECOND
from agentwatch.wire.http.exchange import Cursor, Feed
from agentwatch.wire.http.listening import Listener, Worker
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.names import GATEWAY, Address
from agentwatch.wire.teams.tokens import TAKE


class PollRequest(NamedTuple):
    keys: PublicKeys
    cursor: Cursor | None
    listener: Listener
    time_limit: int
    feeds: tuple[Feed, ...] = ()
    worker: Worker | None = None

    @property
    def boxes(self) -> list[str]:
        of_queue = [team_box.id_of_queue(self.worker.root, self.worker.queue.agent)] if self.worker else []
        return [self.keys.fingerprint, *(team_box.id_of(feed.root) for feed in self.feeds), *of_queue]

    def listening_as(self, machine: str) -> tuple[str, Listener]:
        """A queue counts its workers' polls, so that its doorbell starts no worker beside them."""
        return (
            (self.worker.queue.machine, Listener(self.worker.queue.agent)) if self.worker else (machine, self.listener)
        )

    def is_due(self, db: Connection, now: int) -> bool:
        """Whether an exchange or a take is."""
        box = machines.box_of(db, self.keys)
        has_news = pages.has_news(db, box, self.cursor) or topics.has_news(db, box.machine, self.feeds, now)
        return has_news or self._is_take_due(db, box.machine, now)

    def _is_take_due(self, db: Connection, machine: str, now: int) -> bool:
        """Also if the take would be refused, so that the worker learns why."""
        if self.worker is None:
            return False
        root, address = self.worker
        queue = queue_state.find(db, address)
        if queue is None or seats.lack(seats.of_machine(db, machine, now).get(root), address.machine, TAKE):
            return True
        return queue_state.count_free(db, queue, now, most=1) > 0


async def wait(
    context: ServiceContext,
    poll: Poll,
    wanted: PollRequest,
    machine: str,
    receive: Receive,
    afterwards: BackgroundTasks,
) -> bool:
    """Wait for news, and return whether an exchange is due. An early end is recorded in `afterwards`."""
    writer, clock = context.writer, context.clock
    where, listener = wanted.listening_as(machine)
    id, until = secrets.token_hex(8), clock() + wanted.time_limit

    def look(db: Connection) -> bool:
        return wanted.is_due(db, clock())

    def is_recorded(is_due: bool) -> bool:
        return not is_due or listener.agent == GATEWAY  # One that is never without news must still count as awake.

    def start_listening(db: Connection) -> bool:
        if is_recorded(is_due := look(db)):
            presence.start_listening(db, where, listener, id, until, clock())
        return is_due

    async def stop_listening() -> None:
        if poll.has_run_out:  # So has its row.
            return
        agent = Address(where, listener.agent)
        try:
            await writer.write(
                lambda db: presence.stop_listening(db, agent, id, clock(), hung_up=poll.hung_up), {where}
            )
        except AgentwatchError as error:  # The answer has gone, and the row runs out by itself.
            logs.failure("stop_listening", error)

    with _ended_in_time(poll, wanted.time_limit, receive):
        try:
            if is_recorded(is_due := await writer.write(start_listening, {where})):
                afterwards.add_task(stop_listening)
        except DiskFull:  # The poll works all the same. Only senders are not told of it.
            is_due = await writer.read(look)
        while not (is_due or poll.has_grown or poll.is_over):
            await poll.woken.wait()
            poll.woken.clear()
            if not (poll.has_grown or poll.has_run_out):
                is_due = await writer.read(look)
    return is_due or poll.has_grown


@contextmanager
def _ended_in_time(poll: Poll, time_limit: int, receive: Receive) -> Iterator[None]:
    async def notice_a_hang_up() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        poll.end(hung_up=True)

    timer = asyncio.get_running_loop().call_later(time_limit / SECOND, poll.run_out)
    watcher = asyncio.create_task(notice_a_hang_up())
    try:
        yield
    finally:
        timer.cancel()
        watcher.cancel()
