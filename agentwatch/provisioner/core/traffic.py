"""How much mail came, and how many rings went, hour by hour."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select

from agentwatch.provisioner.storage.by_sets import Rows
from agentwatch.provisioner.storage.rows import TrafficRow
from agentwatch.provisioner.storage.tables import rings, traffic
from agentwatch.times import DAY, HOUR

_HOURS = Rows(traffic, TrafficRow, changing=["mails"])


class Hour(NamedTuple):
    start: int
    mails: int
    rings: int
    failed_rings: int

    @property
    def tries(self) -> int:
        return self.rings + self.failed_rings


def load(db: Connection, machines: Iterable[str], now: int) -> None:
    _HOURS.load(db, ((machine, now - now % HOUR) for machine in machines))


def count_mail(db: Connection, recipients: Mapping[str, int], now: int) -> None:
    """`recipients` has the number of mails for each machine."""
    hour = now - now % HOUR
    for machine, mails in recipients.items():
        before = _HOURS.first(db, machine, hour)
        _HOURS.put(db, TrafficRow(machine, hour, mails + (before.mails if before else 0)))


def last_day(db: Connection, now: int, machine: str | None = None) -> list[Hour]:
    """The traffic in each of the last 24 hours, ending with the present one."""
    first = now - now % HOUR - 23 * HOUR
    whose = {"machine": machine} if machine else {}
    mail = select(traffic.c.hour, func.sum(traffic.c.mails)).select_from(traffic).filter_by(**whose)
    mails = {hour: int(count) for hour, count in db.execute(mail.group_by(traffic.c.hour))}
    hour_of_ring = (rings.c.at - rings.c.at % HOUR).label("start")
    ring = select(hour_of_ring, rings.c.ok, func.count()).select_from(rings).filter_by(is_test=False, **whose)
    ring = ring.where(rings.c.at >= first).group_by("start", rings.c.ok)
    tries = Counter({(hour, ok): count for hour, ok, count in db.execute(ring)})
    return [Hour(at, mails.get(at, 0), tries[at, True], tries[at, False]) for at in range(first, first + DAY, HOUR)]


def sweep(db: Connection, now: int) -> None:
    db.execute(delete(traffic).where(traffic.c.hour < now - DAY))
