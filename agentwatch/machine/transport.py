"""HTTP to the provisioner: one connection, and an overall deadline on each request."""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

from agentwatch import collector, limits
from agentwatch.errors import Unreachable
from agentwatch.times import SECOND
from agentwatch.version import VERSION
from agentwatch.wire.requests import Request

if TYPE_CHECKING:
    import httpx


class Response(NamedTuple):
    status: int
    body: bytes


class Transport(Protocol):
    url: str

    def send(self, request: Request, headers: Mapping[str, str], hold: int) -> Response:
        """Raise `Unreachable` if no answer comes. The provisioner may `hold` the request for that long first."""


Connect = Callable[[str], Transport]  # From a provisioner's URL.


class HttpTransport:
    def __init__(self, url: str, patience: float = math.inf) -> None:
        """`patience` is for all its requests together."""
        self.url, self._deadline = url, time.monotonic() + patience / SECOND
        self._client: httpx.Client | None = None

    def send(self, request: Request, headers: Mapping[str, str], hold: int) -> Response:
        deadline = min(self._deadline, time.monotonic() + (hold + limits.REQUEST_DEADLINE) / SECOND)
        pieces = list(self.stream(request, headers, deadline, limits.BODY_BYTES, hold))
        body = b"".join(piece.body for piece in pieces)
        if len(body) > limits.BODY_BYTES:
            raise self._unreachable("its answer is past the size limit")
        return Response(pieces[0].status, body)

    def stream(
        self, request: Request, headers: Mapping[str, str], deadline: float, most: int, hold: int = 0
    ) -> Iterator[Response]:
        """The answer in pieces, the first of them empty. It stops soon after `most` bytes.

        httpx limits each read but not their sum, and cannot limit a name lookup. So the request runs in a
        thread, which is abandoned at the deadline.
        """
        pieces: queue.SimpleQueue[Response | Exception | None] = queue.SimpleQueue()
        abandoned = threading.Event()

        def receive() -> None:
            try:
                for piece in self._receive(request, headers, most, hold):
                    if abandoned.is_set():
                        break
                    pieces.put(piece)
            except Exception as error:
                pieces.put(error)
            pieces.put(None)

        threading.Thread(target=receive, daemon=True).start()
        try:
            while piece := pieces.get(timeout=max(0, deadline - time.monotonic())):
                if isinstance(piece, Exception):
                    raise piece
                yield piece
        except queue.Empty:
            self._client = None  # The abandoned thread keeps its connection.
            raise self._unreachable("its answer took too long") from None
        finally:
            abandoned.set()

    def _receive(self, request: Request, headers: Mapping[str, str], most: int, hold: int) -> Iterator[Response]:
        client = self._connected()
        import httpx

        timeout = httpx.Timeout((hold + limits.ANSWER_TIMEOUT) / SECOND, connect=limits.CONNECT_TIMEOUT / SECOND)
        # httpx's objects form cycles, which would keep each chunk of an upload until a collection. A spent iterator
        # keeps nothing.
        content, headers = iter([request.body]), {**headers, "content-length": str(len(request.body))}
        try:
            with client.stream(
                request.method, self.url + request.target, content=content, headers=headers, timeout=timeout
            ) as response:
                yield Response(response.status_code, b"")
                for chunk in response.iter_raw():
                    yield Response(response.status_code, chunk)
                    if response.num_bytes_downloaded > most:
                        return
        except httpx.TimeoutException as error:
            raise self._unreachable("it did not answer in time") from error
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                cause = f"{str(error)[:200]}. A private certificate authority needs SSL_CERT_FILE"
                raise self._unreachable(cause) from error
            raise self._unreachable(str(error)[:200].rstrip(".") or "the connection broke") from error

    def _connected(self) -> "httpx.Client":
        """Its imports are the slowest by far, so only commands that reach the network pay for them."""
        if self._client is None:
            import ssl

            from agentwatch.machine.trust import Trust

            # Plain HTTP goes to loopback only, which needs neither a proxy nor the time to load certificates.
            trust = Trust() if self.url.startswith("https:") else None
            import httpx

            try:
                self._client = httpx.Client(
                    verify=trust.context() if trust else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                    trust_env=trust is not None,
                    headers={
                        "user-agent": f"agentwatch/{VERSION}",
                        "content-type": "application/json",
                        "accept-encoding": "identity",
                    },
                )
            except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
                raise self._unreachable("SSL_CERT_FILE or a proxy variable cannot be used") from error
            finally:
                collector.resume()  # Those were the last imports.
        return self._client

    def _unreachable(self, cause: str) -> Unreachable:
        return Unreachable(f"Cannot reach the provisioner at {self.url}: {cause}.")
