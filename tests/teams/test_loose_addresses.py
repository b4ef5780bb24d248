"""A second address with no comma before it is not a text."""


def test_a_forgotten_comma_sends_nothing(crew, alpha, beta):
    member = crew.member()
    for second in ("beta/other", member.address, "crew/news"):
        error = alpha.error("mail", "send", "beta/manager", second, "--quiet", status=2)
        assert "commas" in error["message"]
        assert f'mail send beta/manager,{second} --quiet --text "$TEXT"' in error["hint"]
    assert crew.vm().error("mail", "send", member.address, "alpha/sol", status=2)["code"] == "usage"
    assert beta.inbox() == member.inbox() == []


def test_other_texts_with_a_slash_go(alpha, beta):
    alpha.ok("mail", "send", "beta/manager", "yes/no")
    alpha.ok("mail", "send", "beta/manager", "--text", "beta/other")
    assert [mail["text"] for mail in beta.get()] == ["yes/no", "beta/other"]
