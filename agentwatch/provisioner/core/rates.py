"""How much of a quota a key has used in the present period."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, delete

from agentwatch import limits
from agentwatch.provisioner.storage.by_sets import Rows
from agentwatch.provisioner.storage.rows import RateRow
from agentwatch.provisioner.storage.tables import rates
from agentwatch.times import HOUR
from agentwatch.wire.reasons import Reason

_LONGEST_PERIOD = HOUR

_RATES = Rows(rates, RateRow, changing=["since", "used"])


class Rate(NamedTuple):
    quota: str
    limit: int
    period: int


def load(db: Connection, keys: Iterable[str], quota: str) -> None:
    _RATES.load(db, ((key, quota) for key in keys))


def lack(db: Connection, key: str, rate: Rate, now: int) -> Reason | None:
    """The reason why the key can spend nothing more in this period, or None."""
    use = _use(db, key, rate, now)
    return Reason(rate.quota, rate.limit, until=use.since + rate.period) if use.used >= rate.limit else None


def spend(db: Connection, key: str, rate: Rate, now: int) -> None:
    use = _use(db, key, rate, now)
    _RATES.put(db, RateRow(key, rate.quota, use.since, use.used + 1))


def sweep(db: Connection, now: int) -> None:
    db.execute(delete(rates).where(rates.c.since <= now - _LONGEST_PERIOD))


def _use(db: Connection, key: str, rate: Rate, now: int) -> RateRow:
    found = _RATES.first(db, key, rate.quota)
    # Another host's clock may be a little ahead. A period that begins later than that blocks nothing.
    if found and found.since - limits.CLOCK_SKEW <= now < found.since + rate.period:
        return found
    return RateRow(key, rate.quota, now, 0)
