"""The other end of a `webhook` doorbell: an HTTP server that verifies rings, and hands on their ids.

It uses the standard library alone, since it runs on a mailbox machine.
"""

import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from agentwatch import limits
from agentwatch.doorbell import ring, webhook
from agentwatch.errors import BadSignature, ClockSkew, Malformed
from agentwatch.times import SECOND, Clock

_MOST_BYTES = 2 * limits.RING_BYTES


class Door:
    """Decides on each ring. `on_mail` must not wait, since the answer does."""

    def __init__(self, agent: str, secret: str, on_mail: Callable[[Sequence[str]], None], clock: Clock) -> None:
        self._agent, self._secret, self._on_mail, self._clock = agent, secret, on_mail, clock
        self._seen: dict[str, None] = {}  # The oldest first.
        self._lock = threading.Lock()

    def answer(self, headers: Mapping[str, str], content: bytes) -> tuple[HTTPStatus, str]:
        try:
            id = webhook.verify(headers, content, self._secret, self._clock())
            agent, ids = ring.parse(content)
        except (BadSignature, ClockSkew) as error:
            return HTTPStatus.UNAUTHORIZED, f"refused a request: {error.message}"
        except Malformed as error:
            return HTTPStatus.BAD_REQUEST, f"refused a request: {error.message}"
        if agent != self._agent:  # No success, so that the sender and the dashboard learn that nobody woke.
            return HTTPStatus.UNPROCESSABLE_ENTITY, f"dropped a ring for {agent}"
        with self._lock:
            if id in self._seen:
                return HTTPStatus.OK, "dropped a repeated ring"
            self._seen[id] = None
            if len(self._seen) > limits.LISTENER_MEMORY:
                del self._seen[next(iter(self._seen))]
        if not ids:
            return HTTPStatus.OK, "took a test ring"
        self._on_mail(ids)
        return HTTPStatus.OK, f"took a ring that names {len(ids)} mail"


class Listener(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, bound: socket.socket, door: Door, tell: Callable[[str], None]) -> None:
        super().__init__(bound.getsockname()[:2], _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.door, self.tell = bound, door, tell
        self._room = threading.Semaphore(limits.LISTENER_CONNECTIONS)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        deadline = threading.Timer(limits.RING_DEADLINE / SECOND, _hang_up, [request])
        deadline.start()
        try:
            with suppress(OSError):
                super().finish_request(request, client_address)
        finally:
            deadline.cancel()
            self._room.release()


class _Handler(BaseHTTPRequestHandler):
    server: Listener

    def do_POST(self) -> None:
        length = self.headers.get("content-length", "")
        if not (length.isascii() and length.isdigit()):
            status, words = HTTPStatus.LENGTH_REQUIRED, "refused a request: it has no length"
        elif len(length) > 9 or int(length) > _MOST_BYTES:
            status, words = HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "refused a request: it is larger than any ring"
        else:
            headers = {name.lower(): value for name, value in self.headers.items()}
            status, words = self.server.door.answer(headers, self.rfile.read(int(length)))
        self.send_response_only(status)
        self.send_header("content-length", "0")
        self.end_headers()
        self.server.tell(words)

    def log_message(self, format: str, *args: object) -> None:
        """A request's own words stay out of the log."""


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
