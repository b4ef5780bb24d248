"""Telling linked machines about this one's agents.

A link that grants `mail.list` gets their names. An agent's own description goes to every machine that may write to it.
"""

from agentwatch import limits
from agentwatch.machine.machine import Machine
from agentwatch.machine.store import stored_lists
from agentwatch.machine.store.database import Store
from agentwatch.machine.store.stored_lists import SharedList
from agentwatch.wire import agent_lists, grants
from agentwatch.wire.agent_lists import AgentList, Descriptions
from agentwatch.wire.encoding import to_json
from agentwatch.wire.items import Draft, Item
from agentwatch.wire.links import Link
from agentwatch.wire.names import ASSISTANT
from agentwatch.wire.routes import AGENT_LIST

_DESCRIPTIONS_BYTES = limits.TEXTLESS_BYTES - 4 * limits.KIB  # The rest is for the names, the route and the seal.


def keep(machine: Machine, item: Item, *, is_ours: bool) -> None:
    agents, described = agent_lists.from_json(item.body), agent_lists.descriptions_in(item.body)
    if link := machine.links.get(item.route.link):
        known, at = get(machine.store, link, is_ours=is_ours), min(item.sent_at, machine.clock())
        if is_ours or known is None or known.at <= at or known.at > machine.clock():
            stored_lists.put(machine.store, link.id, SharedList(agents, at, described), is_ours=is_ours)
        drop_unless_granted(machine.store, link)
    for name, description in described.items() if is_ours else ():
        machine.agents.learn(name, description)


def drop_unless_granted(store: Store, link: Link) -> None:
    for is_ours, given in ((True, link.gives), (False, link.holds)):
        known = get(store, link, is_ours=is_ours)
        if known and (link.removed_at or not (grants.LIST in given or known.described)):
            stored_lists.drop(store, link.id, is_ours=is_ours)
        elif known and known.agents and grants.LIST not in given:
            stored_lists.put(store, link.id, known._replace(agents={}), is_ours=is_ours)


def get(store: Store, link: Link, *, is_ours: bool) -> SharedList | None:
    return stored_lists.get(store, link.id, is_ours=is_ours)


def drafts(machine: Machine) -> list[Draft]:
    """An item for each link whose list of this machine's agents is missing or outdated."""
    if not (machine.agents.has_descriptions or any(grants.LIST in link.gives for link in machine.links)):
        return []
    owed = []
    for link in machine.links.standing():
        sent, described = get(machine.store, link, is_ours=True), _described(machine, link)
        agents = None
        if grants.LIST in link.gives:
            agents = _sessions(machine, link) if machine.is_tunnel else _agents(machine, sent)
        are_names_due = agents is not None and (sent is None or agent_lists.is_outdated(sent.agents, agents))
        # Sent again before it leaves the other box, which is all that a run with no disk has.
        has_texts = any(each.text for each in described.values())
        is_fading = bool(has_texts and sent and sent.at + limits.HOLD // 2 < machine.clock())
        if are_names_due or is_fading or described != (sent.described if sent else {}):
            body = agent_lists.to_json(agents or {}) | agent_lists.descriptions_to_json(described)
            owed.append(Draft(AGENT_LIST, link.party(), link=link.id, body=body))
    return owed


def _described(machine: Machine, link: Link) -> Descriptions:
    found: Descriptions = {}
    if grants.MAIL in link.gives and link.machine != ASSISTANT:
        for name, description in machine.agents.described.items():
            size = len(to_json(agent_lists.descriptions_to_json(found | {name: description})))
            if machine.users.get(name) == link.own_user and size <= _DESCRIPTIONS_BYTES:
                found[name] = description
    return found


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
