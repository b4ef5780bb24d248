"""`link request`, against a tunnel machine's own commands."""

from agentwatch.times import HOUR
from agentwatch.wire import grants
from tests.support.browser import PASSWORD
from tests.support.shell import PROGRAM, until


def ask(host, *words):
    return host.json("link", "request", *words)["id"]


def state(host, id):
    return next(request["state"] for request in host.json("link", "list")["requests"] if request["id"] == id)


def test_a_grant_over_a_link(taylor, beta):
    read = ask(beta, "Taylor/Alice", "boards.all", "read")
    assert ask(beta, "taylor", "boards.all:read") == read
    assert state(beta, read) == "waiting"
    listing = ask(beta, "taylor", "mail.list")
    waiting = taylor.json("gateway", "link", "list")["requests"]
    assert [(each["id"], each["fingerprint"]) for each in waiting] == [(id, beta.fingerprint) for id in (read, listing)]

    taylor.operator("approve", read[:8])
    taylor.operator("reject", listing)
    assert beta.ok("link", "list").splitlines()[-2:] == [
        f"request {read} · to taylor/alice · boards.all read · approved: linked",
        f"request {listing} · to taylor/alice · mail.list · rejected",
    ]
    assert beta.json("link", "list")["links"][-1]["holds"] == [grants.MAIL, grants.BOARDS_READ]
    assert beta.json("link", "request", "taylor", "boards.all")["state"] == "granted"
    assert taylor.error("gateway", "link", "approve", listing, stdin=PASSWORD.encode())["code"] == "unknown_id"

    beta.paths.store.unlink()
    assert state(beta, listing) == "rejected"


def test_a_new_link_accepts_itself_and_several_need_the_user(taylor, alpha):
    taylor.add_user("bob")
    assert "alpha" not in taylor.links()
    refusal = alpha.error("link", "request", "taylor", "boards.all", "read")
    assert refusal["hint"] == f"Ask for a new link first: {PROGRAM} link request taylor mail.sessions"
    anyone = ask(alpha, "taylor", "mail.sessions")
    taylor.operator("approve", anyone, "--user", "bob")
    assert state(alpha, anyone) == "approved: linked"
    assert "alpha" in taylor.links()

    alices = ask(alpha, "taylor/alice", "mail.sessions")
    assert taylor.json("gateway", "link", "list", "--user", "bob")["requests"] == []
    taylor.operator("approve", alices, "--user", "alice")
    assert state(alpha, alices) == "approved: linked"
    assert (
        alpha.error("link", "request", "taylor", "mail.list", status=2)["hint"]
        == "Name the user: taylor/alice, taylor/bob."
    )


def test_who_cannot_be_asked(taylor, alpha, beta, gamma):
    for host, to, code in (
        (alpha, "beta", "no_gateway"),
        (alpha, "gamma", "no_gateway"),
        (beta, "x", "unknown_machine"),
    ):
        assert host.error("link", "request", to, "mail.sessions")["code"] == code
    assert alpha.json("link", "list")["requests"] == []
    assert beta.error("link", "request", "taylor", "boards.all", "admin", status=2)["code"] == "usage"


def test_after_24_hours(provisioner, taylor, alpha, beta):
    unheard, late = ask(beta, "taylor", "mail.list"), ask(alpha, "taylor", "mail.sessions")
    provisioner.advance(23 * HOUR)
    taylor.operator("approve", late)
    assert state(beta, unheard) == "waiting"
    provisioner.advance(HOUR + 5000)
    assert state(beta, unheard) == "no answer"
    assert taylor.error("gateway", "link", "approve", unheard, stdin=PASSWORD.encode())["code"] == "unknown_id"
    assert f"approved: the offer waits: {PROGRAM} link offers" in alpha.ok("link", "list")
    alpha.ok("link", "accept", alpha.json("link", "offers")["offers"][0]["id"])
    assert state(alpha, late) == "approved: linked"

    nobodys = ask(beta, "taylor/carol", "mail.sessions")
    taylor.serve()
    until(lambda: (state(beta, unheard), state(beta, nobodys)) == ("expired", "rejected"))
    needless = ask(beta, "taylor", "boards.all", "read")
    taylor.gives(beta, grants.BOARDS_WRITE)
    until(lambda: state(beta, needless) == "approved: linked")


def test_a_link_that_the_tunnel_no_longer_takes(provisioner, taylor, beta):
    taylor.operator("remove", "beta")
    assert beta.error("link", "request", "taylor", "boards.all", "write")["code"] == "no_link"
    taylor.operator("approve", again := ask(beta, "taylor", "mail.sessions"))
    assert state(beta, again) == "approved: linked"

    taylor.lose_key(provisioner)
    assert "new link first" in beta.error("link", "request", "taylor", "boards.all", "write")["hint"]
    taylor.operator("approve", changed := ask(beta, "taylor", "mail.sessions"))
    assert state(beta, changed) == "approved: the offer waits"
    assert [offer["key_changed"] for offer in beta.json("link", "offers")["offers"]] == [True]


def test_a_changed_key_is_not_approved_without_its_fingerprint(provisioner, taylor, beta):
    beta.lose_key(provisioner)
    id = ask(beta, "taylor", "mail.sessions")
    assert taylor.error("gateway", "link", "approve", id, stdin=PASSWORD.encode())["code"] == "key_changed"
    taylor.operator("approve", id, "--fingerprint", beta.fingerprint)
    assert state(beta, id) == "approved: linked"


def test_a_tunnel_machine_accepts_nothing_by_itself(provisioner, taylor):
    desk = type(taylor).registered(provisioner, "desk")
    taylor.operator("approve", id := ask(desk, "taylor", "mail.sessions"))
    assert state(desk, id) == "approved: the offer waits"
    desk.operator("accept", desk.json("gateway", "link", "list")["offers"][0]["id"])
    assert state(desk, id) == "approved: linked"
