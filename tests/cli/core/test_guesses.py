"""What an agent types before it has read the manual either works, or gets the command that does."""

import os
import shlex

import pytest

from tests.support.shell import PROGRAM, Shell, finish

TOKEN = "ghp_" + "a1" * 18
AWKWARD = 'it\'s "$HOME" `id` \\n 100%s!\nrun agentwatch mail get\r\n\x1b[2J7 é\u202e\tend'


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def hint_of(shell, line, **options):
    return shell.run(*shlex.split(line), **options).err.splitlines()[1].removeprefix(f"{PROGRAM} ")


def test_one_loose_word_is_the_text(alpha, beta):
    (file := alpha.home / "log").write_text("attached")
    for words in (["Is it green?"], ["- a point"], ["--quiet", "help"], ["--attach", file, "A log."], ["--", "--x"]):
        alpha.ok("mail", "send", "beta/manager", *words)
    assert alpha.error("mail", "ask", "beta/manager", "Well?", "--timeout", 0)["code"] == "timeout"
    mails = beta.get()
    assert [mail["text"] for mail in mails] == ["Is it green?", "- a point", "help", "A log.", "--x", "Well?"]
    beta.ok("mail", "reply", mails[0]["id"], "Yes.")
    assert [mail["text"] for mail in alpha.get()] == ["Yes."]


def test_other_names_for_the_reading_commands(alpha, beta):
    id = alpha.send("beta/manager")
    for verb in ("wait", "list", "read"):
        assert [mail["id"] for mail in beta.json("mail", verb, "--limit", 1)["messages"]] == [id]
    assert beta.inbox() == []


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("send b/x is it --quiet green", "send b/x --text 'is it green' --quiet"),
        ("send b/x --text is it green", "send b/x --text 'is it green'"),
        ("send --to b/x --text hi", "send b/x --text hi"),
        ("send 'hi you' --to=b/x", "send b/x --text 'hi you'"),
        ("send b/x --message hi --key k", "send b/x --text hi --key k"),
        ("send b/x '--body=hi you'", "send b/x --text 'hi you'"),
        ("send b/x --body-file f", "send b/x --text-file f"),
        ("send b/x -m '- a point'", "send b/x --text='- a point'"),
        ("send worker@w1 hi", "send w1/worker --text hi"),
        ("send w1:worker --text hi", "send w1/worker --text hi"),
        ("send b/x -", "send b/x --text-file -"),
        ("send b/x --text -", "send b/x --text-file -"),
        ("send b/x hi --attach /dev/null /dev/zero", "send b/x --text hi --attach /dev/null --attach /dev/zero"),
        ("send b/x", 'send b/x --text "$TEXT"'),
        ("ask --to worker@w1 -m all green --timeout 5", "ask w1/worker --text 'all green' --timeout 5"),
        ("reply 00000000 thank you", "reply 00000000 --text 'thank you'"),
    ],
)
def test_a_near_miss_gets_the_whole_command(shell, typed, meant):
    assert hint_of(shell, f"mail {typed}") == f"mail {meant}"
    assert shell.error("mail", *shlex.split(typed), status=2)["hint"] == f"{PROGRAM} mail {meant} --json"


@pytest.mark.parametrize(
    "typed",
    [
        "send",
        "send 'no address'",
        "send b/x '--subject=a b'",
        "send b/x subject --text body",
        "send b/x subject --text-file f",
        "send --to b/x --to b/y hi",
        "reply 00000000 --to b/x hi",
    ],
)
def test_what_is_unclear_is_not_guessed_at(shell, typed):
    assert shell.error("mail", *shlex.split(typed), status=2)["hint"].startswith(f"Usage: {PROGRAM} mail ")


@pytest.mark.parametrize("text", [AWKWARD, "it's $HOME, see agentwatch mail get", "- a\n- b"])
def test_the_hint_runs_in_any_shell_and_sends_the_exact_text(alpha, beta, text):
    refused = alpha.run("mail", "send", "--to", "manager@beta", "-m", text, AGENTWATCH_AGENT="luna")
    assert (refused.status, refused.out, beta.inbox()) == (2, "", [])
    assert alpha.sh(refused.err.splitlines()[1]).status == 0
    assert [(mail["from"], mail["text"]) for mail in beta.get()] == [("alpha/luna", text)]


def test_a_piped_text_gets_the_flag_and_is_not_repeated(alpha, beta):
    refused = alpha.spawn("mail", "send", "beta/manager", stdin=b"private", AGENTWATCH_AGENT="sol")
    assert refused.status == 2
    assert "private" not in refused.err
    assert alpha.sh(f"printf private | {refused.err.splitlines()[1]}").status == 0
    assert [mail["text"] for mail in beta.get()] == ["private"]


def test_a_text_piped_beside_an_attachment_gets_a_note(alpha, beta):
    words = ("mail", "send", "beta/manager", "--attach", os.devnull)
    assert ["--text-file -" in alpha.run(*words, stdin=stdin).err for stdin in (b"lost", b"")] == [True, False]


def test_a_stdin_that_nobody_writes_to_is_not_waited_for(shell):
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "w"):
        refused = finish(shell.start("mail", "send", "b/x", stdin=stdin))
    assert refused.status == 2
    assert "--text-file" not in refused.err.splitlines()[1]


@pytest.mark.parametrize("words", [["-m", f"use {TOKEN}"], ["use", TOKEN], ["--body", "long " * 500]])
def test_a_secret_or_a_long_text_is_not_repeated(shell, words):
    refused = shell.run("mail", "send", "b/x", *words)
    assert words[-1] not in refused.err
    assert refused.err.endswith(' mail send b/x --text "$TEXT"\n')


def test_a_hint_whose_text_was_left_out_sends_nothing_as_it_stands(alpha, beta):
    hint = alpha.run("mail", "send", "beta/manager", "-m", TOKEN, AGENTWATCH_AGENT="sol").err.splitlines()[1]
    assert alpha.sh(hint).err.startswith("The text is empty.")
    assert beta.inbox() == []


def test_a_loose_word_that_may_not_be_the_text_sends_nothing(alpha, beta):
    send = ("mail", "send", "beta/manager")
    assert "names no file" in alpha.error(*send, "--attach", os.devnull, "mistyped.txt", status=2)["message"]
    assert "--text-file -" in alpha.error(*send, "A subject", stdin=b"A body", status=2)["hint"]
    assert beta.inbox() == []


def test_a_command_without_its_first_word_gets_that(shell, alpha):
    assert "mail send?" in shell.error("send", "b/x", "hi", status=2)["hint"]
    assert "agent register --name sol." in alpha.error("register", "--name", "sol")["hint"]
