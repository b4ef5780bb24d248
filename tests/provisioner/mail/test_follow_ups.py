"""What rings, and what stays in the boxes, when time passes and nobody runs a command."""

import pytest

from agentwatch.times import DAY, HOUR, MINUTE
from tests.support.servers import Answer
from tests.support.shell import Shell, until


def test_a_question_whose_run_died_rings_twice_more_and_then_its_sender_does(
    provisioner, alpha, beta, doorbell, senders_doorbell
):
    question, plain = alpha.send("beta/manager", "Green?", "--expect-reply"), alpha.send("beta/manager", "FYI")
    provisioner.until_quiet()
    beta.get(question, plain)
    for pause in (15 * MINUTE, 45 * MINUTE):
        doorbell.requests.clear()
        provisioner.advance(pause - MINUTE)
        assert provisioner.rings_for("beta/manager") == []
        provisioner.advance(MINUTE)
        assert doorbell.ring(1).json["mail"] == [{"id": question, "from": "alpha/sol", "to": "beta/manager"}]
        until(lambda: provisioner.rings_for("beta/manager") == [])
        assert "question · read before · no answer yet\n| Green?\nreply: " in beta.ok("mail", "get", question)

    provisioner.advance(HOUR)
    assert senders_doorbell.ring(1).json["mail"] == [{"id": question, "from": "agentwatch", "to": "alpha/sol"}]
    (notice,) = Shell(alpha.home).json("mail", "get", question)["messages"]
    assert notice["kind"] == "notice"
    assert notice["reply_to"] == question
    assert "no answer has come" in notice["text"]
    assert provisioner.rings_for("alpha/sol") == []
    assert provisioner.query("SELECT * FROM follow_ups") == []
    assert len(doorbell.requests) == 1


def test_an_answer_ends_all_that_was_planned(provisioner, alpha, beta, doorbell):
    question = alpha.send("beta/manager", "Green?", "--expect-reply")
    provisioner.until_quiet()
    beta.get(question)
    doorbell.answer = lambda request: Answer(500)
    provisioner.advance(15 * MINUTE)
    until(lambda: provisioner.rings_for("beta/manager") == [question])
    beta.ok("mail", "reply", question, "--text", "Yes.")
    assert provisioner.rings_for("beta/manager") == []
    assert provisioner.query("SELECT * FROM follow_ups") == []


@pytest.mark.parametrize(
    ("fate", "words", "state"),
    [
        ("expires", "expired: no receipt came", "expired"),
        ("is refused by its recipient", "no longer stands", "refused"),
        ("is bounced", "the operator revoked beta", "refused"),
        ("is never read", "has not been read", "delivered"),
    ],
)
def test_a_frozen_sender_with_no_disk_is_rung_when_its_mail(
    provisioner, alpha, beta, senders_doorbell, diskless, fate, words, state
):
    run = diskless(alpha)
    if fate == "is refused by its recipient":
        with provisioner.down():
            beta.ok("link", "remove", "alpha")
    id = run(AGENTWATCH_AGENT="sol").json("mail", "send", "beta/manager", "--text", "Green?", "--expect-reply")["id"]
    if fate == "is bounced":
        provisioner.ok("revoke", "beta")
    elif fate != "expires":
        beta.inbox()
    if state != "refused":
        provisioner.advance(7 * DAY + HOUR)
    assert senders_doorbell.ring(1).json["ids"] == [id]

    provisioner.advance(6 * DAY)
    provisioner.restart()  # It sweeps as it starts.
    assert words in run().ok("mail", "get", id)
    assert provisioner.rings_for("alpha/sol") == []
    later = run(AGENTWATCH_AGENT="sol")
    assert later.json("mail", "inbox")["messages"] == []
    assert [(mail["text"], mail["state"]) for mail in later.json("mail", "get", id)["messages"]] == [("Green?", state)]


def test_receipts_wait_for_a_frozen_sender_and_no_longer_than_it_takes(provisioner, alpha, beta):
    def items_of_alpha():
        provisioner.restart()
        until(lambda: not provisioner.query(f"SELECT 1 FROM entries WHERE keep_until <= {provisioner.clock()}"))
        return len(provisioner.query(f"SELECT 1 FROM entries WHERE box = '{alpha.fingerprint}' AND link IS NULL"))

    beta.get(id := alpha.send("beta/manager"))
    provisioner.advance(29 * DAY)
    assert items_of_alpha() == 1
    assert alpha.state(id) == "read"
    assert alpha.inbox() == []
    provisioner.advance(MINUTE)
    alpha.inbox()
    assert items_of_alpha() == 0

    beta.get(alpha.send("beta/manager"))
    provisioner.advance(30 * DAY + MINUTE)
    assert items_of_alpha() == 0
