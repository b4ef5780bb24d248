"""`mail save`."""

from agentwatch import errors, files
from agentwatch.cli.core.console import counted, row
from agentwatch.cli.core.run import Run
from agentwatch.machine.attachments import saving
from agentwatch.machine.state import events
from agentwatch.times import rfc3339
from agentwatch.wire.encoding import Json


def save(run: Run) -> None:
    """One that fails does not keep the others from being saved."""
    with run.visit() as machine:
        mail, client, now = run.message(machine, run.args.id), run.connection.client(machine), machine.clock()
    if not mail.extras.attachments:
        raise errors.AttachmentFailed(f"{mail.id} has no attachments.", f"For its text: agentwatch mail get {mail.id}")
    folder = run.args.to or run.home.saved / mail.id  # In a project, tools would obey or run a file by its name.
    if folder.exists() and not folder.is_dir():
        raise errors.Usage(f"{folder} is not a folder.", "--to names the folder. The files keep their own names.")
    if run.args.to is None:
        files.make_private_folder(folder)
    records: list[Json] = []
    lines, failure = [], None
    for attachment in mail.extras.attachments:
        try:
            with run.console.meter() as on_progress:
                path, was_there = saving.save(run.home, client, attachment, folder, on_progress)
        except errors.AgentwatchError as error:
            failure = failure or error
            if isinstance(error, errors.AttachmentFailed):
                continue
            break
        facts = {"name": attachment.name, "bytes": attachment.size, "sha256": attachment.sha256}
        records.append(facts | {"path": str(path), "was_there": was_there})
        lines.append(row(path, counted(attachment.size, "byte"), was_there and "saved before"))
    if isinstance(failure, errors.AttachmentFailed) and now >= (until := mail.attached_until(now)):
        failure = errors.AttachmentFailed(f"The attachments of {mail.id} expired at {rfc3339(until)}.")
    if records:
        events.note(run.home, now, "saved", id=mail.id, attachments=len(records))
        run.console.show({"id": mail.id, "folder": str(folder), "files": records}, lines, failure)
    if failure:
        raise failure
