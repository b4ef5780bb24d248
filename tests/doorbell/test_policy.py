import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentwatch.doorbell.policy import (
    FAILING,
    LIMITED,
    OFF,
    PAUSED,
    Bell,
    forecast,
    may_ring_again_at,
    may_ring_at,
    next_ring,
    retry_delay,
)
from agentwatch.limits import Quotas
from agentwatch.times import DAY, HOUR, MINUTE, SECOND

NOW = 1000 * DAY
JUST_RANG = (NOW - 10 * SECOND,)
HOURS_BUDGET = tuple(NOW - 40 * MINUTE + n for n in range(30))
DAYS_BUDGET = tuple(NOW - 20 * HOUR + n for n in range(200))


@pytest.mark.parametrize(
    ("bell", "delay"),
    [
        pytest.param(Bell(rings=JUST_RANG), None, id="nothing unread"),
        pytest.param(Bell(NOW), 0, id="first mail"),
        pytest.param(Bell(NOW, True, JUST_RANG), 50 * SECOND, id="later mail joins one ring"),
        pytest.param(Bell(NOW, False, JUST_RANG), 0, id="new mail after a read"),
        pytest.param(Bell(may_ring_at(NOW, listening=True)), MINUTE, id="a wait holds the ring"),
        pytest.param(Bell(None, True, (NOW,)), 15 * MINUTE, id="first reminder"),
        pytest.param(Bell(None, True, (NOW,), reminders=1), HOUR, id="second reminder"),
        pytest.param(Bell(None, True, (NOW,), reminders=2), DAY, id="third reminder"),
        pytest.param(Bell(None, True, (NOW,), reminders=6), DAY, id="then daily"),
        pytest.param(Bell(None, True, remind_from=may_ring_again_at(NOW)), 15 * MINUTE, id="made unread"),
        pytest.param(Bell(NOW, True, remind_from=may_ring_again_at(NOW)), 0, id="that holds up no new mail"),
        pytest.param(Bell(None, True, remind_from=NOW + 9 * DAY), 0, id="made unread before the clock went back"),
        pytest.param(
            Bell(NOW, state=FAILING, retry_at=NOW + 8 * SECOND), 8 * SECOND, id="new mail waits for the retry"
        ),
        pytest.param(Bell(state=FAILING, retry_at=NOW), None, id="no retry once it is read"),
        pytest.param(Bell(NOW, rings=HOURS_BUDGET[1:]), 0, id="inside the budget"),
        pytest.param(Bell(NOW, rings=HOURS_BUDGET), 20 * MINUTE, id="the hour's budget"),
        pytest.param(Bell(NOW, rings=DAYS_BUDGET), 4 * HOUR, id="the day's budget"),
        pytest.param(Bell(NOW, state=OFF), None, id="turned off"),
        pytest.param(Bell(NOW, True, (NOW + SECOND,)), 61 * SECOND, id="a host whose clock is ahead rang"),
        pytest.param(Bell(NOW + 61 * SECOND), 61 * SECOND, id="a host whose clock is ahead held the ring"),
        pytest.param(Bell(NOW + 9 * DAY, True, (NOW + 9 * DAY,), retry_at=NOW + 9 * DAY), 0, id="the clock went back"),
    ],
)
def test_when_to_ring(bell, delay):
    assert next_ring(bell, Quotas(), NOW) == (None if delay is None else NOW + delay)


@given(st.lists(st.integers(0, 5 * MINUTE), min_size=1, max_size=60), st.integers(1, 5), st.integers(5, 20))
def test_the_budget_holds_and_drops_no_ring(gaps, hourly, daily):
    quotas, now, rings = Quotas(rings_per_hour=hourly, rings_per_day=daily), NOW, ()
    for gap in gaps:
        now += gap
        due = next_ring(Bell(now, rings=rings), quotas, now)
        assert now <= due <= now + DAY
        now, rings = due, (*rings, due)
        assert sum(at > now - HOUR for at in rings) <= hourly
        assert sum(at > now - DAY for at in rings) <= daily


def test_the_retry_delay_doubles_up_to_900_seconds_and_honours_retry_after():
    assert [retry_delay(FAILING, n, None) // SECOND for n in (1, 2, 3, 9, 10, 10_000)] == [2, 4, 8, 512, 900, 900]
    assert [retry_delay(FAILING, 1, after) for after in (-5, HOUR, 400 * DAY)] == [2 * SECOND, HOUR, DAY]
    assert retry_delay(PAUSED, 1, None) == 900 * SECOND


@pytest.mark.parametrize(
    ("bell", "state"),
    [
        (Bell(NOW), "ringing"),
        (Bell(NOW, True, JUST_RANG), "delayed"),
        (Bell(NOW, state=FAILING, retry_at=NOW + SECOND), "failing"),
        (Bell(NOW, state=OFF), "declined"),
        (Bell(NOW, state=PAUSED, retry_at=NOW + SECOND), "declined"),
        (Bell(NOW, state=LIMITED, retry_at=NOW + SECOND), "delayed"),
        (Bell(NOW, state=LIMITED, retry_at=NOW - HOUR), "ringing"),
    ],
)
def test_what_the_sender_is_told(bell, state):
    assert forecast(bell, Quotas(), NOW).state == state
