"""What the dashboard's forms act on. A page and its form both ask here for a subject's state."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import Connection

from agentwatch.provisioner.admin import alerts
from agentwatch.provisioner.assistant import links
from agentwatch.provisioner.channels import queue_state
from agentwatch.provisioner.core import tokens
from agentwatch.provisioner.machines import machines
from agentwatch.provisioner.storage.rows import TeamTokenRow
from agentwatch.provisioner.teams import teams
from agentwatch.provisioner.webhooks import doorbell_state
from agentwatch.wire.names import Address


class Subject(NamedTuple):
    name: str
    state: Callable[[Connection], object]


def machine(name: str) -> Subject:
    return Subject(f"the machine {name}", lambda db: _machine(db, name))


def reservation(name: str, now: int) -> Subject:
    """The state of a reserved name, including its invite, which a new invite would void."""

    def state(db: Connection) -> object:
        invite = tokens.open_for(db, tokens.INVITE, name, now)
        return _machine(db, name), invite and invite.digest

    return Subject(f"the reservation of {name}, or its invite,", state)


def doorbell(agent: Address) -> Subject:
    def state(db: Connection) -> object:
        found = doorbell_state.find(db, agent)
        return _machine(db, agent.machine), found and found.secret  # Each save encrypts it anew.

    return Subject(f"the doorbell of {agent}", state)


def queue_doorbell(address: Address) -> Subject:
    def state(db: Connection) -> object:
        found = doorbell_state.find(db, address)
        return queue_state.require_queue(db, address).root, found and found.secret

    return Subject(f"the doorbell of {address}", state)


def queue_budget(address: Address) -> Subject:
    def state(db: Connection) -> object:
        queue = queue_state.require_queue(db, address)
        return queue.root, queue.runs, queue.rings_per_hour

    return Subject(f"the budget of {address}", state)


def connector_link(name: str, now: int) -> Subject:
    def state(db: Connection) -> object:
        return _machine(db, name), sorted((link.id, link.joined) for link in links.live(db, now, name))

    return Subject(f"the link with {name}", state)


def team(name: str) -> Subject:
    def state(db: Connection) -> object:
        found = teams.require(db, name)
        return found.root, found.owner, found.seats

    return Subject(f"the team {name}", state)


def team_token(name: str, id: str) -> Subject:
    def state(db: Connection) -> object:
        return [token_state(token) for token in teams.tokens_of(db, teams.require(db, name)) if token.id == id]

    return Subject(f"that token of {name}", state)


def token_state(token: TeamTokenRow) -> object:
    return token.root, token.id, token.ended_at, token.suspension_set_at


def alert_webhook() -> Subject:
    return Subject("the alert webhook", lambda db: [hook.secret] if (hook := alerts.find(db)) else [])


def _machine(db: Connection, name: str) -> object:
    found = machines.require(db, name)
    return found.state, found.role, found.box
