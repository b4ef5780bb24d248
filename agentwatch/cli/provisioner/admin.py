"""The operator's commands for the provisioner itself: its password and token, backups, and the move to PostgreSQL."""

from contextlib import closing

from agentwatch import errors
from agentwatch.cli.core import inputs
from agentwatch.cli.core.invocation import Invocation
from agentwatch.cli.provisioner import access
from agentwatch.cli.provisioner.access import operator
from agentwatch.provisioner.admin import backups, logins
from agentwatch.provisioner.core import audit, settings, tokens
from agentwatch.provisioner.machines import machines
from agentwatch.provisioner.storage import copying
from agentwatch.provisioner.storage.opening import open_database
from agentwatch.times import LAST_TIME
from agentwatch.web import passwords

_STILL_WITHDRAWN = "What was revoked stays revoked, and the password is the latest one."
_NOT_KNOWN = (
    "Nothing here knows what happened after the backup. So keys, tokens, teams and links of the assistant that were "
    "revoked, suspended or removed since work again, and so does the password of that time. Do each again, or copy "
    "withdrawals-*.json from the old data folder into this one."
)


def password(call: Invocation) -> None:
    hashed = passwords.hashed(inputs.read_secret("-"))
    with access.writing(call) as db:
        logins.set_password(db, hashed, operator(call))
    call.console.show({}, ["Set the dashboard's password. Every browser is logged out."])


def metrics_token(call: Invocation) -> None:
    with access.writing(call) as db:
        tokens.void_all(db, tokens.METRICS)
        token = tokens.issue(db, tokens.METRICS, LAST_TIME)
        audit.record(db, operator(call), "metrics_token.made", None, "made a new token for /metrics")
    call.console.show({"token": token}, [token])


def backup(call: Invocation) -> None:
    file, where = call.args.file, access.where(call)
    with access.opened(call) as database:
        with database.reading() as db:
            access.require_used(call, db)
            access.refuse_if_copied(call, db)
            if not access.vault(call).fits(db):
                call.console.note(f"{where.vault_key} does not open the stored secrets, so nor will the backup.")
        backups.back_up(where, database, file)
    size = file.stat().st_size
    lines = [f"Wrote {file} ({size:,} bytes). Keep it private: it opens the secrets and the assistant's mail."]
    call.console.show({"file": str(file), "bytes": size}, lines)


def restore(call: Invocation) -> None:
    file = call.args.file
    kept, knows_withdrawals = backups.restore(access.where(call), file, operator(call))
    lines = [f"Restored {file}. Machines post again what it lacks, at their next command."]
    lines += ["Invites and codes are void. Repeat each later approval, `team allow`, and change of a doorbell."]
    lines += [_STILL_WITHDRAWN if knows_withdrawals else _NOT_KNOWN]
    lines += [f"What was here before is in {kept}."] if kept else []
    if kept and kept.suffix != ".zip":
        lines.append("That database could not be opened. If the service is running, restart it.")
    call.console.show({"file": str(file), "previous": kept and str(kept), "revocations_kept": knows_withdrawals}, lines)


def copy(call: Invocation) -> None:
    with access.opened(call) as source:
        with source.reading() as db:
            access.require_used(call, db)
        with closing(open_database(call.args.to.strip())) as target:
            with target.writing() as new, source.reading() as old:
                if machines.exist(new) or target.name == source.name:
                    raise errors.NotEmpty(f"{target.name} holds a provisioner already.", "Give an empty database.")
                rows = copying.replace_all(old, new)
                settings.identity(new)
                settings.put(new, "copied_to", None)
                audit.record(new, operator(call), "copied", None, f"copied the database here from {source.name}")
            with source.writing() as old:
                settings.put(old, "copied_to", target.name)
    lines = [
        f"Copied {rows:,} rows to {target.name}. What the old database takes from now on stays there.",
        "Give that URL as --database to the service and to its backups. The data folder stays the same.",
    ]
    call.console.show({"to": target.name, "rows": rows}, lines)
