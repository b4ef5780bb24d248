"""A run with no disk pulls only the threads that it is about, and knows as much of them as any other."""

import pytest

from agentwatch import limits
from agentwatch.machine.state.home import Home
from agentwatch.times import DAY, HOUR
from agentwatch.version import VERSION
from agentwatch.wire.http.exchange import ExchangeRequest, Post, Selection
from agentwatch.wire.threads import Place
from tests.support.crews import postgres, who  # noqa: F401
from tests.support.servers import Answer
from tests.support.world import link, query


@pytest.fixture
def run(alpha, beta, diskless, proxy):
    """Starts a run of beta, whose box has other mail. `run.pulled` counts the entries that the runs were sent."""
    alpha.send_many("beta/manager", ["other"] * 30)
    beta.point_at(proxy.url)
    start = diskless(beta)

    def new(**env):
        new.pulled = 0
        return start(**{"AGENTWATCH_AGENT": "manager"} | env)

    def count(reply):
        new.pulled += len(reply["entries"])

    new.pulled = 0
    proxy.rewrite(count)
    return new


def test_reading_and_answering_leaves_the_rest_in_the_box(run, alpha):
    id, vm = alpha.send("beta/manager", "Green?", "--expect-reply"), run()
    assert "Green?" in vm.ok("mail", "get", id[:8])
    answer = vm.json("mail", "reply", id, "--text", "Yes.", "--key", id)["id"]
    vm.ok("mail", "outbox", "--flush")
    assert run.pulled < 12
    assert alpha.json("mail", "status", id)["answered_by"] == answer
    (again,) = run().json("mail", "get", id)["messages"]
    assert again["state"] == "read"
    assert again["answered_by"] == answer
    assert run().error("mail", "reply", id, "--text", "No.", "--key", id)["code"] == "key_conflict"
    assert run.pulled < 12


def test_a_send_pulls_only_the_links_and_a_keyed_one_its_earlier_try(run, alpha):
    first = run().json("mail", "send", "alpha/sol", "--text", "Done.", "--key", "k")
    assert run.pulled == 3
    again = run().json("mail", "send", "alpha/sol", "--text", "Done.", "--key", "k")
    assert run.pulled == 3
    assert again["id"] == first["id"]
    assert again["repeat"]


def test_a_later_command_that_needs_the_whole_box_gets_it(run, alpha, provisioner):
    id, vm = alpha.send("beta/manager"), run()
    vm.ok("mail", "get", id)
    with provisioner.down():
        assert vm.error("mail", "history")["code"] == "unreachable"
    assert len(vm.json("mail", "inbox")["messages"]) == 30


def test_mail_from_before_a_grant_was_revoked_is_still_admitted_after_a_selection(beta, taylor, diskless):
    taylor.session("dev")
    one, two, three = beta.send_many("taylor/dev", "abc")
    taylor.gives(beta)
    vm = diskless(taylor)(AGENTWATCH_AGENT="dev")
    for id in (one, two):
        vm.ok("mail", "get", id)
    assert [mail["id"] for mail in vm.json("mail", "inbox")["messages"]] == [three]


def test_a_ring_for_a_notice_finds_it_and_other_rings_go_on(run, alpha, provisioner):
    asked = [run().json("mail", "send", "alpha/sol", "--text", "Well?", "--expect-reply")["id"] for _ in range(2)]
    alpha.get()
    provisioner.advance(3 * HOUR)
    provisioner.until_quiet()
    assert "no answer has come" in run().ok("mail", "get", asked[0])
    assert run.pulled < 12
    assert provisioner.rings_for("beta/manager")[30:] == asked[1:]


def test_an_earlier_threads_receipts_keep_coming_in_the_same_run(run, alpha, provisioner):
    vm = run()
    sent = vm.json("mail", "send", "alpha/sol", "--text", "one")["id"]
    alpha.get()
    provisioner.advance(8 * DAY)
    vm.ok("mail", "get", alpha.send("beta/manager"))
    assert vm.json("mail", "status", sent)["state"] == "read"
    assert sent not in provisioner.rings_for("beta/manager")


def test_a_threads_copies_come_with_it(run, alpha, gamma):
    link(alpha, gamma)
    thread = alpha.send("gamma/scout", "first")
    id, vm = alpha.send("beta/manager", "second", "--thread", thread), run()
    (mail,) = vm.json("mail", "get", id)["messages"]
    assert (mail["unseen"], mail["missing"]) == (1, 0)
    assert run.pulled < 12
    assert "first" in run().ok("mail", "get", thread)  # A copy is not found by its mail's id, so this reads it all.


def test_mail_with_no_thread_tag_makes_it_read_the_whole_box(run, alpha, monkeypatch):
    with monkeypatch.context() as as_released:
        context = Place.context
        as_released.setattr(Place, "context", lambda self, **how: context(self, **how)._replace(thread=None))
        id = alpha.send("beta/manager")
    answer = run().json("mail", "reply", id, "--text", "Yes.")["id"]
    assert run().json("mail", "get", id)["messages"][0]["answered_by"] == answer


def test_a_tag_that_is_not_the_threads_is_refused(alpha, beta, monkeypatch):
    with monkeypatch.context() as lying:
        context = Place.context
        lying.setattr(Place, "context", lambda self, **how: context(self, **how)._replace(thread="0" * 20))
        lying.setattr("agentwatch.wire.threads._check_tag", lambda *_: None)
        alpha.send("beta/manager")
    assert "another thread" in beta.run("mail", "inbox").err
    assert beta.inbox() == []


def test_a_run_about_more_mail_than_one_selection_takes_reads_the_whole_box(run):
    vm = run()
    for number in range(limits.LOOKUPS + 2):
        assert vm.json("mail", "send", "alpha/sol", "--text", number)["state"] == "held"
    assert len(vm.json("mail", "inbox")["messages"]) == 30


def test_a_selection_does_not_end_the_long_hold_of_receipts(run, alpha, beta, provisioner):
    sent = beta.send("alpha/sol")
    alpha.get()
    provisioner.advance(HOUR)
    run().ok("mail", "get", alpha.send("beta/manager"))
    provisioner.advance(10 * DAY)
    assert beta.state(sent) == "read"


def test_a_selection_returns_a_repeated_post_from_before_its_cursor(alpha, beta):
    id = beta.send("alpha/sol")
    ((item,),) = beta.query("SELECT item FROM posts WHERE id = ?", id)
    with beta.opened() as machine:
        cursor = machine.cursor
    request = ExchangeRequest(VERSION, cursor, (Post(item),), only=Selection((), after=cursor.number))
    assert [entry.item for entry in beta.client().exchange(request).entries] == [item]


def test_a_mail_whose_answer_was_lost_leaves_the_outbox_and_its_receipt_is_not_skipped(run, alpha, proxy):
    vm, lost = run(), []

    def lose_answers_until_a_pull(request):
        if request.path == "/v1/exchange" and request.json.get("posts"):
            lost.append(proxy.forward(request))
            return Answer(502, b"bad gateway")
        if lost:
            proxy.be_honest()
            alpha.spawn("mail", "get")
        return proxy.forward(request)

    proxy.answer = lose_answers_until_a_pull
    assert vm.json("mail", "send", "alpha/sol", "--text", "Done.")["state"] == "read"
    assert lost
    assert query(Home(vm.home).store, "SELECT type FROM posts WHERE pending") == []


def test_who_knows_the_agents_that_have_written_over_a_link(run):
    assert who(run()) == {"alpha/sol": None}
