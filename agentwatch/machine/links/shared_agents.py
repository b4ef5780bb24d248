"""Sharing lists of agents over the links that grant it."""

from agentwatch.machine.machine import Machine
from agentwatch.machine.store import stored_lists
from agentwatch.machine.store.database import Store
from agentwatch.machine.store.stored_lists import SharedList
from agentwatch.wire import agent_lists, grants
from agentwatch.wire.agent_lists import AgentList
from agentwatch.wire.items import Draft, Item
from agentwatch.wire.links import Link
from agentwatch.wire.names import ASSISTANT
from agentwatch.wire.routes import AGENT_LIST


def keep(machine: Machine, item: Item, *, is_ours: bool) -> None:
    agents = agent_lists.from_json(item.body)
    if link := machine.links.get(item.route.link):
        known, at = get(machine.store, link, is_ours=is_ours), min(item.sent_at, machine.clock())
        if is_ours or known is None or known.at <= at or known.at > machine.clock():
            stored_lists.put(machine.store, link.id, SharedList(agents, at), is_ours=is_ours)
        drop_unless_granted(machine.store, link)


def drop_unless_granted(store: Store, link: Link) -> None:
    for is_ours, given in ((True, link.gives), (False, link.holds)):
        if grants.LIST not in given or link.removed_at:
            stored_lists.drop(store, link.id, is_ours=is_ours)


def get(store: Store, link: Link, *, is_ours: bool) -> SharedList | None:
    return stored_lists.get(store, link.id, is_ours=is_ours)


def drafts(machine: Machine) -> list[Draft]:
    """An item for each link whose list of this machine's agents is missing or outdated."""
    if not any(grants.LIST in link.gives for link in machine.links):
        return []
    owed = []
    for link in (link for link in machine.links.standing() if grants.LIST in link.gives):
        sent = get(machine.store, link, is_ours=True)
        agents = _sessions(machine, link) if machine.is_tunnel else _agents(machine, sent)
        if agents is not None and (sent is None or agent_lists.is_outdated(sent.agents, agents)):
            owed.append(Draft(AGENT_LIST, link.party(), link=link.id, body=agent_lists.to_json(agents)))
    return owed


def _agents(machine: Machine, sent: SharedList | None) -> AgentList | None:
    """A mailbox machine's list.

    A run with no disk knows only its own agent, and takes the others from the last list.
    """
    others = sent.agents if sent and machine.is_diskless else {}
    agents = agent_lists.newest(others | {name: at for name, at in machine.agents.last_active.items() if at})
    return agents if agents or not machine.is_diskless else None


def _sessions(machine: Machine, link: Link) -> AgentList | None:
    """A tunnel machine's list. Only the assistant gets one: any other machine asks the gateway."""
    if link.machine != ASSISTANT or machine.is_diskless:
        return None
    return agent_lists.newest({s.name: 0 for s in machine.sessions if s.user == link.own_user and not s.has_exited})
