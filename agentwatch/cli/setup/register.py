"""`register` and `whoami`."""

from contextlib import suppress

from agentwatch import errors, limits
from agentwatch.cli.core import inputs
from agentwatch.cli.core.hints import runnable
from agentwatch.cli.core.run import Run
from agentwatch.cli.mail.inbox import own_agents_rule
from agentwatch.deadlines import Deadline
from agentwatch.machine.net import moving
from agentwatch.machine.registration.application import Application
from agentwatch.machine.registration.renaming import Former
from agentwatch.machine.state import keyfiles, shells
from agentwatch.machine.state.agents import Agents
from agentwatch.machine.state.identity import has_sessions
from agentwatch.machine.state.sessions import Sessions
from agentwatch.machine.state.settings import Settings
from agentwatch.times import SECOND
from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import Fields
from agentwatch.wire.http.registration import MAILBOX, TUNNEL, Invite, Standing

_NAME_AN_AGENT = "agentwatch agent register --name NAME"
_SOURCES = {
    "env": "from AGENTWATCH_AGENT",
    "conversation": "from this shell's conversation id",
    "session": "this pane's session",
}


def register(run: Run) -> None:
    invite = _invite(run)
    name, url = (
        invite.machine if invite else run.args.optional_name,
        run.args.provisioner or (invite and invite.provisioner),
    )
    if name is None:
        raise errors.Usage("Give the machine's --name, or an --invite-file.", f"Usage: {run.command.usage}")
    with run.visit.locked():
        application = Application(
            run.home, name, TUNNEL if run.args.tunnel else MAILBOX, url, run.visit.connection.connect, run.clock
        )
        standing = application.ask(invite.token if invite else None)
        if application.move:
            moving.move_updates(run.home, *application.move)
        application.record(standing)
    if application.former:
        _tell_of(run, application.former)

    code, fingerprint = standing.code, application.fingerprint
    record: Json = {"machine": name, "state": standing.state, "code": code, "fingerprint": fingerprint}
    if former := application.former:
        record["former"] = {
            "machine": former.name,
            "folder": str(former.folder),
            "queued": [m.id for m in former.queued],
        }
    if code:
        lines = [
            f"code: {code}",
            f"fingerprint: {fingerprint}",
            "Within 10 minutes, the operator approves it on the dashboard, or runs:",
            f"  agentwatch provisioner approve {code} --fingerprint {fingerprint}",
        ]
        if run.args.no_wait:
            return run.console.show(record, [*lines, runnable(f"Then run this again: {run.home.register_line(name)}")])
        run.console.progress([*lines, "Waiting for the approval."])
        standing = _approval(application, standing, run.home.register_line(name))
        with run.visit.locked():
            application.record(standing)
    name_agents = f"Each agent runs this once, in its own shell: {_NAME_AN_AGENT}"
    next_steps = _start_gateway(run) if run.args.tunnel else [name_agents]
    if peers := standing.former_peers:
        record["former_peers"] = list(peers)
        offer = f"agentwatch {'gateway ' * run.args.tunnel}link offer MACHINE"
        next_steps.append(f"Its former key was linked with {', '.join(peers)}. To link again with each: {offer}")
    lines = [f"{name} is registered, with the fingerprint {fingerprint}.", *map(runnable, next_steps)]
    return run.console.show(record | {"state": standing.state}, lines)


def whoami(run: Run) -> None:
    run.visit.start_timeout(0)
    try:
        with run.visit.open() as machine:  # As any command, it sends what the outbox holds.
            settings, fingerprint, agents = machine.settings, machine.fingerprint, machine.agents
    except errors.LockBusy:  # These files are replaced whole, so they can be read without the lock.
        settings, agents = Settings.require(run.home), Agents(run.home.agents)
        fingerprint = keyfiles.in_use(run.home).public.fingerprint
        known = Sessions(run.home.sessions) if has_sessions(run.home) else agents
        run.visit.found = shells.agent_of(run.home, known)
    found, tool = run.visit.found, settings.agent_messaging
    others = (
        [name for name in agents.active if name != run.visit.named_agent and agents.chat_in_use(name)] if tool else []
    )
    hand_offs = {name: agents.hand_off(name, tool) for name in others}
    record = {
        "machine": settings.machine,
        "agent": run.visit.named_agent,
        "agent_source": found.source if found else None,
        "agent_messaging": settings.agent_messaging,
        "hand_offs": hand_offs,
        "fingerprint": fingerprint,
        "provisioner": settings.provisioner,
    }
    none = f"none; {'this is no session' if run.home.is_tunnel else runnable(f'run {_NAME_AN_AGENT}')}"
    agent = f"{found.name} ({_SOURCES[found.source]})" if found else none
    lines = [
        f"machine: {settings.machine}",
        f"agent: {agent}",
        f"fingerprint: {fingerprint}",
        f"provisioner: {settings.provisioner}",
        own_agents_rule(run, tool),
        *(f"hand-off to {name}: {line}" for name, line in hand_offs.items()),
    ]
    run.console.show(record, lines)


def _tell_of(run: Run, former: Former) -> None:
    run.console.note(f"This home held the mail and the agents of {former.name}. They are now in {former.folder}")
    for mail in former.queued[: limits.ROWS]:
        run.console.note(
            f"The queued mail {mail.id} from {mail.sender} to {mail.recipient} will not be sent from here."
        )
    if more := len(former.queued[limits.ROWS :]):
        run.console.note(f"Nor will {more} more.")
    run.console.flush_notes()


def _start_gateway(run: Run) -> list[str]:
    from agentwatch.update import service  # `whoami` need not pay for it.

    try:
        is_started = run.visit.has_gateway or service.start(run.home.root)
    except errors.GatewayDown as error:  # The registration is done all the same.
        run.console.note(error.message)
        is_started = False
    start = "Its gateway is started." if is_started else "Keep this running: agentwatch gateway serve"
    return [start, "To add a user, pipe a password to: agentwatch gateway user add NAME"]


def _invite(run: Run) -> Invite | None:
    file = run.args.invite_file
    if file is None:
        return None
    try:
        invite = Invite.from_json(Fields.parse(inputs.read_secret(file, "--invite-file")))
    except (errors.Malformed, errors.Usage) as error:
        raise errors.BadInvite(
            f"{'Stdin' if file == '-' else file} is not an invite: {error.message.rstrip('.')}."
        ) from error
    if run.args.optional_name not in (None, invite.machine):
        raise errors.BadInvite(
            f"The invite is for {invite.machine}, not for {run.args.optional_name}.", "Leave out --name."
        )
    return invite


def _approval(application: Application, waiting: Standing, again: str) -> Standing:
    deadline = Deadline(min((waiting.expires_at or 0) - application.clock(), limits.CODE_LIFE))
    standing = waiting
    while standing.code == waiting.code and not deadline.is_over:
        deadline.sleep(SECOND // 2)
        with suppress(errors.Unreachable):  # The code outlasts a restart of the provisioner.
            standing = application.ask()
    if standing.code:
        raise errors.Timeout(f"The code {waiting.code} was not approved in time.", f"For a new one: {again}")
    return standing
