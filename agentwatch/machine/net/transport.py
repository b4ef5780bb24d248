"""HTTP to the provisioner: one connection, and deadlines that end a stalled transfer but not a slow one."""

import math
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

from agentwatch import limits
from agentwatch.deadlines import Stopwatch
from agentwatch.errors import Unreachable
from agentwatch.times import SECOND
from agentwatch.wire.http.requests import Request

if TYPE_CHECKING:
    from agentwatch.machine.net.pool import Pool
    from agentwatch.trust import Loading

_TICK_SECONDS = 0.25  # Between looks at the deadline, and at whether the process was stopped.
_SET_UP = "Outside the sandbox, run agentwatch setup, and restart the agent"


class LineDown(Unreachable):
    """No connection was made, so the request's content cannot be at fault."""


class Silent(Unreachable):
    """A connection was made, and no answer began in time."""


class CutShort(Unreachable):
    """The answer began, and did not end."""


class Frozen(LineDown):
    """This process stood still in the middle of a request, whose answer is stale by now."""


class Response(NamedTuple):
    status: int
    body: bytes


class Transport(Protocol):
    url: str

    def send(self, request: Request, headers: Mapping[str, str], poll_time: int) -> Response:
        """Raise `Unreachable` if no answer comes. The provisioner may keep a long poll open for `poll_time` first."""


Connect = Callable[[str], Transport]  # From a provisioner's URL.


def is_network_forbidden() -> bool:
    return os.environ.get("CODEX_SANDBOX_NETWORK_DISABLED") == "1"


def _has_a_sandboxs_proxy() -> bool:
    """Claude Code's or Codex's. Such a sandbox has a loopback of its own, so even that is reached through the proxy."""
    return "1" in (os.environ.get("SANDBOX_RUNTIME"), os.environ.get("CODEX_NETWORK_PROXY_ACTIVE"))


