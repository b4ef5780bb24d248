"""The claims and the open questions of other machines' agents, in the store."""

from typing import NamedTuple

from agentwatch.machine.store.database import Store
from agentwatch.wire.names import Address


class Watch(NamedTuple):
    project: str
    task: str
    address: Address
    is_claim: bool
    comments: int  # How many the agent has been told of.
    called_at: int


def put(store: Store, watch: Watch) -> None:
    """Store the watch, unless it is known."""
    store.insert("watches", "IGNORE", **watch._asdict() | {"address": str(watch.address)})


def on(store: Store, project: str) -> list[Watch]:
    rows = store.rows(f"SELECT {', '.join(Watch._fields)} FROM watches WHERE project = ?", project)
    return [Watch(project, task, Address.of(address), *rest) for _, task, address, *rest in rows]


def note_call(store: Store, address: Address, now: int) -> None:
    store.change("UPDATE watches SET called_at = ? WHERE address = ?", now, str(address))


def note_told(store: Store, watch: Watch, comments: int) -> None:
    key = (watch.project, watch.task, str(watch.address))
    store.change("UPDATE watches SET comments = ? WHERE project = ? AND task = ? AND address = ?", comments, *key)


def drop(store: Store, project: str, task: str, address: Address) -> None:
    store.change("DELETE FROM watches WHERE project = ? AND task = ? AND address = ?", project, task, str(address))
