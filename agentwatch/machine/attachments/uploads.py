"""Uploading attachments to the provisioner, without the machine's lock. Their mail waits in the outbox meanwhile."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from agentwatch import errors, limits
from agentwatch.machine.attachments import spool
from agentwatch.machine.attachments.spool import OnProgress
from agentwatch.machine.machine import Machine
from agentwatch.machine.net.client import Client, TooLargeForProxy
from agentwatch.machine.state.home import Home
from agentwatch.machine.store import outbox, status
from agentwatch.machine.store.database import Store
from agentwatch.machine.store.outbox import Upload
from agentwatch.times import SECOND
from agentwatch.wire.attachments import Attachment, chunk_count
from agentwatch.wire.http.uploads import Piece
from agentwatch.wire.ids import ID
from agentwatch.wire.reasons import NO_SEAT, PROXY_LIMIT, Reason

_LOST = Reason("attachment_lost")


class Ended(NamedTuple):
    """An upload that is over: complete, or refused."""

    upload: Upload
    refusal: Reason | None


def add(store: Store, mail: str, attachments: Iterable[Attachment], local_until: int | None) -> None:
    """Record a mail's attachments. Between two sessions the only copy is local, and is kept until `local_until`."""
    for each in attachments:
        outbox.add_upload(store, each.id, each.size, mail, local_until)


def expire_local(store: Store, now: int) -> None:
    """Tell the sessions whose attachments are about to go unread."""
    for mail in outbox.unread_with_expired_uploads(store, now):
        status.lose_attachments(store, mail, now)


def push(
    home: Home, client: Client, upload: Upload, *, wait: bool, on_progress: OnProgress | None = None
) -> Ended | None:
    """Upload one attachment, from where the provisioner's copy ends.

    None if another command is uploading it, or if it has to wait until the machine has its seat again.
    """
    with spool.copy_of(home, upload.id, upload.size) as copy:
        if copy is None:
            return Ended(upload, _LOST)
        if not spool.claim(copy, wait=wait):
            return None
        progress = client.upload(Piece(upload.id, upload.size))
        while progress.refusal is None and (number := progress.chunks) < chunk_count(upload.size):
            try:
                progress = client.upload(Piece(upload.id, upload.size, number, spool.chunk(copy, number)))
            except TooLargeForProxy as error:  # The size of a chunk is part of the format.
                return Ended(upload, Reason(PROXY_LIMIT, error.size))
            if progress.refusal is None and progress.chunks <= number:
                raise errors.Unreachable("The provisioner did not keep a chunk of an attachment.")
            if on_progress:
                on_progress("uploading", min(progress.chunks * limits.CHUNK_BYTES, upload.size), upload.size)
        return None if progress.refusal == Reason(NO_SEAT) else Ended(upload, progress.refusal)


def record(machine: Machine, ended: Iterable[Ended]) -> None:
    """Mark the uploads as done, and fail the mail of any that was refused."""
    store = machine.store
    with machine.transaction():
        still_waiting = outbox.waiting_uploads(store)
        for upload, refusal in ended:
            if refusal and upload in still_waiting:
                status.fail(store, upload.mail, refusal, machine.clock())
            outbox.finish_upload(store, upload.id)


def repeat(store: Store, mail: str, now: int) -> None:
    """Upload the mail's attachments again, because the provisioner lacks one, as after a restore."""
    if not outbox.restart_uploads(store, mail):
        status.fail(store, mail, _LOST, now)


def tidy(machine: Machine) -> None:
    """Delete each copy whose mail will not be posted again. Call outside any transaction."""
    store, folder = machine.store, machine.home.spool
    if not (copies := [path for path in folder.glob("*") if ID.fullmatch(path.stem)]):  # It may be a planted link.
        return
    is_over = outbox.uploads_over(store, now := machine.clock())
    for copy in copies:
        with suppress(FileNotFoundError):
            # One that the store does not know may be that of a send which has yet to get the lock.
            if is_over.get(copy.name, time.time() - copy.stat().st_mtime > limits.UPLOAD_LIFE / SECOND):
                copy.unlink()
    outbox.drop_uploads_over(store, now)
