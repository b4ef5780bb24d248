"""How much of a quota a key has used in the present period."""

from sqlalchemy import Connection, delete, insert, select

from agentwatch import limits
from agentwatch.provisioner.storage.tables import rates


class Rate:
    """For one transaction. What was spent is written by `close`."""

    def __init__(self, db: Connection, box: str, quota: str, limit: int, period: int, now: int) -> None:
        self._db, self._key, self._limit = db, {"box": box, "quota": quota}, limit
        found = db.execute(select(rates).filter_by(**self._key)).first()
        # Another host's clock may be a little ahead. A period that begins later than that blocks nothing.
        is_running = found is not None and found.since - limits.CLOCK_SKEW <= now < found.since + period
        self._since: int = found.since if found and is_running else now
        self._used: int = found.used if found and is_running else 0

    def spend(self) -> bool:
        if self._used >= self._limit:
            return False
        self._used += 1
        return True

    def close(self) -> None:
        self._db.execute(delete(rates).filter_by(**self._key))
        self._db.execute(insert(rates).values(since=self._since, used=self._used, **self._key))
