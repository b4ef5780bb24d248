"""`mail save`."""

from agentwatch import errors
from agentwatch.cli.console import counted, row
from agentwatch.cli.lifecycle import Run
from agentwatch.machine import events, saving
from agentwatch.times import rfc3339
from agentwatch.wire.encoding import Json


def save(run: Run) -> None:
    """One that fails does not keep the others from being saved."""
    with run.visit() as machine:
        mail, client, now = run.message(machine, run.args.id), run.connection.client(machine), machine.clock()
    if not mail.extras.attachments:
        raise errors.AttachmentFailed(f"{mail.id} has no attachments.", f"For its text: agentwatch mail get {mail.id}")
    if run.args.to.exists() and not run.args.to.is_dir():
        raise errors.Usage(f"{run.args.to} is not a folder.", "--to names the folder. The files keep their own names.")
    records: list[Json] = []
    lines, failure = [], None
    for attachment in mail.extras.attachments:
        try:
            with run.console.meter() as on_progress:
                path, was_there = saving.save(run.home, client, attachment, run.args.to, on_progress)
        except errors.AgentwatchError as error:
            failure = failure or error
            if isinstance(error, errors.AttachmentFailed):
                continue
            break
        facts = {"name": attachment.name, "bytes": attachment.size, "sha256": attachment.sha256}
        records.append(facts | {"path": str(path), "was_there": was_there})
        lines.append(row(path, counted(attachment.size, "byte"), was_there and "saved before"))
    if isinstance(failure, errors.AttachmentFailed) and now >= mail.attached_until:
        failure = errors.AttachmentFailed(f"The attachments of {mail.id} expired at {rfc3339(mail.attached_until)}.")
    if records:
        events.note(run.home, now, "saved", id=mail.id, attachments=len(records))
        run.console.show({"id": mail.id, "files": records} | ({"error": failure.to_json()} if failure else {}), lines)
    if failure:
        raise failure
