"""`identity export`."""

from agentwatch import files
from agentwatch.cli.core import values
from agentwatch.cli.core.run import Run
from agentwatch.machine.state import events, variables
from agentwatch.machine.state.identity import Identity


def export(run: Run) -> None:
    with run.visit.open() as machine:
        users = machine.users if machine.is_diskless else {session.name: session.user for session in machine.sessions}
        origin = machine.teams.origin(machine.name)
        token = origin.joining.sealed(machine.keys) if origin else None
        own = Identity(machine.settings, machine.is_tunnel, machine.provisioner_id, machine.keys, users, token)
        record, now = {"machine": machine.name, "fingerprint": machine.fingerprint}, machine.clock()
    secret = own.secret()
    warning = f"Whoever has it is {machine.name}. Give it only to a secret store, as {variables.IDENTITY.name}."
    if run.args.to == "-":
        run.console.note(warning)
        run.console.show(record | {"identity": secret}, [secret])
    else:
        files.write_new(path := values.path(run.args.to), secret.encode() + b"\n")
        run.console.show(record | {"file": str(path)}, [f"Wrote {path}. {warning}"])
    events.note(run.home, now, "identity_exported")
