"""Sends one webhook request: a ring, a test ring or an alert."""

import asyncio
import socket
import ssl
from functools import cached_property

import httpx

from agentwatch import limits, trust
from agentwatch.doorbell import addresses, kinds
from agentwatch.doorbell.kinds import Outcome
from agentwatch.doorbell.policy import FAILING
from agentwatch.errors import Damaged
from agentwatch.provisioner.core.vault import Vault
from agentwatch.provisioner.webhooks.targets import WebhookRequest, unlock_extras
from agentwatch.times import SECOND, Clock
from agentwatch.version import VERSION

_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": f"agentwatch/{VERSION}"}
_CONNECT = httpx.Timeout(None, connect=limits.CONNECT_TIMEOUT / SECOND)  # Leaves time for a second address.


class WebhookClient:
    def __init__(self, vault: Vault, clock: Clock) -> None:
        self._vault, self._clock = vault, clock

    async def send(self, request: WebhookRequest) -> Outcome:
        """Send the request, and return any failure as an outcome. Senders see its text, so that never names the URL."""
        try:
            return await asyncio.wait_for(self._checked(request), limits.RING_DEADLINE / SECOND)
        except asyncio.TimeoutError:
            return Outcome(FAILING, "the receiver did not answer in time")
        except Damaged:
            return Outcome(FAILING, "the provisioner's vault.key does not open the secret")
        except socket.gaierror:
            return Outcome(FAILING, "the receiver's name was not found")
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
            if trust.refusal_in(error):
                return Outcome(FAILING, "the receiver's certificate is not trusted")
            return Outcome(FAILING, "the receiver could not be reached")

    async def _checked(self, request: WebhookRequest) -> Outcome:
        """The name is looked up once. So it cannot pass the check as one address and be called as another."""
        url, secret = httpx.URL(request.url), self._vault.unlock(request.locked_secret)
        found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, None, type=socket.SOCK_STREAM)
        *others, last = ips = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        if not request.may_be_private and (private := next(filter(None, map(addresses.refusal, ips)), None)):
            return Outcome(FAILING, f"the receiver has a {private} address, which the operator has not allowed")
        for ip in others:
            try:
                return await self._post(request, secret, url, ip)
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:  # Nothing was sent yet.
                if trust.refusal_in(error):
                    raise
        return await self._post(request, secret, url, last)

    async def _post(self, request: WebhookRequest, secret: str, url: httpx.URL, ip: str) -> Outcome:
        extras = unlock_extras(self._vault, request.locked_extras)
        headers, content = kinds.request(request.kind, request.id, request.body, secret, extras, self._clock())
        # Loading the authorities holds up the event loop, and plain HTTP needs none.
        trusted = self._trust if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        async with (
            httpx.AsyncClient(verify=trusted, trust_env=False, timeout=_CONNECT) as client,
            client.stream(
                "POST",
                url.copy_with(host=ip),
                content=content,
                headers=_HEADERS | headers | {"host": url.netloc.decode()},
                extensions={"sni_hostname": url.raw_host.decode()},  # The certificate must be the name's.
            ) as response,
        ):
            # Waiting for a body that is not needed could turn a success into a repeat.
            words = await _start_of(response) if response.status_code in kinds.AMBIGUOUS_STATUSES else b""
            retry_after = response.headers.get("retry-after", "")
            return kinds.outcome(request.kind, response.status_code, retry_after, words, self._clock())

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        return trust.context()


async def _start_of(response: httpx.Response) -> bytes:
    async for chunk in response.aiter_raw(limits.RING_ANSWER_BYTES):
        return chunk
    return b""
