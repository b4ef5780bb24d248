"""What the operator hears of queues and topics: concerns, alerts and metrics."""

import shlex

import pytest

from agentwatch import limits
from agentwatch.times import HOUR, MINUTE
from tests.support.browser import web_client
from tests.support.servers import Answer, Receiver
from tests.support.shell import PATIENCE, until

QUEUE = "crew/build"


@pytest.fixture(autouse=True)
def queue(crew, alpha):
    alpha.ok("queue", "create", QUEUE)


def concerns(provisioner):
    return provisioner.json("status")["concerns"]


def untaken(provisioner):
    return [concern["text"] for concern in concerns(provisioner) if concern["kind"] == "untaken_jobs"]


def take(worker, *flags):
    return worker.json("job", "take", QUEUE, *flags)["job"]["id"]


def test_jobs_with_no_taker_alert_until_one_comes(crew, alpha, provisioner):
    provisioner.advance(HOUR)
    assert concerns(provisioner) == []
    alpha.send(QUEUE), alpha.send(QUEUE)
    provisioner.advance(limits.UNTAKEN - MINUTE)
    assert concerns(provisioner) == []
    provisioner.advance(MINUTE)
    with Receiver() as receiver:
        provisioner.ok("alert", "set", "--url", receiver.url)
        (concern,) = receiver.ring(1).json["concerns"]
        assert (concern["kind"], concern["machine"], concern["team"]) == ("untaken_jobs", None, "crew")
        assert f"{QUEUE} has 2 waiting jobs, and has had no worker for 15 minutes" in concern["text"]
        until(lambda: provisioner.query("SELECT told FROM alert_hooks")[0][0])

        step = shlex.split(concern["text"].rpartition(": agentwatch ")[2].replace("COMMAND", "/bin/cat"))
        crew.vm().ok(*step[:3], "--idle", 0, *step[3:])
        provisioner.advance(limits.ALERT_CHECK)
        assert receiver.ring(2).json["concerns"] == []


@pytest.mark.parametrize("end", ["done", "fail", "release", "runs out"])
def test_a_lease_is_a_taker_to_its_end(crew, alpha, provisioner, end):
    alpha.send(QUEUE), alpha.send(QUEUE)
    job = take(worker := crew.vm(), "--lease", "1h")
    provisioner.advance(HOUR - MINUTE)
    assert untaken(provisioner) == []
    provisioner.advance(MINUTE) if end == "runs out" else worker.ok("job", end, job, *["--text=x"] * (end == "fail"))
    until(lambda: not provisioner.query("SELECT 1 FROM jobs WHERE state = 'taken'"))
    provisioner.advance(limits.UNTAKEN - MINUTE)
    assert untaken(provisioner) == []
    provisioner.advance(MINUTE)
    assert len(untaken(provisioner)) == 1


def test_an_open_poll_is_a_taker_and_a_suspended_tokens_job_needs_none(crew, alpha, provisioner, monkeypatch):
    monkeypatch.setattr(limits, "UNTAKEN", 0)
    crew.member().send(QUEUE)
    assert len(untaken(provisioner)) == 1
    suspend = ("team", "suspend", "crew", "--token", crew.shared.id)
    provisioner.ok(*suspend)
    assert untaken(provisioner) == []

    alpha.start("job", "take", QUEUE, "--timeout", str(PATIENCE))
    until(lambda: provisioner.query("SELECT 1 FROM listeners WHERE machine = 'crew'"))
    with provisioner.down():  # So the poll stays on record, and takes nothing.
        provisioner.ok(*suspend, "--undo")
        assert untaken(provisioner) == []
        provisioner.advance(limits.LONG_POLL)
        assert len(untaken(provisioner)) == 1


@pytest.mark.parametrize(
    ("status", "budget", "step"),
    [(200, 30, "Check that its doorbell's rings start"), (200, 1, "--rings-per-hour N"), (500, 30, "Mend its")],
)
def test_the_next_step_follows_from_the_doorbell(alpha, provisioner, status, budget, step):
    with Receiver() as receiver:
        receiver.answer = lambda request: Answer(status)
        provisioner.ok("doorbell", "set", QUEUE, "--url", receiver.url, "--rings-per-hour", budget)
        alpha.send(QUEUE)
        until(lambda: provisioner.query("SELECT 1 FROM rings"))
        provisioner.advance(limits.UNTAKEN)
        assert step in untaken(provisioner)[0]


def test_a_full_box_names_the_team_and_the_token(crew, provisioner):
    def full():
        return [each for each in concerns(provisioner) if each["text"].startswith("The box of the team crew")]

    for token in (crew.shared, crew.token()):
        for _ in range(2):  # Two machines, so that their own boxes stay empty enough.
            crew.member(token).ok("job", "add", QUEUE, "--each", "-", "--batch", "b", stdin=b"a\nb\nc\nd\ne")
    assert full() == []
    provisioner.ok("limits", "box_entries=22")
    assert full() == concerns(provisioner)
    assert [(each["kind"], each["machine"], each["team"]) for each in full()] == [("full_box", None, "crew")] * 3
    assert sum(f"the token {crew.shared.id}" in each["text"] for each in full()) == 1
    provisioner.ok("limits", "box_entries=100")
    assert full() == []


def test_the_list_of_teams_and_the_metrics_count_jobs_and_followers(crew, alpha, provisioner):
    alpha.ok("queue", "create", QUEUE, "--attempts", 1)
    alpha.ok("queue", "create", "crew/empty")
    alpha.ok("topic", "create", "crew/news")
    (worker := crew.member()).ok("topic", "follow", "crew/news")
    for _ in range(6):
        alpha.send(QUEUE)
    worker.ok("job", "fail", take(worker), "--text", "no")
    take(worker), take(worker)
    provisioner.advance(10 * MINUTE)
    listed = provisioner.ok("team", "list")
    assert "queue crew/build · 3 waiting, the oldest for 10 minutes · 2 taken · 1 failed" in listed
    assert "topic crew/news · 1 follower" in listed
    headers = {"authorization": f"Bearer {provisioner.json('metrics-token')['token']}"}
    lines = web_client(provisioner.url).get("/metrics", headers=headers).text.splitlines()
    series = {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}
    states = ("waiting", "taken", "failed")
    assert [series[f'agentwatch_queue_jobs{{queue="build",state="{s}",team="crew"}}'] for s in states] == [3, 2, 1]
    assert 600 <= series['agentwatch_queue_oldest_waiting_seconds{queue="build",team="crew"}'] < 600 + PATIENCE
    assert series['agentwatch_queue_oldest_waiting_seconds{queue="empty",team="crew"}'] == 0
    assert series['agentwatch_topic_followers{team="crew",topic="news"}'] == 1
    assert any('route="/v1/lease"' in name for name in series)
