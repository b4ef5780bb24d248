"""`mail ask`, and `wait mail` with its filters."""

import re

from tests.support.shell import finish, until
from tests.support.world import link


def asking(host, to, *flags, **env):
    """The process, and the id that it says at once."""
    process = host.start("mail", "ask", to, "--text", "Green?", *flags, **env)
    return process, re.match(rb"agentwatch: Asked: (\w+)", process.stderr.readline())[1].decode()


def test_it_prints_and_reads_the_reply_and_nothing_else(provisioner, alpha, beta):
    process, id = asking(alpha, "beta/manager", "--json")
    until(lambda: provisioner.query("SELECT 1 FROM listeners"))
    first = beta.json("mail", "send", "alpha/sol", "--text", "Other.")
    assert first["wake"]["state"] == "none"  # It waits for the reply alone.
    others = [first["id"], beta.send("alpha/sol", "In the thread.", "--thread", id)]
    reply = beta.json("mail", "reply", id, "--text", "Yes.")
    result = finish(process)
    assert result.status == 0
    assert result.json["id"] == id
    assert [(mail["id"], mail["text"]) for mail in result.json["messages"]] == [(reply["id"], "Yes.")]
    assert alpha.inbox() == others
    assert beta.state(reply["id"]) == "read"


def test_a_time_out_says_how_to_go_on_and_that_works_in_any_shell(alpha, beta):
    result = alpha.run("mail", "ask", "beta/manager", "--text", "Green?", "--timeout", "0.05", "--key", "k")
    (id,) = beta.inbox()
    assert result.status == 1
    assert result.out == ""
    assert f"No reply to {id} came in 0.05 s. Its state is held." in result.err
    again = alpha.run("mail", "ask", "beta/manager", "--text", "Green?", "--timeout", "0", "--key", "k", "--json").json
    assert again["id"] == id
    assert again["state"] == "delivered"
    assert again["error"]["code"] == "timeout"
    assert again["messages"] == []

    beta.send("alpha/sol", "One moment.", "--thread", id)
    assert (
        "unread in its thread"
        in alpha.run("mail", "ask", "beta/manager", "--text", "Green?", "--timeout", "0", "--key", "k").err
    )
    other, reply = beta.send("alpha/sol"), beta.json("mail", "reply", id, "--text", "Yes.")["id"]
    waited = alpha.sh(result.err.splitlines()[-1].partition(": ")[2])
    assert waited.status == 0
    assert reply in waited.out
    assert other not in waited.out
    assert "| Yes.\n" in alpha.ok("mail", "ask", "beta/manager", "--text", "Green?", "--key", "k")
    assert [mail["id"] for mail in beta.json("mail", "history")["messages"] if mail["expect_reply"]] == [id]


def test_a_refusal_ends_the_wait(provisioner, alpha, beta):
    assert alpha.error("mail", "ask", "beta/nobody", "--text", "?")["code"] == "unknown_agent"
    process, _ = asking(alpha, "beta/manager", "--json")
    provisioner.ok("revoke", "beta")
    provisioner.restart()  # The command line cannot end a long poll.
    assert "the operator revoked beta" in finish(process).json["error"]["message"]


def test_it_outlasts_an_outage(provisioner, alpha, beta):
    with provisioner.down():
        process, id = asking(alpha, "beta/manager")
    until(beta.inbox)
    beta.ok("mail", "reply", id, "--text", "Yes.")
    assert "| Yes.\n" in finish(process).out


def test_mail_that_comes_with_the_waits_own_receipt_ends_it(alpha, beta, proxy):
    alpha.send("beta/manager", "Owed a receipt.", AGENTWATCH_AGENT="luna")
    wanted = []

    def answer(request):
        if request.json.get("posts") and not wanted:
            wanted.extend(alpha.send_many("beta/manager", ["Just then."]))
        return proxy.forward(request)

    proxy.answer = answer
    beta.point_at(proxy.url)
    assert [
        mail["id"] for mail in beta.json("wait", "mail", "--from", "alpha/sol", "--timeout", "0")["messages"]
    ] == wanted


def test_a_wait_for_a_sender_passes_over_the_rest_and_keeps_it_for_the_next(alpha, beta, gamma):
    link(beta, gamma)
    ids = [alpha.send("beta/manager"), alpha.send("beta/manager", AGENTWATCH_AGENT="solo"), gamma.send("beta/manager")]

    def wait(*flags):
        return [mail["id"] for mail in beta.json("wait", "mail", "--timeout", "0", *flags)["messages"]]

    assert wait("--from", "Alpha/Sol") == ids[:1]
    assert wait("--from", "gamma") == ids[2:]
    assert wait() == ids[1:2]
    assert "MACHINE/sol" in beta.error("wait", "mail", "--from", "sol", status=2)["hint"]
    assert beta.error("wait", "mail", "--thread", "0" * 8)["code"] == "unknown_id"


def test_a_session_asks_another_machine_and_another_session(beta, gateway):
    for name in ("dev", "ops"):
        gateway.session(name)
    for to, answering in (("beta/manager", beta), ("ops", gateway)):
        process, id = asking(gateway, to, AGENTWATCH_AGENT="dev")
        answering.ok("mail", "reply", id, "--text", f"From {to}.")
        assert f"| From {to}.\n" in finish(process).out
    more = gateway.send("dev", "More.", "--thread", id, AGENTWATCH_AGENT="ops")
    assert more in gateway.ok("wait", "mail", "--thread", id, AGENTWATCH_AGENT="dev")
