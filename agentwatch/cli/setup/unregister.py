"""`unregister`."""

from agentwatch.cli.core.run import Run
from agentwatch.machine.operations import unregistering


def unregister(run: Run) -> None:
    name, here_only = run.args.name, run.args.here_only
    refused = unregistering.unregister(run.visit, name, here_only=here_only)
    line = f"This home no longer has the keys and the mail of {name}."
    if refused is not None:
        line += f" The machine has ended{f', and unread mail was refused: {refused}' if refused else ''}."
    elif not here_only:
        line += (
            " Its key was gone already, so the provisioner was not asked. If that still lists the machine, "
            f"the operator runs: agentwatch provisioner revoke {name}"
        )
    run.console.show({"machine": name, "here_only": refused is None, "refused": refused or 0}, [line])
