"""--quiet, --no-reply, the loop guard and the guard against secrets."""

import itertools

from agentwatch import limits
from agentwatch.times import DAY, MINUTE, SECOND
from agentwatch.wire.encoding import to_base64
from agentwatch.wire.keys import KEY_BYTES
from tests.support.shell import until
from tests.support.world import link

TOKEN = "ghp_" + "aB3" * 12


def test_quiet_mail_arrives_and_is_in_no_ring(provisioner, alpha, beta, doorbell):
    quiet = alpha.json("mail", "send", "beta/manager", "--text", "FYI", "--quiet")
    assert quiet["wake"]["state"] == "none"
    assert "quiet" in quiet["wake"]["detail"]
    assert provisioner.query("SELECT due_at FROM doorbells") == [(None,)]
    loud = alpha.send("beta/manager")
    assert doorbell.ring(1).json["ids"] == [loud]
    assert doorbell.ring(1).json["count"] == 1
    assert "next (1 unread)" in beta.ok("mail", "get", loud)
    until(lambda: provisioner.query("SELECT due_at, leased_at FROM doorbells") == [(None, None)])  # No reminder either.
    provisioner.advance(DAY)
    assert provisioner.json("status")["concerns"] == []
    assert [(mail["id"], mail["quiet"]) for mail in beta.get()] == [(quiet["id"], True)]


def test_quiet_mail_types_no_notice_at_a_session(beta, gateway):
    for name in ("dev", "ops"):
        gateway.session(name)
    gateway.hook("dev", "Stop")
    quiet = [beta.send("taylor/dev", "FYI", "--quiet"), gateway.send("dev", "FYI", "--quiet", AGENTWATCH_AGENT="ops")]
    until(lambda: beta.state(quiet[0]) == "delivered")
    loud = beta.send("taylor/dev")
    until(lambda: gateway.query("SELECT 1 FROM messages WHERE rung"))
    assert gateway.query("SELECT id FROM messages WHERE rung") == [(loud,)]
    assert "quiet" in gateway.json("mail", "status", quiet[1])["wake"]["detail"]


def test_the_reader_is_told_when_no_reply_is_needed(alpha, beta):
    id = alpha.send("beta/manager", "Done.", "--no-reply")
    assert "no reply needed" in beta.ok("mail", "inbox")
    shown = beta.ok("mail", "get")
    assert "no reply needed" in shown
    assert "\nreply: " not in shown
    assert beta.get(id)[0]["no_reply"] is True
    answer = beta.json("mail", "reply", id, "--text", "All the same.", "--no-reply")["id"]
    assert alpha.get(answer)[0]["no_reply"]


def acknowledge(provisioner, hosts, pause):
    """In a ring, until the guard stops it. Return how many messages the thread has, and the error."""
    thread = hosts[-1].send(hosts[0].address)
    for count, (host, to) in enumerate(itertools.pairwise(itertools.cycle(hosts)), start=1):
        provisioner.advance(pause)
        result = host.run("mail", "send", to.address, "--thread", thread, "--text", "Thanks!", "--copy-all", "--json")
        if result.status or count > 30:
            return count, thread, result.json["error"]
    raise AssertionError


def test_three_agents_that_acknowledge_each_other_are_stopped(provisioner, alpha, beta, gamma):
    hosts = [alpha, beta, link(beta, link(alpha, gamma))]
    count, thread, error = acknowledge(provisioner, hosts, 5 * SECOND)
    assert count == 30
    assert error["code"] == "loop_guard"
    assert "30 messages in ten minutes" in error["message"]
    assert beta.error("mail", "reply", beta.inbox()[0], "--text", "And?")["code"] == "loop_guard"
    provisioner.ok("limits", "thread_per_ten_minutes=31")
    alpha.send("beta/manager", "One more.", "--thread", thread)

    provisioner.ok("limits", "thread_per_day=9")
    count, thread, error = acknowledge(provisioner, hosts, 3 * MINUTE)
    assert count == 9
    assert "9 messages in a day" in error["message"]
    provisioner.advance(DAY)
    alpha.send("beta/manager", "A new day.", "--thread", thread)


def test_the_loop_guard_holds_between_sessions_with_the_operators_limit(provisioner, taylor):
    for name in ("dev", "ops"):
        taylor.session(name)
    provisioner.ok("limits", "thread_per_day=2")
    taylor.inbox(AGENTWATCH_AGENT="dev")
    provisioner.kill()
    second = taylor.json("mail", "reply", taylor.send("ops", AGENTWATCH_AGENT="dev"), "--text", "Thanks!")["id"]
    assert taylor.error("mail", "reply", second, "--text", "Thank you!")["code"] == "loop_guard"


def test_a_secret_goes_only_if_it_is_allowed_and_is_never_repeated(alpha, beta):
    id = beta.send("alpha/sol")
    for words in (("send", "beta/manager"), ("ask", "beta/manager"), ("reply", id)):
        result = alpha.run("mail", *words, "--text", f"Use this:\n{TOKEN}")
        assert result.status == 1
        assert "line 2 of the text seems to hold a GitHub token" in result.err
        assert TOKEN[4:] not in result.out + result.err
    assert beta.inbox() == []
    assert beta.get(alpha.send("beta/manager", TOKEN, "--allow-secret"))[0]["text"] == TOKEN


def test_the_machines_own_keys_are_no_attachment(alpha, beta):
    alpha.ok("identity", "export", "--to", exported := alpha.home / "exported")
    (alias := alpha.home / "notes.txt").symlink_to(alpha.paths.mail_key)
    alpha.ok("release", "keygen", "--key", release_key := alpha.home / "release.key")
    for file in (exported, alias, release_key):
        assert alpha.error("mail", "send", "beta/manager", "--text-file", file)["code"] == "secret_in_text"
        assert alpha.error("mail", "send", "beta/manager", "--attach", file)["code"] == "secret_in_text"
    assert [alpha.send("beta/manager", "Asked for.", "--attach", exported, "--allow-secret")] == beta.inbox()


def test_an_attachment_is_guarded_as_its_text_would_be(alpha, beta):
    with alpha.opened() as machine:
        own_key = to_base64(machine.keys.raw[KEY_BYTES:])
    identity = alpha.ok("identity", "export", "--to", "-")
    filler = "x" * (limits.CHUNK_BYTES - 10)
    for content, finding in [
        (b"-----BEGIN OPENSSH PRIVATE" + b" KEY-----\nb3BlbnNzaA==\n", "line 1 of {} seems to hold a private key."),
        (f"started\ntoken={TOKEN}\n".encode(), "line 2 of {} seems to hold a GitHub token."),
        (f"started\r\ntoken={TOKEN}\r\n".encode("utf-16"), "line 2 of {} seems to hold a GitHub token."),
        (f"{filler}\n{TOKEN}\n{filler}".encode(), "line 2 of {} seems to hold a GitHub token."),
        (f"{filler}\n{identity}".encode(), "line 2 of {} seems to hold a machine's exported identity."),
        (b"\xff\x00\x80 " + TOKEN.encode(), "line 1 of {} seems to hold a GitHub token."),
        (own_key.encode(), "line 1 of {} seems to hold a private key of this machine."),
    ]:
        (file := alpha.home / "build.log").write_bytes(content)
        error = alpha.error("mail", "send", "beta/manager", "--attach", file)
        assert error["code"] == "secret_in_text"
        assert error["message"] == f"Not sent: {finding.format(file)}"
    assert beta.inbox() == []
    assert list(alpha.paths.spool.iterdir()) == []
