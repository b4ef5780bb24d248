"""When to ring: pure functions of one agent's state and the time.

A stored time that lies further ahead than any rule or another host's clock could have put it means that the clock
went back. It is disregarded, so that it blocks nothing.
"""

from typing import Final, Literal, NamedTuple

from agentwatch import limits
from agentwatch.limits import Quotas
from agentwatch.times import DAY, HOUR, rfc3339
from agentwatch.wire.http.exchange import Wake

# A doorbell's state: what its last try came to.
State = Literal["ready", "failing", "limited", "paused", "off"]

READY: Final = "ready"
FAILING: Final = "failing"
LIMITED: Final = "limited"  # The platform said "later".
PAUSED: Final = "paused"  # The routine's owner paused it. Nobody tells us when that ends, so tries go on, slowly.
OFF: Final = "off"  # The receiver said "never again".

NO_DOORBELL = Wake("none", "the agent has no doorbell and sees the mail when it next looks")
QUIET = Wake("none", "the mail is quiet: the agent sees it when it next looks")
LISTENING = Wake("listening", "the agent is waiting for mail")


class Bell(NamedTuple):
    fresh_at: int | None = None  # When the first unread mail that has not rung may ring.
    rung_unread: bool = False  # Some mail has rung and is still unread.
    rings: tuple[int, ...] = ()  # The good rings of at least the last day, oldest first.
    reminders: int = 0  # How many of the latest of them brought no new mail.
    state: str = READY
    answer: str = ""  # The last try, in words.
    retry_at: int | None = None
    remind_from: int = 0  # No reminder comes before this, so that mail which was made unread never rings at once.


def may_ring_at(arrived_at: int, listening: bool) -> int:
    return arrived_at + limits.RING_HOLD if listening else arrived_at


def may_ring_again_at(made_unread_at: int) -> int:
    return made_unread_at + limits.RING_REMINDERS[0]


def next_ring(bell: Bell, quotas: Quotas, now: int) -> int | None:
    """The time of the next ring, which is `now` if one is due, or None if none is needed."""
    rings = [at for at in bell.rings if at <= now + limits.CLOCK_SKEW]
    last = rings[-1] if rings else 0
    wanted = []
    if bell.fresh_at is not None:
        fresh_at = bell.fresh_at if bell.fresh_at <= now + limits.RING_HOLD + limits.CLOCK_SKEW else now
        wanted.append(max(fresh_at, last + limits.RING_MERGE) if bell.rung_unread else fresh_at)
    if bell.rung_unread:
        remind_from = bell.remind_from if bell.remind_from <= may_ring_again_at(now) + limits.CLOCK_SKEW else now
        pause = limits.RING_REMINDERS[min(bell.reminders, len(limits.RING_REMINDERS) - 1)]
        wanted.append(max(last + pause, remind_from))
    if bell.state == OFF or not wanted:
        return None

    earliest = [now, min(wanted)]
    if bell.retry_at is not None and bell.retry_at <= now + limits.RING_RETRY_AFTER:
        earliest.append(bell.retry_at)
    for budget, period in ((quotas.rings_per_hour, HOUR), (quotas.rings_per_day, DAY)):
        if len(rings) >= budget:
            earliest.append(rings[-budget] + period)
    return max(earliest)


def retry_delay(state: str, failures: int, retry_after: int | None) -> int:
    """How long to wait after the given number of failures in a row."""
    doubled = limits.RING_RETRY_LAST if state == PAUSED else limits.RING_RETRY_FIRST << min(failures - 1, 16)
    return max(min(doubled, limits.RING_RETRY_LAST), min(retry_after or 0, limits.RING_RETRY_AFTER))


def forecast(bell: Bell, quotas: Quotas, now: int, *, rung: bool = False) -> Wake:
    """What to tell the sender of an unread mail, which may have `rung` already."""
    due = next_ring(bell, quotas, now)
    if due is None:
        return Wake("declined", f"the doorbell is off: {bell.answer}")
    next_try = f"{bell.answer}; the next try is at {rfc3339(due)}"
    if bell.state in (FAILING, PAUSED):
        return Wake("failing" if bell.state == FAILING else "declined", next_try)
    if rung:
        return Wake("ringing", "the doorbell rang")
    if bell.state == LIMITED and due > now:
        return Wake("delayed", next_try)
    if due > now:
        return Wake("delayed", f"the doorbell rings at {rfc3339(due)}")
    return Wake("ringing", "the doorbell rings now")
