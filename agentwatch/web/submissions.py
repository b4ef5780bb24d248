"""A form that is submitted twice acts once. The second submit gets the first one's result.

A browser drops the first answer of a double click, and may or may not have taken its cookie. So a submission is known
by its content alone, which has a random id of its page in it.
"""

import asyncio
import base64
import hashlib
import json
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

from cryptography.fernet import Fernet
from starlette.responses import Response

from agentwatch import limits
from agentwatch.errors import OutcomeUnknown
from agentwatch.times import SECOND

_LOOK_SECONDS = 0.05


class Ledger(Protocol):
    """Remembers each submission and its result for `limits.REPEAT_LIFE`."""

    async def claim(self, id: str) -> bool:
        """Return whether this is the first."""

    async def result(self, id: str) -> bytes | None: ...

    async def settle(self, id: str, result: bytes | None) -> None:
        """Store the submission's result. None forgets the submission."""


class InMemory:
    """A ledger for a site that runs as one process."""

    def __init__(self) -> None:
        self._claimed: dict[str, tuple[float, bytes | None]] = {}

    async def claim(self, id: str) -> bool:
        oldest = time.monotonic() - limits.REPEAT_LIFE / SECOND
        self._claimed = {each: entry for each, entry in self._claimed.items() if entry[0] > oldest}
        entry = time.monotonic(), None
        return self._claimed.setdefault(id, entry) is entry

    async def result(self, id: str) -> bytes | None:
        return self._claimed.get(id, (0, None))[1]

    async def settle(self, id: str, result: bytes | None) -> None:
        self._claimed.pop(id, None)
        if result:
            self._claimed[id] = time.monotonic(), result


async def once(ledger: Ledger, content: bytes, act: Callable[[], Awaitable[Response]]) -> Response:
    """Handle a form, or repeat its stored result. That can contain a token, so it is sealed under the content."""
    digest = hashlib.sha512(content).digest()
    id, seal = digest[:32].hex(), Fernet(base64.urlsafe_b64encode(digest[32:]))
    deadline = time.monotonic() + limits.REPEAT_LIFE / SECOND / 2
    while not await ledger.claim(id):
        if result := await ledger.result(id):
            return _unpacked(seal.decrypt(result))
        if time.monotonic() > deadline:
            raise OutcomeUnknown("This form was submitted before, and has no result.", "Load the page again to see.")
        await asyncio.sleep(_LOOK_SECONDS)
    result = None
    try:
        response = await act()
        if response.status_code < 400:  # A refusal has changed nothing, and may not hold the next time.
            result = seal.encrypt(_packed(response))
        return response
    finally:
        await ledger.settle(id, result)


def _packed(response: Response) -> bytes:
    return json.dumps([response.status_code, response.headers.items()]).encode() + b"\n" + response.body


def _unpacked(packed: bytes) -> Response:
    head, _, body = packed.partition(b"\n")
    status, headers = json.loads(head)
    response = Response(body, status)
    response.raw_headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
    return response
