import json

from tests.support.servers import Answer
from tests.support.shell import PATIENCE, finish, until


def listening(provisioner, host):
    waiting = host.start("wait", "mail", "--json")
    until(lambda: provisioner.query("SELECT * FROM listeners"))
    return waiting


def ids(waiting):
    return [message["id"] for message in finish(waiting).json["messages"]]


def test_a_wait_holds_no_lock_and_ends_on_its_own_agents_mail(provisioner, alpha, beta):
    beta.add_agent("coder")
    waiting = listening(provisioner, beta)
    beta.ok("whoami", AGENTWATCH_LOCK_WAIT="0")
    theirs = alpha.send("beta/coder")
    until(lambda: alpha.state(theirs) == "delivered" and provisioner.query("SELECT * FROM listeners"))
    sent = alpha.json("mail", "send", "beta/manager", "--text", "for you")
    assert sent["wake"]["state"] == "listening"
    assert ids(waiting) == [sent["id"]]


def test_nothing_slips_between_waits_and_ignored_mail_causes_no_loop(alpha, beta):
    first, second = alpha.send("beta/manager"), alpha.send("beta/manager")
    assert beta.ok("wait", "mail", "--limit", 1).startswith(first)
    assert beta.ok("wait", "mail").startswith(second)
    assert beta.error("wait", "mail", "--timeout", "0.3")["code"] == "timeout"
    assert beta.inbox() == [first, second]


def test_a_killed_wait_stops_listening(provisioner, alpha, beta):
    listening(provisioner, beta).kill()
    until(lambda: not provisioner.query("SELECT * FROM listeners"))
    assert alpha.json("mail", "send", "beta/manager", "--text", "hi")["wake"]["state"] == "none"


def test_a_clean_stop_releases_the_poll_and_the_wait_outlasts_it(provisioner, alpha, beta):
    waiting = listening(provisioner, beta)
    provisioner.process.terminate()
    provisioner.process.join(PATIENCE)
    assert provisioner.process.exitcode == 0
    assert provisioner.query("SELECT * FROM listeners") == []
    assert b"Still waiting" in waiting.stderr.readline()
    provisioner.start()
    id = alpha.send("beta/manager")
    assert ids(waiting) == [id]


def test_where_a_proxy_cuts_long_polls_the_wait_asks_instead(alpha, beta, proxy):
    beta.point_at(proxy.url)
    proxy.answer = lambda request: Answer(504) if request.path == "/v1/wait" else proxy.forward(request)
    waiting = beta.start("wait", "mail", "--json")
    until(lambda: any(request.path == "/v1/wait" for request in proxy.requests))
    id = alpha.send("beta/manager")
    assert ids(waiting) == [id]


def test_a_poll_that_always_says_due_causes_no_busy_loop(provisioner, beta, proxy):
    due = Answer(200, json.dumps({"due": True, "time": provisioner.clock()}).encode())
    beta.point_at(proxy.url)
    proxy.answer = lambda request: due if request.path == "/v1/wait" else proxy.forward(request)
    assert beta.error("wait", "mail", "--timeout", "1")["code"] == "timeout"
    assert len(proxy.requests) < 12
