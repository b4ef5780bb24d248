"""Records what happens to each mail, job and post, from their routes alone. `admin/traces.py` reads it.

A trace starts when the provisioner judges a post. Later events go only into one that has started, and expire with it.
"""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, select, update

from agentwatch import limits
from agentwatch.provisioner.storage.by_sets import Lookup, NewRows
from agentwatch.provisioner.storage.prepared import matching
from agentwatch.provisioner.storage.rows import TraceEvent
from agentwatch.provisioner.storage.tables import trace_events
from agentwatch.wire.names import Address
from agentwatch.wire.routes import Route

_SWEEP_ROWS = 5000  # Keeps the sweep from holding up the writer.


class _Event(NamedTuple):
    id: str
    at: int
    event: TraceEvent
    detail: str
    keep_until: int
    kind: str | None = None
    sender: str | None = None
    recipient: str | None = None
    repeats: int = 0


class _Start(NamedTuple):
    keep_until: int
    sender: str
    recipient: str


_column = trace_events.c
_EVENTS = NewRows(trace_events, _Event._fields)
_STARTS = Lookup(
    select(*(_column[name] for name in _Start._fields)).where(
        matching(trace_events, "id"), _column.sender.is_not(None)
    ),
    _Start,
    "id",
    kept_up_with=trace_events,
)
_IS_NAMED = _column.id.in_(bindparam("ids", expanding=True))
_REPEAT = (
    update(trace_events)
    .where(_IS_NAMED, _column.event == bindparam("what"), _column.detail == bindparam("words"))
    .values(repeats=_column.repeats + 1, repeated_at=bindparam("now"))
    .returning(_column.id)
)


def start(db: Connection, route: Route, event: TraceEvent, detail: str, now: int) -> None:
    kind = "result" if route.work.is_result else "question" if route.context.is_question else route.type
    keep_until = now + limits.TRACE_LIFE
    _EVENTS.add(db, _Event(route.id, now, event, detail, keep_until, kind, str(route.sender), str(route.recipient)))
    _STARTS.forget(db, route.id)


def load(db: Connection, ids: Iterable[str]) -> None:
    _STARTS.load(db, zip(ids))


def add(db: Connection, ids: Collection[str], event: TraceEvent, detail: str, now: int) -> None:
    _add(db, ids, event, detail, now, lambda start: True)


def add_receipt(db: Connection, receipt: Route, event: TraceEvent, now: int) -> None:
    """Add to the traces of mail that went from the receipt's recipient to its sender. It may name any id."""

    def is_between_them(start: _Start) -> bool:
        ends = Address.of(start.sender).machine, Address.of(start.recipient).machine
        return ends == (receipt.recipient.machine, receipt.sender.machine)

    _add(db, receipt.ids, event, f"says {receipt.sender.machine}", now, is_between_them)


def repeat(db: Connection, ids: Collection[str], event: TraceEvent, detail: str, now: int) -> set[str]:
    """Count the event in each trace that has it, so that retries add no rows. Return the ids of those that lack it."""
    values = {"ids": list(ids), "what": event, "words": detail, "now": now}
    return set(ids).difference(db.scalars(_REPEAT, values) if ids else ())


def sweep(db: Connection, now: int) -> bool:
    """Delete some expired events. Return whether more may be left."""
    expired = select(_column.seq).where(_column.keep_until <= now).limit(_SWEEP_ROWS)
    return db.execute(delete(trace_events).where(_column.seq.in_(expired))).rowcount == _SWEEP_ROWS


def _add(
    db: Connection, ids: Collection[str], event: TraceEvent, detail: str, now: int, counts: Callable[[_Start], bool]
) -> None:
    load(db, ids)
    for id in dict.fromkeys(ids):
        if ends := [start.keep_until for start in _STARTS.rows(db, id) if counts(start)]:
            _EVENTS.add(db, _Event(id, now, event, detail, max(ends)))
