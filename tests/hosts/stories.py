"""What an agent does in any host."""

import re

from tests.support.shell import PROGRAM

SKILL = "Private mail with agents on other machines"
NOTICE = re.compile(r"agentwatch: 1 new mail waits for \w+: (\w+) from \S+ The command that reads it: ([^\n<]+)")


def registers(turn, name="sam"):
    turn = turn.run(f"{PROGRAM} agent register --name {name}")
    assert f"This shell acts as beta/{name}" in turn.news
    return turn


def is_told(turn, id):
    """Return the command that the notice gives."""
    notice = NOTICE.search(turn.news)
    assert notice, turn.news
    assert notice[1] == id
    return notice[2]


def reads_and_replies(turn, sender, id, command=None):
    """The mail asks "Green?"."""
    turn = turn.run(command or is_told(turn, id))
    assert "| Green?" in turn.news
    turn = turn.run(f"{PROGRAM} mail reply {id} --text 'All green.'")
    assert [mail["text"] for mail in sender.get()] == ["All green."], turn.news
    return turn


def arrives(alpha, beta):
    """A mail for sam, of which the next hook learns, as if half a minute had passed since the last."""
    id = alpha.send("beta/sam", "Green?")
    beta.paths.hook_check.unlink(missing_ok=True)
    beta.paths.hook_calm.unlink(missing_ok=True)
    return id


def is_told_at_work_and_replies(turn, alpha, beta):
    id = arrives(alpha, beta)
    return reads_and_replies(turn.run("true"), alpha, id)


def uses_the_tools(turn, alpha, call):
    """The agent registers by a tool, and is told by a hook, which shows that both know it by one name."""
    turn = call(turn, "agent_register", name="sam")
    assert "beta/sam" in turn.news
    id = alpha.send("beta/sam", "Green?")
    turn = call(turn, "mail_inbox")
    is_told(turn, id)
    turn = call(turn, "mail_get", id=id)
    assert "Green?" in turn.news
    call(turn, "mail_reply", id=id, text="All green.").end()
    assert [mail["text"] for mail in alpha.get()] == ["All green."]
