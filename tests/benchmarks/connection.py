"""Just enough HTTP for a load that costs less than the server under it. Ours and ntfy's go through the same."""

import asyncio
import re


class Connection:
    """It connects at its first request."""

    def __init__(self, port, trust=None):
        self._port, self._trust, self._reader, self._writer = port, trust, None, None

    async def send(self, method, path, body=b"", headers=None):
        if self._writer is None:
            self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port, ssl=self._trust)
        fields = {"host": "127.0.0.1", "content-length": len(body)} | (headers or {})
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self._writer.write(f"{method} {path} HTTP/1.1\r\n{head}\r\n".encode() + body)

    async def answer(self):
        head = await self._reader.readuntil(b"\r\n\r\n")
        body = await self._reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
        assert head.startswith(b"HTTP/1.1 200"), body
        return body

    async def until(self, mark):
        """For an answer that never ends."""
        await self._reader.readuntil(mark)

    def close(self):
        if self._writer:
            self._writer.close()
        self._writer = None
