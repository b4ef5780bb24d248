"""A printed command runs as it is, in a shell that has no agentwatch on its PATH."""

import pytest

from agentwatch.cli.core.hints import runnable
from agentwatch.program import command_line
from tests.support.printed import line_of


def command_in(words):
    return words.splitlines()[-1].rpartition(": ")[2]


def test_from_registration_to_the_first_mail(provisioner, alpha):
    provisioner.ok("reserve", "delta")
    delta, register = provisioner.host("delta", "manager"), ("register", "--name", "delta", "--no-wait")
    waiting = delta.json(*register, "--provisioner", provisioner.url)
    again = command_in(delta.ok(*register))
    provisioner.ok("approve", waiting["code"], "--fingerprint", waiting["fingerprint"])
    name_an_agent = command_in(delta.sh(again).out).replace("NAME", "manager")
    assert delta.sh(f"CURSOR_CONVERSATION_ID=chat-of-manager {name_an_agent}").status == 0

    assert alpha.sh(command_in(alpha.error("mail", "send", "delta/manager", "--text", "hi")["hint"])).status == 0
    assert delta.sh(command_in(delta.ok("link", "offers"))).status == 0
    alpha.send("delta/manager")
    assert "| hello\n" in delta.sh(line_of("next", delta.ok("wait", "mail"))).out


@pytest.mark.parametrize(
    "words",
    [
        "agentwatch mail is for agents on other machines.",
        "It is a notice from agentwatch itself.",
        "The operator runs: agentwatch provisioner approve CODE",
        "/elsewhere/agentwatch mail get",
        "python -m agentwatch mail get",
    ],
)
def test_what_is_no_command_for_this_shell_stays(words):
    assert runnable(f"{words} Then agentwatch mail get ID") == f"{words} Then {command_line('mail', 'get', 'ID')}"
