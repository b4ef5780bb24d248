"""The promise on who reads a mail. docs/reliability.md states it and names these tests."""

import shutil

import pytest

from tests.support.printed import follow, line_of
from tests.support.shell import Shell
from tests.support.world import link


def texts(host, *words, **env):
    return [message["text"] for message in host.json("mail", "thread", *words, **env)["messages"]]


class TestAWriterKnowsItsReaders:
    @pytest.fixture
    def late_comer(self, alpha, beta, gamma):
        """beta has read a mail, and alpha has then brought gamma in. Gives the thread and the printed reply command."""
        link(alpha, gamma), link(beta, gamma)
        thread = alpha.send("beta/manager", "first")
        line = line_of("reply", beta.ok("mail", "get", thread))
        alpha.send("gamma/scout", "read along", "--thread", thread)
        return thread, line

    def test_one_whom_the_writer_was_not_shown_gets_no_copy(self, alpha, beta, gamma, late_comer):
        thread, line = late_comer
        for words in (("inbox",), ("history",), ("get", thread, "--raw")):
            beta.ok("mail", *words)
        result = follow(beta, line, "private", "--attach", beta.paths.mailbox, "--json")
        assert result.json["uncopied"] == ["gamma/scout"]
        assert "gamma/scout gets no copy" in result.err
        assert beta.json("mail", "send", "alpha/sol", "--thread", thread, "--text", "too")["uncopied"] == [
            "gamma/scout"
        ]
        assert texts(gamma, thread) == ["first", "read along"]

    @pytest.mark.parametrize("how", ["get", "thread", "--copy-all", "writing", "answering"])
    def test_it_gets_one_after(self, alpha, beta, gamma, late_comer, how):
        thread, _ = late_comer
        if how == "get":
            assert line_of("also in this thread", Shell(beta.home).ok("mail", "get", thread)) == "gamma/scout"
        elif how == "thread":
            assert "gamma/scout" in beta.ok("mail", "thread", thread).splitlines()[0]
        elif how == "writing":
            beta.send("gamma/scout", "hi", "--thread", thread)
        answered = alpha.send("beta/manager", "names gamma", "--thread", thread) if how == "answering" else thread
        sent = beta.json("mail", "reply", answered, "--text", "for all", *[how] * (how == "--copy-all"))
        assert sent["uncopied"] == []
        assert texts(gamma, thread)[-1] == "for all"

    def test_an_envelope_names_all_participants(self, beta, late_comer):
        (envelope,) = beta.json("mail", "history")["messages"]
        assert envelope["participants"] == ["alpha/sol", "beta/manager", "gamma/scout"]

    def test_a_writer_is_told_what_it_has_not_seen(self, alpha, beta, gamma, late_comer):
        thread, _ = late_comer
        gamma.ok("mail", "reply", gamma.get()[0]["id"], "--text", "do not ship")
        assert beta.get(thread)[0]["unseen"] == 2
        assert beta.json("mail", "send", "alpha/sol", "--thread", thread, "--text", "shipping")["unseen"] == 2
        outputs = beta.ok("mail", "get", thread), beta.ok("mail", "reply", thread, "--text", "shipping")
        assert all("\nunseen (2 messages in this thread): " in output for output in outputs)
        assert line_of("unseen", beta.ok("mail", "thread", thread, "--new")) == line_of("unseen", outputs[1])
        assert "| do not ship\n" in beta.sh(line_of("unseen", outputs[1])).out
        assert "unseen" not in beta.ok("mail", "get", thread)

    def test_the_newest_part_of_a_thread(self, alpha, beta):
        thread = alpha.send("beta/manager", "1")
        assert texts(beta, thread, "--new") == ["1"]
        beta.ok("mail", "reply", thread, "--text", "2")
        assert beta.ok("mail", "thread", thread, "--new").splitlines()[1:] == ["end · 0 messages"]
        for text in "34":
            alpha.send("beta/manager", text, "--thread", thread)
        assert texts(beta, thread, "--new") == ["3", "4"]
        assert [texts(beta, thread, "--last", n) for n in (1, 3, 9)] == [["4"], ["2", "3", "4"], ["1", "2", "3", "4"]]


