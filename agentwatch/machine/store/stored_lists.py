"""Agent lists in the store: for each link, the newest that came over it and the last that went."""

from typing import NamedTuple

from agentwatch.machine.store.database import Store
from agentwatch.wire import agent_lists
from agentwatch.wire.agent_lists import AgentList, Descriptions
from agentwatch.wire.encoding import to_json
from agentwatch.wire.fields import Fields


class SharedList(NamedTuple):
    agents: AgentList
    at: int
    described: Descriptions


def put(store: Store, link: str, shared: SharedList, *, is_ours: bool) -> None:
    body = to_json(agent_lists.to_json(shared.agents) | agent_lists.descriptions_to_json(shared.described))
    store.insert("rosters", "REPLACE", link=link, is_ours=is_ours, at=shared.at, body=body)


def get(store: Store, link: str, *, is_ours: bool) -> SharedList | None:
    rows = store.rows("SELECT body, at FROM rosters WHERE link = ? AND is_ours = ?", link, is_ours)
    if not rows:
        return None
    body = Fields.parse(rows[0]["body"])
    return SharedList(agent_lists.from_json(body), rows[0]["at"], agent_lists.descriptions_in(body))


def drop(store: Store, link: str, *, is_ours: bool) -> None:
    store.change("DELETE FROM rosters WHERE link = ? AND is_ours = ?", link, is_ours)
