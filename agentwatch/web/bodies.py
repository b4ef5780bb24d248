"""Reads request bodies up to a size limit, so that a large one cannot exhaust memory."""

from starlette.requests import Request

from agentwatch.errors import TooLarge


def refuse_past(request: Request, most: int) -> None:
    """Raise `TooLarge` if the declared length is over the limit. A chunked body declares none."""
    if "transfer-encoding" not in request.headers and int(request.headers.get("content-length", 0)) > most:
        raise _too_large(most)


async def read(request: Request, most: int) -> bytes:
    refuse_past(request, most)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise _too_large(most)
    return bytes(body)


def _too_large(most: int) -> TooLarge:
    return TooLarge(f"The request is larger than the limit of {most:,} bytes.")
