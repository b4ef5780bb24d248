import codecs

import pytest

from agentwatch import limits
from tests.support.shell import PROGRAM

GREETING = "héllo 你好 🙂"


def arrived(host):
    return [message["text"] for message in host.get()]


def nothing_was_sent(provisioner, sender):
    return not provisioner.query("SELECT * FROM unread") and not sender.json("mail", "history")["messages"]


def test_a_quoted_here_document_arrives_byte_for_byte(alpha, beta):
    text = 'Run `make` and $(date), "twice", it\'s \\n $HOME\n\n'
    script = f"AGENTWATCH_AGENT=sol '{PROGRAM}' mail send beta/manager --text-file - <<'EOF'\n{text}EOF"
    assert beta.spawn("mail", "get", alpha.sh(script).out.split()[0], "--raw").out == text


def test_a_text_that_looks_like_a_flag(provisioner, alpha, beta):
    for flags in (["--text", "--json"], ["--text", ""], ["--text", " \n"], ["--txt", "hi"], ["--text-file", "-"]):
        assert alpha.run("mail", "send", "beta/manager", *flags).status == 2
    assert nothing_was_sent(provisioner, alpha)
    for flags in (["--text", "- first point"], ["--text=--json"], ["--text=--"], ["--text=-h"], ["--text", "-h is it"]):
        assert " · held · " in alpha.ok("mail", "send", "beta/manager", *flags)
    assert arrived(beta) == ["- first point", "--json", "--", "-h", "-h is it"]


@pytest.mark.parametrize("env", [{"LC_ALL": "C"}, {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}])
def test_any_locale(alpha, beta, env):
    assert alpha.spawn("mail", "send", "beta/manager", "--text", GREETING, **env).status == 0
    assert alpha.spawn("mail", "send", "beta/manager", "--text-file", "-", stdin=GREETING.encode(), **env).status == 0
    assert beta.spawn("mail", "get", **env).out.count(f"\n| {GREETING}\n") == 2


def test_files_as_editors_save_them(alpha, beta, tmp_path):
    text, file = f"{GREETING}\r\nsecond line\r\n", tmp_path / "my note.txt"
    marks = {"utf-8": codecs.BOM_UTF8, "utf-16-le": codecs.BOM_UTF16_LE, "utf-16-be": codecs.BOM_UTF16_BE}
    for data in (text.encode(), *(mark + text.encode(encoding) for encoding, mark in marks.items())):
        file.write_bytes(data)
        alpha.ok("mail", "send", "beta/manager", "--text-file", file)
    assert arrived(beta) == [text] * 4


def test_invalid_utf8_is_refused_naming_the_offset(provisioner, alpha, beta):
    for data, offset in ((b"caf\xe9 au lait", 3), (codecs.BOM_UTF8 + b"caf\xe9!", 6)):
        error = alpha.error("mail", "send", "beta/manager", "--text-file", "-", stdin=data, status=2)
        assert f"offset {offset} is 0xe9" in error["message"]
    assert "offset 3 is 0xe9" in alpha.spawn("mail", "send", "beta/manager", "--text", b"caf\xe9!").err
    assert "No such file" in alpha.error("mail", "send", "beta/manager", "--text-file", "none", status=2)["message"]
    assert nothing_was_sent(provisioner, alpha)


def test_the_limit_of_a_text(provisioner, alpha, beta):
    full = "é" * (limits.TEXT_BYTES // 2)
    error = alpha.error("mail", "send", "beta/manager", "--text", full + "x")
    assert "256 KiB" in error["message"]
    assert "attachments" in error["hint"]
    assert nothing_was_sent(provisioner, alpha)
    alpha.send("beta/manager", full)
    alpha.ok("mail", "send", "beta/manager", "--text-file", "-", stdin=("x" * limits.TEXT_BYTES).encode("utf-16"))
    assert arrived(beta) == [full, "x" * limits.TEXT_BYTES]


def test_mail_to_nobody_is_refused_and_leaves_no_trace(provisioner, alpha, beta, gamma):
    result = alpha.run("mail", "send", "beta/mangaer", "--text", "hi", "--key", "k", "--json")
    assert result.status == 1
    assert result.json["error"]["code"] == "unknown_agent"
    assert result.err == ""
    error = alpha.error("mail", "send", "gamma/scout", "--text", "hi")
    assert error["code"] == "no_link"
    assert "agentwatch link offer gamma" in error["hint"]
    assert alpha.error("mail", "send", "assistant", "--text", "hi")["code"] == "no_link"
    assert nothing_was_sent(provisioner, alpha)
    assert alpha.json("mail", "outbox")["items"] == []
    assert [alpha.send("Beta/Manager", "hi", "--key", "k")] == beta.inbox()


def test_a_key_belongs_to_one_agent_and_one_message(alpha, beta):
    first = alpha.json("mail", "send", "beta/manager", "--text", "go", "--key", "k")
    again = alpha.json("mail", "send", "beta/manager", "--text", "go", "--key", "k")
    assert again == first | {"repeat": True, "sent": [first["sent"][0] | {"repeat": True}]}
    assert first["repeat"] is False
    other = alpha.send("beta/manager", "go", "--key", "k", AGENTWATCH_AGENT="luna")
    assert alpha.error("mail", "send", "beta/coder", "--text", "go", "--key", "k")["code"] == "key_conflict"
    assert beta.inbox() == [first["id"], other]
    assert len({beta.json("mail", "reply", other, "--text", "ok", "--key", "k")["id"] for _ in range(2)}) == 1


def test_a_reply_signs_as_the_agent_that_the_mail_went_to(alpha, beta):
    beta.add_agent("coder")
    id = alpha.send("beta/coder")
    reply = beta.json("mail", "reply", id, "--text", "on it", AGENTWATCH_AGENT="manager")
    assert reply["to"] == "alpha/sol"
    assert reply["thread"] == id
    assert [(message["from"], message["reply_to"]) for message in alpha.get()] == [("beta/coder", id)]
    assert f"mail send beta/coder --thread {id}" in alpha.error("mail", "reply", id, "--text", "me again")["hint"]


class TestOwnAgents:
    @pytest.mark.parametrize("words", ["manager", "beta/manager", f"manager --thread {'0' * 20}"])
    def test_mail_to_them_is_refused_before_any_exchange(self, beta, proxy, words):
        beta.point_at(proxy.url)
        result = beta.run("mail", "send", *words.split(), "--text", "hi", AGENTWATCH_AGENT="coder")
        assert result.status == 1
        assert proxy.connections == 0
        assert result.err == (
            "beta/manager is an agent on this machine. agentwatch mail is for agents on other machines.\n"
            "Talk to your own agents with your platform's own agent messaging.\n"
        )

    def test_the_refusal_names_the_platforms_tool(self, beta):
        def hint(agent):
            return beta.error("mail", "send", agent, "--text", "hi")["hint"].partition("own messaging: ")[2]

        beta.ok("agent", "messaging", "--set", "Tell {agent} at {conversation} {other}")
        beta.ok("agent", "register", "--name", "manager", CURSOR_CONVERSATION_ID="the-newest-chat")
        assert hint("manager") == "Tell manager at the-newest-chat {other}"
        assert hint("coder") == "Tell coder at <coder's conversation id> {other}"

    def test_a_machines_name_alone_gets_a_pointer(self, alpha, beta):
        assert "beta/AGENT" in alpha.run("mail", "send", "beta", "--text", "hi").err
        assert "MACHINE/manager" in alpha.run("mail", "send", "manager", "--text", "hi").err
