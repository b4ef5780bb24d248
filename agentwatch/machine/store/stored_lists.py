"""Agent lists in the store: for each link, the newest that came over it and the last that went."""

from typing import NamedTuple

from agentwatch.machine.store.database import Store
from agentwatch.wire import agent_lists
from agentwatch.wire.agent_lists import AgentList
from agentwatch.wire.encoding import to_json
from agentwatch.wire.fields import Fields


class SharedList(NamedTuple):
    agents: AgentList
    at: int


def put(store: Store, link: str, shared: SharedList, *, is_ours: bool) -> None:
    body = to_json(agent_lists.to_json(shared.agents))
    store.insert("rosters", "REPLACE", link=link, is_ours=is_ours, at=shared.at, body=body)


def get(store: Store, link: str, *, is_ours: bool) -> SharedList | None:
    rows = store.rows("SELECT body, at FROM rosters WHERE link = ? AND is_ours = ?", link, is_ours)
    return SharedList(agent_lists.from_json(Fields.parse(rows[0]["body"])), rows[0]["at"]) if rows else None


def drop(store: Store, link: str, *, is_ours: bool) -> None:
    store.change("DELETE FROM rosters WHERE link = ? AND is_ours = ?", link, is_ours)
