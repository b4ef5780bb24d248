"""`register` and `whoami`."""

from contextlib import suppress

from agentwatch import errors, limits
from agentwatch.cli import inputs
from agentwatch.cli.lifecycle import Run
from agentwatch.cli.mail import own_agents_rule
from agentwatch.machine.patience import Patience
from agentwatch.machine.registration import Application
from agentwatch.machine.transport import HttpTransport
from agentwatch.times import SECOND
from agentwatch.update import moving
from agentwatch.wire.fields import Fields
from agentwatch.wire.registration import Invite, Standing

_SOURCES = {"env": "from AGENTWATCH_AGENT", "conversation": "from this shell's conversation id"}


def register(run: Run) -> None:
    invite = _invite(run)
    name, url = invite.machine if invite else run.args.name, run.args.provisioner or (invite and invite.provisioner)
    if name is None:
        raise errors.Usage("Give the machine's --name, or an --invite-file.", f"Usage: {run.command.usage}")
    with run.locked():
        application = Application(run.home, name, url, HttpTransport, run.clock)
        standing = application.ask(invite.token if invite else None)
        if application.move:
            moving.move_updates(run.home, *application.move)
        application.record(standing)

    code, fingerprint = standing.code, application.fingerprint
    record = {"machine": name, "state": standing.state, "code": code, "fingerprint": fingerprint}
    if code:
        lines = [
            f"code: {code}",
            f"fingerprint: {fingerprint}",
            "Within 10 minutes, the operator approves it on the dashboard, or runs:",
            f"  agentwatch provisioner approve {code} --fingerprint {fingerprint}",
        ]
        if run.args.no_wait:
            return run.console.show(record, [*lines, f"Then run agentwatch register --name {name} again."])
        run.console.progress([*lines, "Waiting for the approval."])
        standing = _approval(application, standing, name)
        with run.locked():
            application.record(standing)
    lines = [
        f"{name} is registered, with the fingerprint {fingerprint}.",
        "Each agent runs this once, in its own shell: agentwatch agent register --name NAME",
    ]
    return run.console.show(record | {"state": standing.state}, lines)


def whoami(run: Run) -> None:
    with run.visit() as machine:
        settings, fingerprint = machine.settings, machine.fingerprint
    found = run.found
    record = {
        "machine": settings.machine,
        "agent": run.named_agent,
        "agent_source": found.source if found else None,
        "agent_messaging": settings.agent_messaging,
        "fingerprint": fingerprint,
        "provisioner": settings.provisioner,
    }
    agent = f"{found.name} ({_SOURCES[found.source]})" if found else "none; run agentwatch agent register --name NAME"
    lines = [
        f"machine: {settings.machine}",
        f"agent: {agent}",
        f"fingerprint: {fingerprint}",
        f"provisioner: {settings.provisioner}",
        own_agents_rule(settings.agent_messaging),
    ]
    run.console.show(record, lines)


def _invite(run: Run) -> Invite | None:
    file = run.args.invite_file
    if file is None:
        return None
    try:
        invite = Invite.from_json(Fields.parse(inputs.read_secret(file)))
    except (errors.Malformed, errors.Usage) as error:
        raise errors.BadInvite(
            f"{'Stdin' if file == '-' else file} is not an invite: {error.message.rstrip('.')}."
        ) from error
    if run.args.name not in (None, invite.machine):
        raise errors.BadInvite(f"The invite is for {invite.machine}, not for {run.args.name}.", "Leave out --name.")
    return invite


def _approval(application: Application, waiting: Standing, name: str) -> Standing:
    patience = Patience(min((waiting.expires_at or 0) - application.clock(), limits.CODE_LIFE))
    standing = waiting
    while standing.code == waiting.code and not patience.is_over:
        patience.sleep(SECOND // 2)
        with suppress(errors.Unreachable):  # The code outlasts a restart of the provisioner.
            standing = application.ask()
    if standing.code:
        raise errors.Timeout(
            f"The code {waiting.code} was not approved in time.", f"For a new one: agentwatch register --name {name}"
        )
    return standing
