"""A machine's page, with its agents' doorbells."""

import shlex
from functools import partial

from sqlalchemy import Connection
from starlette.responses import Response

from agentwatch import errors, limits
from agentwatch.provisioner.admin import attention, summaries
from agentwatch.provisioner.assistant import links
from agentwatch.provisioner.core import settings, tokens, traffic
from agentwatch.provisioner.dashboard import subjects
from agentwatch.provisioner.dashboard.acting import MISTAKES, if_shown, operator
from agentwatch.provisioner.dashboard.doorbells import WORDS, Place
from agentwatch.provisioner.machines import machines, registrations
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.provisioner.teams.summaries import memberships_of, owned_by
from agentwatch.release.shelf import Shelf
from agentwatch.web.visit import Visit
from agentwatch.wire.encoding import to_json
from agentwatch.wire.http.registration import TUNNEL, Invite
from agentwatch.wire.names import Address, agent_name, machine_name, tidy
from agentwatch.wire.release.downloads import CHANNELS


async def show(context: ServiceContext, visit: Visit, error: errors.AgentwatchError | None = None) -> Response:
    name = machine_name(visit.path_params["name"])
    in_hand = tidy(visit.path_params.get("agent") or visit.query.get("agent", ""))  # Its section gets the messages.

    def page(db: Connection) -> Response:
        machine, agents = machines.require(db, name), summaries.of_agents(db, name, visit.now)
        url = settings.url(db)
        shown = [agent for place, agent in enumerate(agents) if place < limits.ROWS or agent.name == in_hand]
        return visit.page(
            "machine.html",
            error,
            shown={
                "machine": subjects.machine(name).state(db),
                "reservation": subjects.reservation(name, visit.now).state(db),
                "connector": subjects.connector_link(name, visit.now).state(db),
                "doorbells": {agent.name: subjects.doorbell(Address(name, agent.name)).state(db) for agent in shown},
            },
            in_hand=in_hand if any(agent.name == in_hand for agent in shown) else None,
            machine=machine,
            concerns=attention.of_machine(db, context.paths, name, visit.now),
            memberships=memberships_of(db, name, visit.now),
            owned=owned_by(db, name),
            install=_install_lines(context.shelf, url or "URL", machine.role),
            url=url,
            invite=tokens.open_for(db, tokens.INVITE, name, visit.now),
            agents=shown,
            other_agents=[agent.name for agent in agents if agent not in shown],
            unread=sum(agent.unread for agent in agents),
            oldest_at=min((agent.oldest_at for agent in agents if agent.oldest_at), default=None),
            rings={agent.name: summaries.last_rings(db, name, agent.name) for agent in shown},
            links=machines.peers_of(db, machine.box),
            connector_links=links.live(db, visit.now, name),
            accept_line=links.accept_line,
            hours=traffic.last_day(db, visit.now, name),
            **WORDS,
        )

    return await context.writer.read(page)


async def invite(context: ServiceContext, visit: Visit) -> Response:
    name = machine_name(visit.path_params["name"])

    def make(db: Connection) -> Invite:
        return registrations.invite(db, name, machines.require(db, name).role, limits.INVITE_LIFE, operator(visit))

    try:
        made = await context.writer.write(if_shown(visit, subjects.reservation(name, visit.now), make))
    except MISTAKES as error:
        return await show(context, visit, error)
    return visit.download(f"{name}.invite", to_json(made.to_json()) + b"\n")


async def revoke(context: ServiceContext, visit: Visit) -> Response:
    name = machine_name(visit.path_params["name"])
    if tidy(visit.field("confirm")) != name:
        return await show(context, visit, errors.Usage("Nothing was revoked.", f"To revoke, type the name {name}."))
    try:
        work = partial(machines.revoke, name=name, by=operator(visit))
        await context.writer.write(if_shown(visit, subjects.machine(name), work))
    except MISTAKES as error:
        return await show(context, visit, error)
    news = "Revoked. Its key no longer works, and the senders of its unread mail are told."
    return visit.redirect(f"/machines/{name}", news)


def doorbell_place(context: ServiceContext, visit: Visit) -> Place:
    agent = Address(machine_name(visit.path_params["name"]), agent_name(visit.path_params["agent"]))
    section = f"/machines/{agent.machine}?agent={agent.agent}#agent-{agent.agent}"
    return Place(agent, subjects.doorbell(agent), section, partial(show, context, visit))


def _install_lines(shelf: Shelf, url: str, role: str) -> str | None:
    """The commands that install a machine, or None if there is no installer to serve."""
    channel = next((channel for channel in CHANNELS if shelf.manifest_path(channel).exists()), None)
    return channel and (
        f"curl -fsSL {shlex.quote(f'{url}/{channel}')} -o install-agentwatch.sh\n"
        "cat install-agentwatch.sh\n"
        f"bash install-agentwatch.sh {'--gateway' if role == TUNNEL else '--mailbox'}"
    )
