"""HTTP to the provisioner: one connection, and an overall deadline on each request."""

import queue
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

from agentwatch import limits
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


class HttpTransport:
    def __init__(self, url: str) -> None:
        self.url = url
        self._client: httpx.Client | None = None

    def send(self, request: Request, headers: Mapping[str, str], hold: int) -> Response:
        # httpx limits each read, not their sum, and cannot limit a name lookup. A thread that can be
        # abandoned bounds them all.
        outcome: queue.SimpleQueue[Response | Exception] = queue.SimpleQueue()

        def attempt() -> None:
            try:
                outcome.put(self._send(request, headers, hold))
            except Exception as error:
                outcome.put(error)

        threading.Thread(target=attempt, daemon=True).start()
        try:
            result = outcome.get(timeout=(hold + limits.REQUEST_DEADLINE) / SECOND)
        except queue.Empty:
            self._client = None  # The abandoned thread keeps its connection.
            raise self._unreachable("its answer took too long") from None
        if isinstance(result, Exception):
            raise result
        return result

    def _send(self, request: Request, headers: Mapping[str, str], hold: int) -> Response:
        import httpx  # The slowest import by far, so only commands that reach the network pay for it.

        timeout = httpx.Timeout((hold + limits.ANSWER_TIMEOUT) / SECOND, connect=limits.CONNECT_TIMEOUT / SECOND)
        try:
            with self._connected().stream(
                request.method, self.url + request.target, content=request.body, headers=headers, timeout=timeout
            ) as response:
                body = bytearray()
                for chunk in response.iter_raw():
                    body += chunk
                    if len(body) > limits.BODY_BYTES:
                        raise self._unreachable("its answer is past the size limit")
                return Response(response.status_code, bytes(body))
        except httpx.TimeoutException as error:
            raise self._unreachable("it did not answer in time") from error
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._unreachable(str(error)[:200].rstrip(".") or "the connection broke") from error

    def _connected(self) -> "httpx.Client":
        import ssl

        import httpx

        if self._client is None:
            # Plain HTTP goes to loopback only, which needs neither a proxy nor the time to load certificates.
            secure = self.url.startswith("https:")
            try:
                self._client = httpx.Client(
                    verify=True if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                    trust_env=secure,
                    headers={
                        "user-agent": f"agentwatch/{VERSION}",
                        "content-type": "application/json",
                        "accept-encoding": "identity",
                    },
                )
            except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
                raise self._unreachable("SSL_CERT_FILE or a proxy variable cannot be used") from error
        return self._client

    def _unreachable(self, cause: str) -> Unreachable:
        return Unreachable(f"Cannot reach the provisioner at {self.url}: {cause}.")
