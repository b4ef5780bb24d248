"""Saving all of a mail's attachments."""

from pathlib import Path
from typing import NamedTuple

from agentwatch import errors, files
from agentwatch.machine.attachments import saving
from agentwatch.machine.attachments.saving import Saved
from agentwatch.machine.net.client import Client
from agentwatch.machine.operations import lookups
from agentwatch.machine.state import events
from agentwatch.machine.store.messages import Message
from agentwatch.machine.visit import Visit
from agentwatch.times import rfc3339
from agentwatch.wire.attachments import Attachment


class Downloads(NamedTuple):
    id: str
    folder: Path
    files: list[tuple[Attachment, Saved]]
    failure: errors.AgentwatchError | None  # The first. A damaged file does not keep the others from being saved.


def save(visit: Visit, prefix: str, to: Path | None) -> Downloads:
    with visit.open(wanted=[prefix]) as machine:
        mail, client, now = lookups.message(visit, machine, prefix), visit.connection.client(machine), machine.clock()
    if not mail.extras.attachments:
        raise errors.AttachmentFailed(f"{mail.id} has no attachments.", f"For its text: agentwatch mail get {mail.id}")
    folder = to or visit.home.saved / mail.id  # In a project, tools would obey or run a file by its name.
    if folder.exists() and not folder.is_dir():
        raise errors.Usage(f"{folder} is not a folder.", "--to names the folder. The files keep their own names.")
    if to is None:
        files.make_private_folder(folder)
    saved, failure = fetch(visit, client, mail, folder)[2:]
    if isinstance(failure, errors.AttachmentFailed) and now >= (until := mail.attached_until(now)):
        failure = errors.AttachmentFailed(f"The attachments of {mail.id} expired at {rfc3339(until)}.")
    if saved:
        events.note(visit.home, now, "saved", id=mail.id, attachments=len(saved))
    return Downloads(mail.id, folder, saved, failure)


def fetch(visit: Visit, client: Client, mail: Message, folder: Path) -> Downloads:
    saved, failure = [], None
    for attachment in mail.extras.attachments:
        try:
            with visit.reporter.meter() as on_progress:
                saved.append((attachment, saving.save(visit.home, client, attachment, folder, on_progress)))
        except errors.AgentwatchError as error:
            failure = failure or error
            if not isinstance(error, errors.AttachmentFailed):
                break
    return Downloads(mail.id, folder, saved, failure)
