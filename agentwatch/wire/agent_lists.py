"""The list of its agents that a machine sends to one which cannot ask for it: a tunnel machine, or the assistant."""

from collections.abc import Mapping

from agentwatch import limits
from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import Fields
from agentwatch.wire.names import AGENT

AgentList = dict[str, int]  # When a command last ran as each agent, to the minute.


def newest(last_active: Mapping[str, int | None]) -> AgentList:
    active = {name: at for name, at in last_active.items() if at is not None}
    return {name: active[name] for name in sorted(active, key=lambda name: (-active[name], name))[: limits.LISTED]}


def is_outdated(sent: AgentList, now: AgentList) -> bool:
    return sent.keys() != now.keys() or any(now[name] - at > limits.LIST_STALE for name, at in sent.items())


def to_json(agents: AgentList) -> Json:
    return {"agents": [{"name": name, "last_active": at} for name, at in agents.items()]}


def from_json(fields: Fields) -> AgentList:
    return {f.text("name", AGENT): f.number("last_active") for f in fields.children("agents", limits.LISTED)}
