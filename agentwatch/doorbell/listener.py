"""The other end of a `webhook` doorbell: an HTTP server that verifies rings, and hands on their ids.

It uses the standard library alone, since it runs on a mailbox machine.
"""

import re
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
_LINE_BYTES = limits.KIB  # Of a chunk's size with its extensions, or of a trailer.
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]+)[ \t]*(?:;.*)?\r\n")


class RingReceiver:
    """Verifies each ring and passes its ids to `on_mail`, which must not block: the answer waits for it."""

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
        is_queue = ring.is_queue(agent)
        if agent != self._agent and not is_queue:  # No success, so that the sender learns that nobody woke.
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
        return HTTPStatus.OK, f"took a ring for {agent}" if is_queue else f"took a ring that names {len(ids)} mail"


class Listener(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, bound: socket.socket, receiver: RingReceiver, tell: Callable[[str], None]) -> None:
        super().__init__(bound.getsockname()[:2], _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.receiver, self.tell = bound, receiver, tell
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


class _Unread(Exception):
    def __init__(self, status: HTTPStatus, why: str) -> None:
        self.status, self.why = status, why


class _Handler(BaseHTTPRequestHandler):
    server: Listener

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            is_chunked = headers.get("transfer-encoding", "").strip().lower() == "chunked"
            content = self._chunks() if is_chunked else self._whole(headers.get("content-length", ""))
            status, words = self.server.receiver.answer(headers, content)
        except _Unread as refusal:
            status, words = refusal.status, f"refused a request: {refusal.why}"
        self.send_response_only(status)
        self.send_header("content-length", "0")
        self.end_headers()
        self.server.tell(words)

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, so that untrusted request text stays out of the log."""

    def _whole(self, length: str) -> bytes:
        if not (length.isascii() and length.isdigit()):
            raise _Unread(HTTPStatus.LENGTH_REQUIRED, "it has no length")
        if len(length) > 9 or int(length) > _MOST_BYTES:
            raise _too_large()
        return self.rfile.read(int(length))

    def _chunks(self) -> bytes:
        content = b""
        while line := _CHUNK_SIZE.fullmatch(self.rfile.readline(_LINE_BYTES)):
            if not (size := int(line[1], 16)):
                while self.rfile.readline(_LINE_BYTES).strip():  # Trailers. Left unread, they could reset the answer.
                    pass
                return content
            if len(content) + size > _MOST_BYTES:
                raise _too_large()
            content += self.rfile.read(size)
            if self.rfile.read(2) != b"\r\n":
                break
        raise _Unread(HTTPStatus.BAD_REQUEST, "its chunks are malformed")


def _too_large() -> _Unread:
    return _Unread(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "it is larger than any ring")


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
