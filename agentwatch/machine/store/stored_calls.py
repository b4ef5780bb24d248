"""The calls that a tunnel machine has received, and the results of the calls that this machine made."""

from typing import Literal, NamedTuple

from agentwatch.machine.store.database import Store
from agentwatch.wire.items import Item, parse

CallState = Literal["waiting", "started", "done"]


class ReceivedCall(NamedTuple):
    item: Item
    deadline: int
    state: CallState


def add(store: Store, item: Item, deadline: int, state: CallState) -> None:
    store.insert("calls", "IGNORE", id=item.route.id, deadline=deadline, state=state, signed=item.signed)


def unanswered(store: Store, deadline_from: int) -> list[ReceivedCall]:
    rows = store.rows("SELECT signed, deadline, state FROM calls WHERE state != 'done' ORDER BY rowid")
    return [ReceivedCall(parse(signed), at, state) for signed, at, state in rows if at >= deadline_from]


def start(store: Store, id: str) -> bool:
    """Mark the call as started. Return False if it was started before."""
    return store.change("UPDATE calls SET state = 'started' WHERE id = ? AND state = 'waiting'", id) > 0


def finish(store: Store, id: str) -> None:
    store.change("UPDATE calls SET state = 'done', signed = NULL WHERE id = ?", id)


def add_result(store: Store, call: str, link: str | None, text: str, now: int) -> None:
    store.insert("results", "IGNORE", call=call, link=link, at=now, text=text)


def result(store: Store, call: str, link: str) -> str | None:
    """The call's result. It must have come over that link, so that only the machine that was called can give it."""
    text: str | None = store.value("SELECT text FROM results WHERE call = ? AND link = ?", call, link)
    return text


def forget(store: Store, *, calls_before: int, results_before: int) -> None:
    store.change("DELETE FROM calls WHERE deadline < ?", calls_before)
    store.change("DELETE FROM results WHERE at < ?", results_before)
