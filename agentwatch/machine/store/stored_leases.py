"""The leases that this machine has asked for. Any of its shells may finish a job that another took."""

import secrets
from typing import NamedTuple

from agentwatch import limits
from agentwatch.machine.store.database import Store
from agentwatch.wire.ids import complete, id_of


class Lease(NamedTuple):
    id: str
    channel: str
    job: str
    agent: str  # The one that the job is filed for, and that signs its result.
    pair: str | None


def to_ask_with(store: Store, channel: str, now: int) -> str:
    """A lease id that has no job yet. One whose answer was lost is used again, and so gets the same job."""
    id: str | None = store.value("SELECT id FROM leases WHERE job IS NULL AND channel = ?", channel)
    if id is None:
        store.insert("leases", id=(id := id_of(secrets.token_bytes(32))), channel=channel, at=now)
    return id


def put(store: Store, lease: Lease, now: int) -> None:
    """It replaces any earlier lease of that job."""
    store.insert("leases", "REPLACE", at=now, **lease._asdict())
    store.change("DELETE FROM leases WHERE at < ?", now - limits.LONG_HOLD)


def drop(store: Store, id: str) -> None:
    store.change("DELETE FROM leases WHERE id = ?", id)


def of_job(store: Store, prefix: str) -> Lease | None:
    rows = store.rows(f"SELECT {', '.join(Lease._fields)} FROM leases WHERE job BETWEEN ?1 AND ?1 || '~'", prefix)
    found = {lease.job: lease for lease in (Lease(*row) for row in rows)}
    return found.get(complete(prefix, found) or "")
