"""What a member does and says about the token in its variables."""

import pytest

from tests.support.jobs import add


@pytest.mark.parametrize("state", ["unaware", "aware", "erased"])
def test_a_revoked_member_changes_to_an_older_live_token(crew, alpha, state):
    member = crew.member(newer := crew.token())
    crew.revoke(newer)
    if state == "aware":
        member.run("mail", "inbox")
    if state == "erased":
        crew.until_erased(member)
    member.env |= {"AGENTWATCH_TEAM_TOKEN": None, "AGENTWATCH_TEAM_TOKEN_FILE": str(crew.shared.file)}
    result = member.run("mail", "send", "alpha/sol", "--text", "Back.")
    assert (result.status, result.err) == (0, "")
    assert [mail["from"] for mail in alpha.get()] == [member.address]


def test_a_revocation_is_told_once(crew, queue):
    member = crew.member()
    crew.revoke(crew.shared)
    for words in (("job", "take", queue), ("mail", "send", "alpha/sol", "--text", "hi")):
        result = member.run(*words)
        assert result.status == 1
        assert result.err.count("was revoked") == result.err.count("team join") == 1


def test_a_run_says_once_that_both_variables_are_set(crew, queue, alpha):
    member = crew.member()
    add(alpha, b"a\nb\n")
    result = member.spawn(
        "job", "run", queue, "--idle", "0", "--", "/bin/cat", AGENTWATCH_TEAM_TOKEN_FILE=str(crew.shared.file)
    )
    assert "2 done" in result.out
    assert result.err.count("Both AGENTWATCH_TEAM_TOKEN") == 1
