"""Hints and listings that have to say what is so."""

from agentwatch.times import HOUR
from tests.support.world import link


def test_a_link_whose_other_end_was_revoked_says_so_and_fails_no_check(provisioner, alpha, beta):
    provisioner.ok("revoke", "beta")
    assert [each["ended"] for each in alpha.json("link", "list")["links"]] == ["revoked"]
    assert "ended: the operator revoked beta" in alpha.ok("link", "list")
    (finding,) = (each for each in alpha.json("doctor")["checks"] if each["check"] == "links")
    assert finding["state"] == "warning"
    assert "registers again" in alpha.error("mail", "send", "beta/manager", "--text", "hi")["hint"]
    assert alpha.sh(finding["fix"].partition(": ")[2]).status == 0
    assert alpha.links() == []


def test_a_machine_in_place_of_an_address_gets_its_agents(alpha, beta):
    beta.send("alpha/sol")
    alpha.inbox()
    error = alpha.error("mail", "send", "beta", "--text", "hi", status=2)
    assert error["message"] == "beta is a machine, and mail goes to one of its agents."
    assert error["hint"] == "Write beta/AGENT. Known here: beta/manager"


def test_a_real_email_address_gets_the_right_form(alpha):
    error = alpha.error("mail", "send", "manager@example.org", "--text", "hi", status=2)
    assert error["hint"] == "Write it as MACHINE/AGENT."


def test_the_hint_for_an_unknown_agent_names_only_a_command_that_works(alpha, beta, taylor):
    def hint():
        return alpha.error("mail", "send", "beta/mangaer", "--text", "hi")["hint"]

    assert alpha.sh(hint().rpartition(": ")[2]).status == 0
    alpha.send("beta/manager")
    assert "Known here: manager." in hint()
    assert "session list" not in hint() + beta.error("mail", "send", "taylor/nobody", "--text", "hi")["hint"]


def test_a_backslash_and_an_n_go_as_typed_with_a_note(alpha, beta):
    assert "For a newline" in alpha.run("mail", "send", "beta/manager", "--text", r"a\nb").err
    assert [mail["text"] for mail in beta.get()] == [r"a\nb"]


def test_a_second_wait_mentions_the_mail_that_the_first_listed(alpha, beta):
    alpha.send("beta/manager")
    assert "still unread" not in beta.ok("wait", "mail")
    assert "still unread, from an earlier wait (1 mail): " in beta.run("wait", "mail", "--timeout", "0").err
    alpha.send("beta/manager")
    assert beta.json("wait", "mail")["announced_before"] == 1


def test_the_limit_on_offers_says_when_to_try_again(provisioner, alpha, beta, gamma):
    provisioner.ok("limits", "offers_per_hour=1")
    assert alpha.error("link", "offer", "gamma")["hint"].startswith("Try again after 20")
    provisioner.advance(HOUR)
    link(alpha, gamma)
