"""The routes that need no signature: the installer and the releases."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route

from agentwatch.errors import AgentwatchError, Damaged
from agentwatch.provisioner.core import settings
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.wire.release.downloads import CHANNELS, FILE_NAME, PINNED_INSTALLER

_MANIFESTS = {f"{name}{ending}" for name in CHANNELS.values() for ending in ("", ".sig")}
_FRESH = {"cache-control": "no-cache", "x-content-type-options": "nosniff"}


class Downloads:
    def __init__(self, context: ServiceContext, front_page: Callable[[Request], Awaitable[Response]]) -> None:
        self._writer, self._shelf, self._front_page = context.writer, context.shelf, front_page

    def routes(self) -> list[Route]:
        return [
            Route("/", self._front),
            *(Route(f"/{channel}", self._channel) for channel in CHANNELS),
            Route("/releases/{name}", self._release),
            Route("/releases/wheels/{name}", self._wheel),
        ]

    async def _front(self, request: Request) -> Response:
        if request.headers.get("user-agent", "").lower().startswith(("curl/", "wget")):
            response = await self._installer("stable")
        else:
            response = await self._front_page(request)
        response.headers["vary"] = "user-agent"
        return response

    async def _channel(self, request: Request) -> Response:
        return await self._installer(request.scope["path"].rpartition("/")[2])

    async def _installer(self, channel: str) -> Response:
        try:
            # The configured address and never the Host header, which would let a request choose what gets installed.
            url = await self._writer.read(settings.url)
        except AgentwatchError:
            return PlainTextResponse("The provisioner cannot use its database.\n", 503, _FRESH)
        try:
            installer = url and self._shelf.installer(channel, url)
        except Damaged:
            return PlainTextResponse(f"The {channel} manifest is damaged.\n", 503, _FRESH)
        if not installer:
            return PlainTextResponse(f"Nothing is published on the {channel} channel.\n", 404, _FRESH)
        return PlainTextResponse(installer, headers=_FRESH)

    def _release(self, request: Request) -> Response:
        name = request.path_params["name"]
        is_public = name in _MANIFESTS or name.endswith((".tar.gz", ".txt")) or PINNED_INSTALLER.fullmatch(name)
        return _file(self._shelf.folder, name, bool(is_public))

    def _wheel(self, request: Request) -> Response:
        name = request.path_params["name"]
        return _file(self._shelf.wheels, name, name.endswith(".whl"))


def _file(folder: Path, name: str, is_public: bool) -> Response:
    if is_public and FILE_NAME.fullmatch(name) and (folder / name).is_file():
        # With ranges, so that downloads resume. The type keeps a proxy from unpacking a .gz on the way.
        return FileResponse(folder / name, headers=_FRESH, media_type="application/octet-stream")
    return PlainTextResponse("There is no such file.\n", 404, _FRESH)
