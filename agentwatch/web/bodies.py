"""Request bodies, refused before they cost memory."""

from starlette.requests import Request

from agentwatch.errors import TooLarge


def declared_size(request: Request) -> int | None:
    """None if it comes in chunks. The HTTP parser has checked the number."""
    return None if "transfer-encoding" in request.headers else int(request.headers.get("content-length", 0))


def refuse_past(request: Request, most: int) -> None:
    if (declared_size(request) or 0) > most:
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
