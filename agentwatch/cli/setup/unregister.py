"""`unregister`."""

from agentwatch.cli.core.run import Run
from agentwatch.machine.operations import unregistering


def unregister(run: Run) -> None:
    name, here_only = run.args.name, run.args.here_only
    refused = unregistering.unregister(run.visit, name, here_only=here_only)
    line = f"This home no longer has the keys and the mail of {name}."
    if not here_only:
        line += f" The machine has ended{f', and unread mail was refused: {refused}' if refused else ''}."
    run.console.show({"machine": name, "here_only": here_only, "refused": refused}, [line])
