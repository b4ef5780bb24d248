"""The answer to `who`."""

from sqlalchemy import Connection, and_, case, func, literal, select

from agentwatch.provisioner.core import settings
from agentwatch.provisioner.machines import machines, presence
from agentwatch.provisioner.storage import tables
from agentwatch.provisioner.storage.rows import BoxRow
from agentwatch.provisioner.storage.tables import agents, descriptions, members
from agentwatch.provisioner.teams import seats
from agentwatch.provisioner.webhooks.wake_forecast import WakeForecast
from agentwatch.wire.http.directory import Listed, Page, Presence, Query
from agentwatch.wire.http.seats import SEATED
from agentwatch.wire.names import Address

_MACHINE = tables.machines.c
# The few machines that have names of their own come before the many of the shared tokens.
_PLACE = case((members.c.is_shared, "1"), else_="0") + members.c.machine + "/" + agents.c.name
_IS_SHOWN = members.c.only_agents.is_(None) | members.c.only_agents.contains(literal(" ") + agents.c.name + " ")
_ITS_DESCRIPTION = and_(
    descriptions.c.root == members.c.root,
    descriptions.c.machine == members.c.machine,
    descriptions.c.agent == agents.c.name,
)


def page(db: Connection, asker: BoxRow, query: Query, now: int) -> Page:
    forecast, peers = WakeForecast(db, settings.quotas(db), now), machines.peers_of(db, asker.fingerprint)
    last_seen = select(_MACHINE.name, _MACHINE.last_seen).where(_MACHINE.name.in_(peers))
    seen = {machine.name: machine.last_seen for machine in db.execute(last_seen)}
    asked = (agent for agent in map(Address.of, query.linked) if agent.machine in peers and presence.exists(db, agent))
    linked = {str(agent): Presence(seen.get(agent.machine), forecast.of_new_mail(agent)) for agent in asked}
    seat = seats.of_machine(db, asker.machine, now).get(query.team or "")
    if seat is None or seat.state != SEATED:
        return Page(linked=linked)
    joined = seats.JOINED.join(agents, agents.c.machine == members.c.machine)
    which = [members.c.root == seat.root, members.c.machine != asker.machine, seats.STATE == SEATED, _IS_SHOWN]
    if query.linked:
        named = select(members.c.machine, agents.c.name, _MACHINE.last_seen).select_from(joined)
        named = named.where(*which, members.c.machine.in_({Address.of(each).machine for each in query.linked}))
        for machine, name, last_seen in db.execute(named, {"now": now}).all():
            if str(agent := Address(machine, name)) in query.linked:
                linked[str(agent)] = Presence(last_seen, forecast.of_new_mail(agent))
    which += [query.after < _PLACE] if query.after else []
    columns = members.c.membership, members.c.machine, agents.c.name, descriptions.c.item, _MACHINE.last_seen
    first = select(*columns, _PLACE.label("place")).select_from(joined.outerjoin(descriptions, _ITS_DESCRIPTION))
    rows = db.execute(first.where(*which).order_by("place").limit(query.most), {"now": now}).all()
    total = db.execute(select(func.count()).select_from(joined).where(*which), {"now": now}).scalar_one()
    listed = tuple(
        Listed(
            row.membership,
            row.name,
            row.item,
            Presence(row.last_seen, forecast.of_new_mail(Address(row.machine, row.name))),
        )
        for row in rows
    )
    return Page(listed, total - len(rows), rows[-1].place if total > len(rows) else None, linked)
