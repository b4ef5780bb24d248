"""Fetching from the provisioner's `/releases/`. It decides nothing about trust, beyond a file's length and hash."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from agentwatch import files, limits
from agentwatch.errors import Unreachable, UpdateFailed
from agentwatch.machine.net.transport import HttpTransport
from agentwatch.times import SECOND
from agentwatch.wire.http.requests import Request
from agentwatch.wire.release.downloads import Download

PUBLISH_AGAIN = "Ask the operator to publish the channel again."


class Fetcher:
    """Downloads release files within one time budget. A download that runs out of it is resumed by the next fetcher."""

    def __init__(
        self, url: str, downloads: Path, budget: int, connect: Callable[[str], HttpTransport] = HttpTransport
    ) -> None:
        self._transport, self._downloads, self._budget = connect(url), downloads, budget
        self.progress = 0  # Bytes that were added to downloads.
        self.renew_budget()

    def renew_budget(self) -> None:
        self._deadline = time.monotonic() + self._budget / SECOND

    def small(self, name: str) -> bytes:
        request = Request("GET", f"/releases/{name}")
        pieces = list(self._transport.stream(request, {}, self._deadline, limits.MANIFEST_BYTES))
        _check(name, pieces[0].status)
        data = b"".join(piece.body for piece in pieces)
        if len(data) > limits.MANIFEST_BYTES:
            raise Unreachable(f"{name} is past the size limit.")
        return data

    def file(self, wanted: Download, folder: str = "", nearby: Sequence[Path] = ()) -> bytes:
        """Get a file from the first of the folders `nearby` that has it whole, or else from the provisioner."""
        for path in (place / wanted.name for place in nearby):
            if path.is_file() and wanted.matches(data := path.read_bytes()):
                return data
        files.make_private_folder(self._downloads)
        part = self._downloads / wanted.sha256
        part.touch(mode=0o600)
        if part.stat().st_size < wanted.length:
            self._resume(wanted, f"/releases/{folder}{wanted.name}", part)
        if not wanted.matches(data := part.read_bytes()):
            part.unlink()
            fault = "SHA-256" if len(data) == wanted.length else "length"
            raise UpdateFailed(f"{wanted.name} does not have its signed {fault}.")
        return data

    def _resume(self, wanted: Download, target: str, part: Path) -> None:
        start = part.stat().st_size
        headers = {"range": f"bytes={start}-"} if start else {}
        pieces = self._transport.stream(Request("GET", target), headers, self._deadline, wanted.length)
        status = next(pieces).status
        if status == 416:
            return  # The file ends before its signed length.
        _check(wanted.name, status)
        with part.open("ab" if status == 206 else "wb") as stream:
            try:
                for piece in pieces:
                    stream.write(piece.body)
            except Unreachable as error:
                share = stream.tell() * 100 // wanted.length
                raise Unreachable(f"The download of {wanted.name} stopped at {share}%, and will go on.") from error
            finally:
                self.progress += stream.tell() - start


def _check(name: str, status: int) -> None:
    if status not in (200, 206):
        raise Unreachable(f"The provisioner answered {status} for {name}.", PUBLISH_AGAIN if status == 404 else None)
