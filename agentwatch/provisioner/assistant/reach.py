"""Whom the assistant can write to."""

from typing import NamedTuple

from sqlalchemy import Connection, and_, select

from agentwatch.doorbell.policy import READY
from agentwatch.provisioner.assistant import links
from agentwatch.provisioner.storage.tables import agents, assistant_links, doorbells, machines
from agentwatch.wire.grants import MAIL
from agentwatch.wire.http.registration import TUNNEL
from agentwatch.wire.names import Address


class Reachable(NamedTuple):
    address: Address
    woken_by: str | None
    last_seen: int | None  # Of its machine.


def agents_in_reach(db: Connection, now: int) -> list[Reachable]:
    """The agents of linked machines. For a tunnel machine, only the sessions that its links have listed."""
    live = links.live(db, now)
    linked, listed = {link.machine for link in live if MAIL in link.holds}, links.sessions_listed(db, live)
    has_doorbell = and_(doorbells.c.machine == agents.c.machine, doorbells.c.agent == agents.c.name)
    query = (
        select(agents.c.machine, agents.c.name, machines.c.role, machines.c.last_seen, doorbells.c.state)
        .join_from(agents, machines, machines.c.name == agents.c.machine)
        .outerjoin(doorbells, has_doorbell)
        .where(agents.c.machine.in_(select(assistant_links.c.machine)))
        .order_by(agents.c.machine, agents.c.name)
    )
    return [
        Reachable(Address(row.machine, row.name), _woken_by(row.role, row.state), row.last_seen)
        for row in db.execute(query)
        if row.machine in linked and (row.role != TUNNEL or Address(row.machine, row.name) in listed)
    ]


def _woken_by(role: str, doorbell_state: str | None) -> str | None:
    return "doorbell" if doorbell_state == READY else "gateway" if role == TUNNEL else None
