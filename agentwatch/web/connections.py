"""HTTP connections with deadlines. On its own, uvicorn waits for ever for a client that sends or reads slowly.

uvicorn has no public way to add them, so this extends an internal class. pyproject.toml therefore allows no version
later than the one that the tests run.
"""

import asyncio
from collections.abc import Callable
from typing import Any

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.h11_impl import H11Protocol

from agentwatch import limits
from agentwatch.times import SECOND

ARRIVING, ANSWERING, IDLE = "arriving", "answering", "idle"


class ImpatientConnection(asyncio.Protocol):
    """Mixed into one of uvicorn's protocols, by a class that reports how the connection is getting on."""

    loop: asyncio.AbstractEventLoop
    transport: asyncio.Transport
    flow: FlowControl
    _phase: str | None = None
    _deadline: asyncio.TimerHandle | None = None
    _stall: asyncio.TimerHandle | None = None
    _arrived = 0  # Bytes of the body that have bought no time yet.
    _credit = 0  # Bytes that still may.
    _unsent = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._enter(ARRIVING)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._unsent = self.transport.get_write_buffer_size()
        self._stall = self._later(limits.ANSWER_STALL, self._check_the_answer)

    def resume_writing(self) -> None:
        super().resume_writing()
        _cancel(self._stall)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        _cancel(self._deadline, self._stall)

    def _count_body(self, size: int) -> None:
        self._arrived += min(size, self._credit)
        self._credit = max(0, self._credit - size)

    def _enter(self, phase: str) -> None:
        if phase != self._phase:
            _cancel(self._deadline)
            time_limit = {ARRIVING: limits.REQUEST_ARRIVAL, IDLE: limits.IDLE_CONNECTION + SECOND}.get(phase)
            self._phase, self._arrived, self._credit = phase, 0, limits.BODY_BYTES
            self._deadline = self._later(time_limit, self._check_the_request) if time_limit else None

    def _check_the_request(self) -> None:
        """Enforce the request's deadline. A body extends it by the time it would take on the slowest line."""
        bought, self._arrived = self._arrived * SECOND // limits.SLOWEST_LINE, 0
        if bought >= SECOND // 10:
            self._deadline = self._later(bought, self._check_the_request)
        elif not self.flow.write_paused:  # Or the last answer is still on its way, and has its own check.
            self.transport.abort()
        else:
            self._deadline = self._later(limits.ANSWER_STALL, self._check_the_request)

    def _check_the_answer(self) -> None:
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        if self._unsent < before:
            self._stall = self._later(limits.ANSWER_STALL, self._check_the_answer)
        else:
            self.transport.abort()

    def _later(self, milliseconds: int, check: Callable[[], None]) -> asyncio.TimerHandle:
        return self.loop.call_later(milliseconds / SECOND, check)


class H11Connection(ImpatientConnection, H11Protocol):
    """In pure Python, so that a gateway needs no further compiled package."""

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.conn.their_state is h11.SEND_BODY:
            self._count_body(len(data))

    def handle_events(self) -> None:
        """uvicorn calls this when bytes have come, and when an answer is complete."""
        super().handle_events()
        state = self.conn.their_state
        if state is h11.IDLE:
            self._enter(ARRIVING if self.conn.trailing_data[0] else IDLE)
        else:
            self._enter(ARRIVING if state is h11.SEND_BODY else ANSWERING)


def server_config(app: ASGIApp, http: type[ImpatientConnection] = H11Connection, **more: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=http,
        loop="asyncio",  # Also where uvloop happens to be installed.
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=limits.IDLE_CONNECTION // SECOND,
        timeout_graceful_shutdown=limits.STOP_GRACE // SECOND,
        **more,
    )


def _cancel(*timers: asyncio.TimerHandle | None) -> None:
    for timer in filter(None, timers):
        timer.cancel()
