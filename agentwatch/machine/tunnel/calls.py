"""Receiving calls and results. Any command's exchange stores them, and only a gateway acts on a call."""

from agentwatch import limits
from agentwatch.machine.machine import Machine
from agentwatch.machine.store import stored_calls
from agentwatch.machine.store.database import Store
from agentwatch.machine.store.stored_calls import ReceivedCall
from agentwatch.times import DAY
from agentwatch.wire.gateway.calls import Call, deadline_of
from agentwatch.wire.ids import ID
from agentwatch.wire.items import Item


def keep(machine: Machine, item: Item, latest: int) -> None:
    """Store a call for the gateway. While the box is read again it counts as started: a lost store may have run it."""
    Call.of(item)
    deadline = deadline_of(item, latest)
    if machine.is_tunnel and not _is_long_past(deadline, machine.clock()):
        stored_calls.add(machine.store, item, deadline, "waiting" if machine.is_caught_up else "started")


def keep_result(machine: Machine, item: Item, *, is_ours: bool) -> None:
    call, now = item.body.text("call", ID), machine.clock()
    if is_ours:
        stored_calls.finish(machine.store, call)
    elif not _is_long_past(item.sent_at, now):
        stored_calls.add_result(machine.store, call, item.route.link, item.text, now)


def unanswered(store: Store, now: int) -> list[ReceivedCall]:
    return stored_calls.unanswered(store, deadline_from=now - limits.CLOCK_SKEW)


def forget_old(store: Store, now: int) -> None:
    stored_calls.forget(store, calls_before=now - DAY, results_before=now - 2 * limits.CLOCK_SKEW)


def _is_long_past(moment: int, now: int) -> bool:
    """Whether the moment is so far back that nobody waits for an answer any more."""
    return moment + limits.CLOCK_SKEW < now
