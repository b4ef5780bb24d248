"""What a machine tells a linked one of its agents: their names if it grants that, and their own descriptions."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from agentwatch import limits
from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import Fields
from agentwatch.wire.names import AGENT

AgentList = dict[str, int]  # When a command last ran as each agent, to the minute.
ABOUT = re.compile(rf"[^\x00-\x1f\x7f\ud800-\udfff]{{0,{limits.DESCRIPTION_CHARS}}}")


class Description(NamedTuple):
    """One line in which an agent says what it is doing."""

    text: str  # Empty once it is cleared.
    at: int


Descriptions = dict[str, Description]  # By agent.


def newest(last_active: Mapping[str, int | None]) -> AgentList:
    active = {name: at for name, at in last_active.items() if at is not None}
    return {name: active[name] for name in sorted(active, key=lambda name: (-active[name], name))[: limits.LISTED]}


def is_outdated(sent: AgentList, now: AgentList) -> bool:
    return sent.keys() != now.keys() or any(now[name] - at > limits.LIST_STALE for name, at in sent.items())


def to_json(agents: AgentList) -> Json:
    return {"agents": [{"name": name, "last_active": at} for name, at in agents.items()]}


def from_json(fields: Fields) -> AgentList:
    return {f.text("name", AGENT): f.number("last_active") for f in fields.children("agents", limits.LISTED)}


def descriptions_to_json(described: Descriptions) -> Json:
    rows = [{"name": name, "about": each.text, "at": each.at} for name, each in described.items()]
    return {"described": rows} if rows else {}


def descriptions_in(fields: Fields) -> Descriptions:
    rows = fields.children("described", limits.AGENTS)
    return {each.text("name", AGENT): Description(each.text("about", ABOUT), each.number("at")) for each in rows}
