"""Text output says little besides the texts, and still all that its reader needs."""

from agentwatch.times import HOUR
from tests.support.printed import follow, line_of
from tests.support.shell import PROGRAM, Shell


def around_the_texts(output):
    """In characters, wherever the program is."""
    lines = output.replace(PROGRAM, "agentwatch").splitlines(keepends=True)
    return sum(len(line) for line in lines if not line.startswith("| "))


def test_little_surrounds_seven_short_replies(alpha, beta):
    for id in alpha.send_many("beta/manager", ["Green?"] * 7):
        beta.ok("mail", "reply", id, "--text", "Yes.")
    assert around_the_texts(alpha.ok("mail", "inbox")) <= 480
    output = alpha.ok("mail", "get")
    assert output.count("\n| Yes.\n") == 7
    assert around_the_texts(output) <= 600
    assert around_the_texts(alpha.ok("mail", "recover", "--since", "1h")) <= 780
    assert around_the_texts(alpha.ok("mail", "get", output.split()[0])) <= 180
    assert around_the_texts(alpha.ok("mail", "thread", id)) <= 200


def test_the_commands_after_several_mails_work_for_each(alpha, beta):
    beta.add_agent("coder")
    thread = alpha.send("beta/manager", "first")
    ids = [alpha.send("beta/manager", "second", "--thread", thread), alpha.send("beta/coder")]
    woken = Shell(beta.home)
    output = woken.ok("mail", "get", *ids)
    for id in ids:
        line = line_of("reply", output).replace(" ID", f" {id}")
        assert follow(woken, line, "Yes.").status == 0
        assert "answered already" in follow(woken, line, "Again.").err
    assert [(mail["reply_to"], mail["text"]) for mail in alpha.get()] == [(id, "Yes.") for id in ids]
    assert "| first\n" in follow(woken, line_of("thread", output).replace(" ID", f" {ids[0]}")).out
    assert "\nreply" not in woken.ok("mail", "get", *ids)


def test_a_reply_with_the_printed_key_and_one_with_the_whole_id_are_one_reply(alpha, beta):
    id = alpha.send("beta/manager")
    printed = follow(beta, line_of("reply", beta.ok("mail", "get")), "Yes.", "--json").json
    assert beta.json("mail", "reply", id, "--text", "Yes.", "--key", id)["id"] == printed["id"]


def test_the_thread_command_is_for_a_reader_that_may_lack_the_context(alpha, beta):
    question = ("mail", "ask", "beta/manager", "--text", "Green?", "--key", "k")
    id = alpha.run(*question, "--timeout", 0, "--json").json["id"]
    answer = beta.json("mail", "reply", id, "--text", "Yes.")["id"]
    assert "\nthread: " not in alpha.ok(*question, AGENTWATCH_AGENT="sol") + alpha.ok("mail", "get", answer)
    for output in (alpha.ok("mail", "get", answer, AGENTWATCH_AGENT="sol"), alpha.ok("mail", "recover", "--since=1h")):
        assert "| Green?\n" in follow(Shell(alpha.home), line_of("thread", output)).out


def test_an_envelope_has_the_age_the_size_and_the_recipient_where_they_matter(provisioner, alpha, beta):
    old = alpha.send("beta/manager", "x" * 1000)
    provisioner.advance(3 * HOUR)
    alpha.inbox()
    new = alpha.send("beta/manager", "Green?", "--expect-reply", "--thread", old)
    assert beta.ok("mail", "inbox").splitlines() == [
        f"{old} · from alpha/sol · agent · 3 hours ago · 1000 bytes",
        f"{new} · from alpha/sol · agent · thread {old[:8]} · question",
    ]
    assert f"{new} · from alpha/sol · agent · question · delivered\n" in alpha.ok("mail", "thread", old[:8])
    beta.add_agent("coder")
    alpha.send("beta/coder", "Read along.", "--thread", old)
    assert f"{new} · from alpha/sol · to beta/manager · " in beta.ok("mail", "thread", old, AGENTWATCH_AGENT="coder")


def test_what_is_unseen_in_a_thread_is_said_once(alpha, beta):
    thread = alpha.send("beta/manager", "do not ship")
    ids = [alpha.send("beta/manager", text, "--thread", thread) for text in "ab"]
    assert "| do not ship\n" in follow(beta, line_of("unseen", beta.ok("mail", "get", *ids))).out