class TestAReaderTakesOnlyItsOwnMail:
    def test_an_agent_with_a_copy_leaves_the_mail_to_its_addressee(self, alpha, beta):
        beta.add_agent("coder")
        coder = Shell(beta.home, AGENTWATCH_AGENT="coder")
        id = alpha.send("beta/manager", "for manager", "--thread", alpha.send("beta/coder"))
        assert [(m["text"], m["state"]) for m in coder.json("mail", "get", id)["messages"]] == [("for manager", "copy")]
        refusal = coder.error("mail", "reply", id, "--text", "mine")
        assert refusal["code"] == "not_answerable"
        assert beta.inbox() == [id]
        assert alpha.state(id) == "delivered"
        assert follow(coder, refusal["hint"].partition(": ")[2], "mine").status == 0
        assert [mail["from"] for mail in alpha.get()] == ["beta/coder"]
        assert Shell(beta.home).json("mail", "get", id)["messages"][0]["state"] == "delivered"
        assert beta.inbox() == []

    def test_anothers_copy_does_not_stand_in_for_pruned_mail(self, alpha, beta):
        beta.add_agent("coder")
        beta.get(id := alpha.send("beta/manager", "for manager", "--thread", alpha.send("beta/coder")))
        beta.ok("mail", "prune", "--older-than", "0s")
        assert "mail prune deleted it" in beta.error("mail", "reply", id, "--text", "hi")["message"]

    def test_a_session_does_not_read_what_it_sent(self, taylor):
        sol, dev = taylor.session("sol"), taylor.session("dev")
        id = taylor.send("dev", **sol)
        taylor.get(id, **sol)
        assert taylor.error("mail", "reply", id, "--text", "hi", **sol)["code"] == "not_answerable"
        assert taylor.inbox(**dev) == [id]
        assert taylor.state(id) == "delivered"

    def test_a_routine_is_told_which_chat_is_in_use(self, alpha, beta):
        for chat in ("second-chat", "third-chat"):
            beta.ok("agent", "register", "--name", "manager", CURSOR_CONVERSATION_ID=chat)
        beta.ok("agent", "messaging", "--set", "Tell {agent} at {conversation}")
        beta.inbox(CURSOR_CONVERSATION_ID="second-chat")
        routine, id = Shell(beta.home), alpha.send("beta/manager")
        assert [line for line in routine.ok("agent", "list").splitlines() if "in use" in line] == [
            "manager · second-chat · in use"
        ]
        assert line_of("hand-off", routine.ok("mail", "get", id)) == "Tell manager at second-chat"
        assert line_of("hand-off", routine.ok("whoami")) == "Tell manager at second-chat"
        assert "{" not in routine.ok("whoami") + routine.ok("mail", "rules")
        assert "hand-off" not in beta.ok("mail", "get", id)

    @pytest.mark.parametrize("removed", [".config/agentwatch/tokens/link-identity", ".config"])
    def test_a_copy_of_a_home_starts_empty_under_a_new_name(self, provisioner, alpha, beta, removed):
        unread = alpha.send("beta/manager")
        beta.inbox()
        with provisioner.down():
            queued = beta.send("alpha/sol")
        copy = provisioner.host("delta", "manager")
        shutil.copytree(beta.home, copy.home)
        (copy.home / removed).rename(copy.home / "away")
        register = ("register", "--provisioner", provisioner.url, "--no-wait", "--name")
        assert copy.error(*register, "dleta")["code"] == "not_reserved"
        assert copy.paths.store.exists()
        assert removed == ".config" or copy.paths.mail_key.read_text() == beta.paths.mail_key.read_text()

        provisioner.ok("reserve", "delta")
        result = copy.run(*register, "delta", "--json")
        assert result.json["former"]["queued"] == [queued]
        assert queued in result.err
        provisioner.admit(copy)
        assert copy.json("agent", "list")["agents"] == []
        assert copy.error("mail", "get", unread)["code"] == "unknown_id"
        assert copy.paths.mail_key.read_text() != beta.paths.mail_key.read_text()
        assert [path.parent for path in copy.paths.former.rglob("mail.sqlite3")] == [
            copy.home / result.json["former"]["folder"]
        ]
        assert beta.inbox() == [unread]
        assert alpha.inbox() == [queued]
