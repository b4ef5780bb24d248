"""A machine's page, with its agents' doorbells."""

import shlex

from sqlalchemy import Connection
from starlette.responses import Response

from agentwatch import errors, limits
from agentwatch.doorbell import kinds, prompts
from agentwatch.provisioner import (
    attention,
    doorbells,
    machines,
    passes,
    registrations,
    settings,
    summaries,
    targets,
    traffic,
)
from agentwatch.provisioner.assistant import links
from agentwatch.provisioner.dashboard.acting import MISTAKES, operator
from agentwatch.provisioner.parts import Parts
from agentwatch.release.shelf import Shelf
from agentwatch.web.visit import Visit
from agentwatch.wire.encoding import to_json
from agentwatch.wire.names import Address, agent_name, machine_name, tidy
from agentwatch.wire.registration import TUNNEL
from agentwatch.wire.releases import CHANNELS

# A redirect names what was done. So no link can put words of its own on the page.
_DONE = {
    "approved": "Approved. A register command that waits now finishes; after --no-wait, run it again.",
    "revoked": "Revoked. Its key no longer works, and the senders of its unread mail are told.",
    "unlinked": "Unlinked. No more mail goes between the assistant and this machine.",
    "saved": "Saved. Try it with Test ring.",
    "removed": "Removed the doorbell.",
}


async def show(parts: Parts, visit: Visit, error: errors.AgentwatchError | None = None) -> Response:
    name, done = machine_name(visit.path_params["name"]), visit.query.get("done", "")
    in_hand = tidy(visit.path_params.get("agent") or visit.query.get("agent", ""))  # Its section gets the messages.

    def page(db: Connection) -> Response:
        machine, agents = machines.require(db, name), summaries.of_agents(db, name, visit.now)
        url = settings.url(db)
        shown = [agent for place, agent in enumerate(agents) if place < limits.ROWS or agent.name == in_hand]
        return visit.page(
            "machine.html",
            error,
            notice=_DONE.get(done),
            was_tested=done == "tested",
            in_hand=in_hand if any(agent.name == in_hand for agent in shown) else None,
            machine=machine,
            concerns=[found for found in attention.concerns(db, parts.shelf, visit.now) if found.machine == name],
            install=_install_lines(parts.shelf, url or "URL", machine.role),
            url=url,
            invite=passes.open_for(db, passes.INVITE, name, visit.now),
            agents=shown,
            other_agents=[agent.name for agent in agents if agent not in shown],
            unread=sum(agent.unread for agent in agents),
            oldest_at=min((agent.oldest_at for agent in agents if agent.oldest_at), default=None),
            rings={agent.name: summaries.last_rings(db, name, agent.name) for agent in shown},
            links=summaries.links(db, machine.box),
            connector_links=links.live(db, visit.now, name),
            accept_line=links.accept_line,
            hours=traffic.last_day(db, visit.now, name),
            kinds=kinds.TITLES,
            states=doorbells.STATES,
            host_of=targets.host_of,
            prompts=prompts,
        )

    return await parts.writer.read(page)


async def invite(parts: Parts, visit: Visit) -> Response:
    name = machine_name(visit.path_params["name"])
    try:
        made = await parts.writer.write(
            lambda db: registrations.invite(
                db, name, machines.require(db, name).role, limits.INVITE_LIFE, operator(visit)
            )
        )
    except MISTAKES as error:
        return await show(parts, visit, error)
    return visit.download(f"{name}.invite", to_json(made.to_json()) + b"\n")


async def revoke(parts: Parts, visit: Visit) -> Response:
    name = machine_name(visit.path_params["name"])
    if tidy(visit.field("confirm")) != name:
        return await show(parts, visit, errors.Usage("Nothing was revoked.", f"To revoke, type the name {name}."))
    await parts.writer.write(lambda db: machines.revoke(db, name, operator(visit)))
    return visit.redirect(f"/machines/{name}?done=revoked")


async def set_doorbell(parts: Parts, visit: Visit) -> Response:
    agent, kind = _agent(visit), visit.field("kind")
    try:
        typed = doorbells.Typed(visit.field("url"), kind and kinds.typed_kind(kind), visit.field("secret") or None)
        saved = await parts.writer.write(lambda db: doorbells.put(db, parts.vault, agent, typed, operator(visit)))
    except MISTAKES as error:
        return await show(parts, visit, error)
    return _back(visit, agent, "saved", once=saved.new_secret)


async def ring_doorbell(parts: Parts, visit: Visit) -> Response:
    agent = _agent(visit)
    call = await parts.writer.read(lambda db: doorbells.trial(db, agent))
    outcome = await parts.caller.make(call)
    await parts.writer.write(lambda db: doorbells.finish_trial(db, agent, call, outcome, parts.clock()))
    return _back(visit, agent, "tested")


async def remove_doorbell(parts: Parts, visit: Visit) -> Response:
    agent = _agent(visit)
    await parts.writer.write(lambda db: doorbells.remove(db, agent, operator(visit)))
    return _back(visit, agent, "removed")


def _agent(visit: Visit) -> Address:
    return Address(machine_name(visit.path_params["name"]), agent_name(visit.path_params["agent"]))


def _back(visit: Visit, agent: Address, done: str, once: str | None = None) -> Response:
    return visit.redirect(f"/machines/{agent.machine}?agent={agent.agent}&done={done}#agent-{agent.agent}", once)


def _install_lines(shelf: Shelf, url: str, role: str) -> str | None:
    """None if there is no installer to serve."""
    channel = next((channel for channel in CHANNELS if shelf.manifest_path(channel).exists()), None)
    return channel and (
        f"curl -fsSL {shlex.quote(f'{url}/{channel}')} -o install-agentwatch.sh\n"
        "cat install-agentwatch.sh\n"
        f"bash install-agentwatch.sh {'--gateway' if role == TUNNEL else '--mailbox'}"
    )
