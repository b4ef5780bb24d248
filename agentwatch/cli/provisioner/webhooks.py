"""`provisioner doorbell` and `provisioner alert`: what the provisioner calls."""

from agentwatch import errors
from agentwatch.cli.core import inputs
from agentwatch.cli.core.console import row, with_rest
from agentwatch.cli.core.invocation import Invocation
from agentwatch.cli.provisioner import access
from agentwatch.cli.provisioner.access import operator, vault
from agentwatch.doorbell import policy
from agentwatch.doorbell.kinds import TITLES, Outcome
from agentwatch.provisioner.admin import alerts
from agentwatch.provisioner.machines import presence
from agentwatch.provisioner.webhooks import doorbell_config, targets

_NEXT_STEPS = {
    policy.LIMITED: "The doorbell is set right. Try again later.",
    policy.PAUSED: "Switch the routine on, and try again.",
    policy.OFF: "The receiver wants no more rings. Check the address.",
}


def set_doorbell(call: Invocation) -> None:
    agent, typed = (
        call.args.machine_agent,
        doorbell_config.DoorbellInput(call.args.url, call.args.kind, _given_secret(call)),
    )
    with access.writing(call) as db:
        kind, secret = doorbell_config.put(db, vault(call), agent, typed, operator(call))
        if not presence.exists(db, agent):
            call.console.note(f"{agent.machine} has no agent named {agent.agent} yet. Check the spelling.")
    lines = [f"Set the doorbell of {agent}, a {TITLES[kind]}.", *_shown_once(secret)]
    call.console.show({"agent": str(agent), "kind": kind, "secret": secret}, lines)


def ring_doorbell(call: Invocation) -> None:
    agent = call.args.machine_agent
    with access.opened(call) as database:
        with database.reading() as db:
            ring = doorbell_config.test_request(db, agent)
        outcome = _make(call, ring)
        with database.writing() as db:
            doorbell_config.finish_test(db, agent, ring, outcome, call.clock())
    if not outcome.ok:
        raise errors.RingFailed(f"The test ring for {agent} failed: {outcome.answer}.", _NEXT_STEPS.get(outcome.state))
    call.console.show({"agent": str(agent), "answer": outcome.answer}, [f"Rang {agent}: {outcome.answer}."])


def list_doorbells(call: Invocation) -> None:
    with access.reading(call) as db:
        found = doorbell_config.every(db)
    records = [
        {
            "agent": f"{doorbell.machine}/{doorbell.agent}",
            "kind": doorbell.kind,
            "host": targets.host_of(doorbell.url),
            "state": doorbell_config.STATES[doorbell.state],
            "answer": doorbell.answer or None,
        }
        for doorbell in found[: call.args.limit]
    ]
    more = len(found) - len(records)
    lines = with_rest([row(*record.values()) for record in records], more) or ["No doorbells."]
    call.console.show({"doorbells": records, "more": more}, lines)


def remove_doorbell(call: Invocation) -> None:
    agent = call.args.machine_agent
    with access.writing(call) as db:
        doorbell_config.remove(db, agent, operator(call))
    call.console.show({"agent": str(agent)}, [f"Removed the doorbell of {agent}."])


def set_alert(call: Invocation) -> None:
    given = _given_secret(call)
    with access.writing(call) as db:
        secret = alerts.put(db, vault(call), call.args.url, given, operator(call))
    call.console.show({"secret": secret}, ["Set the alert webhook.", *_shown_once(secret)])


def send_alert(call: Invocation) -> None:
    with access.opened(call) as database:
        with database.reading() as db:
            alert = alerts.test_request(db, vault(call), access.where(call), call.clock())
        outcome = _make(call, alert)
        with database.writing() as db:
            alerts.note(db, alert, outcome)
    if not outcome.ok:
        raise errors.RingFailed(f"The test alert failed: {outcome.answer}.", "Check the URL.")
    call.console.show({"answer": outcome.answer}, [f"Sent a test alert: {outcome.answer}."])


def remove_alert(call: Invocation) -> None:
    with access.writing(call) as db:
        alerts.remove(db, operator(call))
    call.console.show({}, ["Removed the alert webhook."])


def _given_secret(call: Invocation) -> str | None:
    return None if call.args.secret_file is None else inputs.read_secret(call.args.secret_file, "--secret-file")


def _shown_once(secret: str | None) -> list[str]:
    return [f"Its secret, shown only now: {secret}"] if secret else []


def _make(call: Invocation, outgoing: targets.WebhookRequest) -> Outcome:
    import asyncio

    vault(call).unlock(outgoing.locked_secret)  # Without the key, it is this command that fails, and not the receiver.
    from agentwatch.provisioner.webhooks.client import WebhookClient  # Imports httpx, which is slow.

    return asyncio.run(WebhookClient(vault(call), call.clock).send(outgoing))
