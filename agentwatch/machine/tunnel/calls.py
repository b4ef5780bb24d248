"""Calls and results in the store. Any command's exchange puts them here, and only a gateway acts on a call."""

from typing import NamedTuple

from agentwatch import limits
from agentwatch.machine.machine import Machine
from agentwatch.machine.store.database import Store
from agentwatch.times import DAY
from agentwatch.wire.gateway.calls import Call, deadline_of
from agentwatch.wire.ids import ID
from agentwatch.wire.items import Item, parse

# A call's states
WAITING = "waiting"
STARTED = "started"
DONE = "done"


class Received(NamedTuple):
    item: Item
    deadline: int
    state: str


def keep(machine: Machine, item: Item, latest: int) -> None:
    """A store that reads its box from the start cannot know what its forerunner began, so that counts as started."""
    Call.of(item)
    deadline = deadline_of(item, latest)
    if machine.is_tunnel and not _is_long_past(deadline, machine.clock()):
        state = WAITING if machine.is_caught_up else STARTED
        machine.store.change(
            "INSERT OR IGNORE INTO calls VALUES (?, ?, ?, ?)", item.route.id, deadline, state, item.signed
        )


def keep_result(machine: Machine, item: Item, *, is_ours: bool) -> None:
    call, now = item.body.text("call", ID), machine.clock()
    if is_ours:
        machine.store.change("UPDATE calls SET state = ?, signed = NULL WHERE id = ?", DONE, call)
    elif not _is_long_past(item.sent_at, now):
        machine.store.change("INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?)", call, item.route.link, now, item.text)


def unanswered(store: Store, now: int) -> list[Received]:
    rows = store.rows("SELECT signed, deadline, state FROM calls WHERE state != ? ORDER BY rowid", DONE)
    return [Received(parse(signed), at, state) for signed, at, state in rows if not _is_long_past(at, now)]


def start(store: Store, id: str) -> bool:
    """Return whether this was the first to do so."""
    return store.change("UPDATE calls SET state = ? WHERE id = ? AND state = ?", STARTED, id, WAITING) > 0


def result(store: Store, call: str, link: str) -> str | None:
    """Only the machine that was called can give it."""
    text: str | None = store.value("SELECT text FROM results WHERE call = ? AND link = ?", call, link)
    return text


def forget_old(store: Store, now: int) -> None:
    store.change("DELETE FROM calls WHERE deadline < ?", now - DAY)
    store.change("DELETE FROM results WHERE at < ?", now - 2 * limits.CLOCK_SKEW)


def _is_long_past(moment: int, now: int) -> bool:
    """Nobody waits for an answer any more."""
    return moment + limits.CLOCK_SKEW < now
