"""`mail cancel`."""

from agentwatch import limits
from tests.support.world import link


def test_it_drops_a_queued_mail_with_its_copies_and_its_attachment(provisioner, alpha, beta, gamma, tmp_path):
    link(alpha, gamma)
    thread = alpha.send("gamma/scout")
    (file := tmp_path / "notes.txt").write_text("attached")
    with provisioner.down():
        id, later = alpha.send("beta/manager", "oops", "--thread", thread, "--attach", file), alpha.send("beta/manager")
    assert alpha.json("mail", "cancel", id) == {"id": id, "to": "beta/manager", "state": "cancelled", "synced": True}
    assert beta.inbox() == [later]
    assert alpha.inbox() == []
    assert list(alpha.paths.spool.iterdir()) == []
    assert len(gamma.json("mail", "thread", thread)["messages"]) == 1
    assert alpha.json("mail", "thread", thread)["participants"] == ["alpha/sol", "gamma/scout"]
    assert alpha.state(id) == alpha.json("mail", "cancel", id)["state"] == "cancelled"


def test_a_cancelled_reply_is_no_answer_and_frees_its_key(provisioner, alpha, beta):
    beta.get(asked := alpha.send("beta/manager"))
    with provisioner.down():
        assert "could not confirm" in beta.ok(
            "mail", "cancel", beta.json("mail", "reply", asked, "--text", "no", "--key", asked)["id"]
        )
    beta.ok("mail", "reply", asked, "--text", "yes", "--key", asked)
    assert [mail["text"] for mail in alpha.get()] == ["yes"]


def test_mail_that_has_left_or_came_in_cannot_be_cancelled(alpha, beta):
    id = alpha.send("beta/manager")
    assert alpha.error("mail", "cancel", id)["code"] == "already_sent"
    assert beta.inbox() == [id]
    assert beta.error("mail", "cancel", id, status=2)["code"] == "usage"


def test_a_try_whose_answer_was_lost_counts_as_having_left(alpha, beta, proxy, monkeypatch):
    def lose_every_answer_after_a_post(request):
        posted.extend(request.json["posts"])
        answer = proxy.forward(request)
        return None if posted else answer

    monkeypatch.setattr(limits, "RETRY_PAUSES", ())
    alpha.point_at(proxy.url)
    posted, proxy.answer = [], lose_every_answer_after_a_post
    first, second = alpha.send("beta/manager"), alpha.send("beta/manager")
    assert alpha.json("mail", "outbox")["items"]
    assert alpha.json("mail", "cancel", first)["synced"] is False
    proxy.be_honest()
    alpha.inbox()
    assert alpha.error("mail", "cancel", second)["code"] == "already_sent"
    (notice,) = alpha.get()
    assert notice["reply_to"] == first
    assert "cancelled too late" in notice["text"]
    assert alpha.state(first) == "held"


def test_its_text_is_not_copied_to_a_newcomer_whom_a_later_mail_brought_in(provisioner, alpha, beta, gamma):
    link(alpha, gamma)
    thread = alpha.send("beta/manager", "start")
    with provisioner.down():
        wrong = alpha.send("beta/manager", "wrong", "--thread", thread)
        alpha.send("gamma/scout", "welcome", "--thread", thread)
    alpha.ok("mail", "cancel", wrong)
    assert [mail["text"] for mail in gamma.json("mail", "thread", thread)["messages"]] == ["start", "welcome"]
