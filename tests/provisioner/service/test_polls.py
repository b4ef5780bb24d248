import asyncio

from agentwatch.provisioner.service import polls
from agentwatch.wire.http.listening import Listener


def test_a_poll_waits_for_its_turn_only_in_a_crowd_and_only_until_it_has_news(monkeypatch):
    async def waits(others, *, has_news=False):
        parked = polls.Polls()
        with parked.parked(*map(str, range(others))), parked.parked("own") as poll:
            turn = asyncio.create_task(parked.take_turn(poll))
            await asyncio.sleep(0)
            parked.wake(["own"] if has_news else [])
            await asyncio.sleep(0)
            assert poll.has_grown == has_news
            return not turn.done()

    monkeypatch.setattr(polls, "_TURN_SECONDS", 10**9)
    cases = waits(10), waits(1000), waits(1000, has_news=True)
    assert list(map(asyncio.run, cases)) == [False, True, False]


def test_polls_that_have_run_out_hear_no_mail_and_do_not_pile_up(provisioner, alpha, beta):
    with beta.opened() as machine:
        cursor = machine.cursor
    assert [beta.client().wait(cursor, Listener("manager"), 5) for _ in range(3)] == [False] * 3
    assert provisioner.query("SELECT count(*) FROM listeners") == [(1,)]
    assert alpha.json("mail", "send", "beta/manager", "--text", "hi")["wake"]["state"] == "none"
