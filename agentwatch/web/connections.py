"""HTTP connections with deadlines. On its own, uvicorn waits for ever for a client that sends or reads slowly."""

import asyncio
from typing import Any

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from agentwatch import limits
from agentwatch.times import SECOND

_ARRIVING, _ANSWERING, _IDLE = "arriving", "answering", "idle"


class ImpatientConnection(H11Protocol):
    _phase: str | None = None
    _deadline: asyncio.TimerHandle | None = None
    _stall: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._enter(_ARRIVING)

    def handle_events(self) -> None:
        """uvicorn calls this when bytes have come, and when an answer is complete."""
        super().handle_events()
        state = self.conn.their_state
        if state is h11.IDLE:
            self._enter(_ARRIVING if self.conn.trailing_data[0] else _IDLE)
        else:
            self._enter(_ARRIVING if state is h11.SEND_BODY else _ANSWERING)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._stall = self._cut_off_in(limits.ANSWER_STALL)

    def resume_writing(self) -> None:
        super().resume_writing()
        _cancel(self._stall)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        _cancel(self._deadline, self._stall)

    def _enter(self, phase: str) -> None:
        if phase != self._phase:  # More bytes of the same request buy no more time.
            _cancel(self._deadline)
            patience = {_ARRIVING: limits.REQUEST_ARRIVAL, _IDLE: limits.IDLE_CONNECTION + SECOND}.get(phase)
            self._phase, self._deadline = phase, self._cut_off_in(patience) if patience else None

    def _cut_off_in(self, milliseconds: int) -> asyncio.TimerHandle:
        return self.loop.call_later(milliseconds / SECOND, self.transport.abort)


def server_config(app: ASGIApp, **more: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=ImpatientConnection,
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