class HttpTransport:
    def __init__(self, url: str, time_limit: float = math.inf, certificates: "Loading | None" = None) -> None:
        """`time_limit` is for all its requests together."""
        self.url, self._deadline = url, time.monotonic() + time_limit / SECOND
        self._certificates = certificates  # For the first pool. A later one reads them afresh.
        self._pool: Pool | None = None
        self._proxy: str | None = None  # The variable that names it.

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None

    def send(self, request: Request, headers: Mapping[str, str], poll_time: int) -> Response:
        stopwatch, status, body = Stopwatch(), 0, bytearray()
        poll_time += min(_on_the_slowest_line(len(request.body)), limits.UPLOAD_SILENCE)

        def is_late() -> bool:
            if stopwatch.was_stopped():
                raise Frozen(f"This command was stopped while it waited for the provisioner at {self.url}.")
            allowed = poll_time + limits.REQUEST_DEADLINE + _on_the_slowest_line(len(body))
            return stopwatch.elapsed > allowed or time.monotonic() > self._deadline

        for piece in self._pieces(request, headers, limits.BODY_BYTES, poll_time, is_late):
            status = piece.status
            body += piece.body
        if len(body) > limits.BODY_BYTES:
            raise self._failure(Unreachable, "its answer is past the size limit")
        return Response(status, bytes(body))

    def stream(self, request: Request, headers: Mapping[str, str], deadline: float, most: int) -> Iterator[Response]:
        """The answer in pieces, the first of them empty. It stops soon after `most` bytes."""
        return self._pieces(request, headers, most, 0, lambda: time.monotonic() > deadline)

    def _pieces(
        self, request: Request, headers: Mapping[str, str], most: int, poll_time: int, is_late: Callable[[], bool]
    ) -> Iterator[Response]:
        """httpcore limits each read but not their sum, and cannot limit a name lookup.

        So the request runs in a thread, which is abandoned once it `is_late`.
        """
        pieces: queue.SimpleQueue[Response | Exception | None] = queue.SimpleQueue()
        abandoned, has_begun = threading.Event(), False

        def receive() -> None:
            try:
                for piece in self._receive(request, headers, most, poll_time):
                    if abandoned.is_set():
                        return
                    pieces.put(piece)
            except Exception as error:
                pieces.put(error)
            pieces.put(None)

        threading.Thread(target=receive, daemon=True).start()
        try:
            while True:
                try:
                    piece = pieces.get(timeout=_TICK_SECONDS)
                except queue.Empty:
                    piece = _NOTHING_YET
                if is_late() and piece:
                    raise self._failure(CutShort if has_begun else Silent, "its answer took too long")
                if piece is None:
                    return
                if isinstance(piece, Exception):
                    raise piece
                if piece is not _NOTHING_YET:
                    has_begun = True
                    yield piece
        except Unreachable:
            self._pool = None  # An abandoned thread keeps its connection.
            raise
        finally:
            abandoned.set()

    def _receive(self, request: Request, headers: Mapping[str, str], most: int, poll_time: int) -> Iterator[Response]:
        pool, has_begun = self._connected(), False
        import httpcore

        try:
            with pool.stream(request, headers, poll_time + limits.ANSWER_TIMEOUT) as response:
                has_begun = True
                yield Response(response.status, b"")
                for chunk in response.iter_stream():
                    yield Response(response.status, chunk)
                    if (most := most - len(chunk)) < 0:
                        return
        except (httpcore.ConnectError, httpcore.ConnectTimeout, httpcore.ProxyError) as error:
            raise self._failure(LineDown, self._why_no_connection(error)) from error
        except httpcore.TimeoutException as error:
            raise self._failure(CutShort if has_begun else Silent, "it did not answer in time") from error
        except (httpcore.NetworkError, httpcore.ProtocolError, httpcore.UnsupportedProtocol) as error:
            raise self._failure(CutShort if has_begun else Unreachable, _words(error)) from error

    def _why_no_connection(self, error: Exception) -> str:
        import httpcore

        from agentwatch import trust

        if refusal := trust.refusal_in(error):
            fix = "A private certificate authority has to be in the system's store, or in SSL_CERT_FILE if that is set"
            return f"its certificate is not trusted ({refusal.verify_message}). {fix}"
        if is_network_forbidden():
            return (
                f"Codex's sandbox forbids the network. {_SET_UP}: that sets network_access = true, for this host alone"
            )
        if isinstance(error, httpcore.ProxyError) and _has_a_sandboxs_proxy():
            return f"the sandbox's proxy answered {_words(error)}. {_SET_UP}"
        if isinstance(error, httpcore.ProxyError):
            need = "a user and password in that variable" if str(error).startswith("407") else "to allow this host"
            return f"the proxy in {self._proxy} answered {_words(error)}. It needs {need}"
        through = f", through the proxy in {self._proxy}" if self._proxy else ""
        return ("it did not answer in time" if isinstance(error, httpcore.ConnectTimeout) else _words(error)) + through

    def _connected(self) -> "Pool":
        """The pool, made at first use. Its imports are slow, so commands that stay offline skip them."""
        if pool := self._pool:
            return pool
        from agentwatch import trust

        is_https, proxy = self.url.startswith("https:"), None  # Plain HTTP goes to loopback only.
        loading, self._certificates = (self._certificates or trust.Loading()) if is_https else None, None
        from agentwatch.machine.net import proxies
        from agentwatch.machine.net.pool import Pool

        try:
            trusted = loading.result() if loading else None
        except OSError as error:
            raise self._failure(LineDown, f"SSL_CERT_FILE cannot be used ({error.strerror})") from error
        if is_https or _has_a_sandboxs_proxy():
            proxy = proxies.for_url(self.url, is_only_way_out=_has_a_sandboxs_proxy())
        self._proxy = proxy.source if proxy else None
        try:
            self._pool = pool = Pool(self.url, trusted, proxy.url if proxy else None)
        except (ValueError, RuntimeError) as error:
            fix = "Set HTTPS_PROXY to an http:// or https:// proxy, or put the provisioner's host into NO_PROXY"
            raise self._failure(LineDown, f"the proxy in {self._proxy} cannot be used. {fix}") from error
        return pool

    def _failure(self, kind: type[Unreachable], cause: str) -> Unreachable:
        return kind(f"Cannot reach the provisioner at {self.url}: {cause}.")


_NOTHING_YET = Response(0, b"")


def _on_the_slowest_line(size: int) -> int:
    return size * SECOND // limits.SLOWEST_LINE


def _words(error: Exception) -> str:
    return str(error)[:200].rstrip(".") or "the connection broke"
