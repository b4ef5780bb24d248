"""`mail save`."""

from agentwatch.cli.core.console import counted, row
from agentwatch.cli.core.run import Run
from agentwatch.machine.operations import downloads


def save(run: Run) -> None:
    id, folder, saved, failure = downloads.save(run.visit, run.args.id, run.args.folder)
    records = [
        {"name": each.name, "bytes": each.size, "sha256": each.sha256, "path": str(path), "was_there": was_there}
        | {"folder": each.is_folder}
        for each, (path, was_there) in saved
    ]
    lines = [row(path, counted(each.size, "byte"), was_there and "saved before") for each, (path, was_there) in saved]
    if saved:
        run.console.show({"id": id, "folder": str(folder), "files": records}, lines, failure)
    if failure:
        raise failure
