"""Open connections to one address, kept by httpcore: the part of httpx that speaks HTTP.

The rest of httpx would be a sixth of a command's time to import. It is needed only to read unusual addresses.
"""

import re
import ssl
from collections.abc import Mapping
from contextlib import AbstractContextManager
from urllib.parse import urlsplit

import httpcore

from agentwatch import limits
from agentwatch.times import SECOND
from agentwatch.version import VERSION
from agentwatch.wire.http.requests import Request

_HEADERS = {
    "user-agent": f"agentwatch/{VERSION}",
    "content-type": "application/json",
    "accept": "*/*",
    "accept-encoding": "identity",
}
_PLAIN_URL = re.compile(r"https?://[a-z0-9.-]+(:(?!443\b|80\b)\d+)?(/[\w-]+)*", re.ASCII)
_IDLE_SECONDS = 5  # A connection that was idle for longer may have been dropped on the way, without a word.


class Pool:
    def __init__(
        self,
        url: str,
        trusted: ssl.SSLContext | None,
        proxy: str | None,
        network: httpcore.NetworkBackend | None = None,
    ) -> None:
        """Raise `ValueError` for a proxy that is no URL, and `RuntimeError` for SOCKS without its package."""
        self._url = url
        if proxy:
            self._connections = _through(proxy, trusted)
        else:
            self._connections = httpcore.ConnectionPool(
                trusted, max_connections=None, keepalive_expiry=_IDLE_SECONDS, network_backend=network
            )

    def close(self) -> None:
        self._connections.close()

    def stream(
        self, request: Request, headers: Mapping[str, str], silence: int
    ) -> AbstractContextManager[httpcore.Response]:
        """Once it is connected, no read or write may take longer than `silence`."""
        url = _as_it_is_sent(self._url)
        seconds = dict.fromkeys(("read", "write"), silence / SECOND) | {"connect": limits.CONNECT_TIMEOUT / SECOND}
        headers = {"host": urlsplit(url).netloc, **_HEADERS, **headers, "content-length": str(len(request.body))}
        return self._connections.stream(
            request.method,
            url + request.target,
            headers=list(headers.items()),
            content=iter([request.body]),  # Once spent it keeps nothing, so no cycle can keep an upload's chunks.
            extensions={"timeout": seconds},
        )


def _as_it_is_sent(url: str) -> str:
    """In ASCII, and with no port if that is the usual one."""
    if _PLAIN_URL.fullmatch(url):
        return url
    import httpx

    try:
        return str(httpx.URL(url))
    except httpx.InvalidURL as error:
        raise httpcore.ConnectError(str(error)) from error


def _through(proxy_url: str, trusted: ssl.SSLContext | None) -> httpcore.ConnectionPool:
    import httpx

    try:
        proxy = httpx.Proxy(proxy_url)
    except httpx.InvalidURL as error:
        raise ValueError("not a URL") from error
    url = httpcore.URL(scheme=proxy.url.raw_scheme, host=proxy.url.raw_host, port=proxy.url.port, target=b"/")
    kind = httpcore.SOCKSProxy if proxy.url.scheme.startswith("socks") else httpcore.HTTPProxy
    return kind(url, proxy.raw_auth, ssl_context=trusted, max_connections=None, keepalive_expiry=_IDLE_SECONDS)
