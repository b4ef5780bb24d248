"""`--help` is short, and names what can be used where it is run."""

import re
import sys

import pytest

from agentwatch.cli.core import help
from agentwatch.cli.core.table import ALIASES, COMMANDS
from tests.support.shell import Shell

SAMPLES = {"register", "mail get", "mail prune", "agent register", "session start", "health", "provisioner serve"}


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def listed(shell, **env):
    """The commands that the overview names."""
    output = shell.ok("--help", **env)
    assert len(output) < 2000
    first, others = (re.findall(r"(?m)^  (.*)", part) for part in output.split("\nAlso:\n"))
    names = [re.match(r"[a-z]+( [a-z]+)*", line)[0] for line in first] + others.pop().split(", ")
    for group, _, verbs in (line.rpartition(" ") for line in others):
        names += [f"{group} {verb}" for verb in verbs.split("|")]
    assert set(names) <= set(COMMANDS)
    return names


def test_a_mailbox_machine(alpha):
    names = listed(alpha)
    assert names[:3] == ["agent register", "mail get", "mail reply"]
    assert SAMPLES - set(names) == {"session start", "health", "provisioner serve"}


def test_a_tunnel_machine(taylor):
    names = listed(taylor)
    assert names[0] == "mail get"
    assert SAMPLES - set(names) == {"agent register", "provisioner serve"}


def test_an_empty_home_with_an_identity_is_that_machine(alpha, diskless):
    assert listed(diskless(alpha)()) == listed(alpha)


def test_before_registration_in_a_checkout_that_can_serve(shell):
    assert SAMPLES & set(listed(shell)) == {"register", "provisioner serve"}


def test_before_registration_without_the_server_extra(shell, monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    assert SAMPLES & set(listed(shell)) == {"register"}


def test_a_machine_on_the_provisioners_host_has_both(provisioner, taylor):
    assert {"mail get", "provisioner serve"} <= set(listed(taylor, AGENTWATCH_PROVISIONER_DATA=str(provisioner.data)))


def test_help_works_in_a_home_that_cannot_be_used(shell):
    assert "register" in listed(shell, AGENTWATCH_HOME="~no-such-user", AGENTWATCH_IDENTITY="damaged")


def test_a_group_has_what_is_usable_here_or_else_all(alpha):
    assert "session start" not in alpha.ok("session", "--help")
    assert "session start" in alpha.ok("help", "session", "--all")
    assert "provisioner serve" in alpha.ok("help", "provisioner")


@pytest.mark.parametrize("words", [[], ["--all"], ["mail"], ["mail", "send"], ["mail", "read"], ["hook"]])
def test_help_as_a_command(shell, words):
    assert shell.ok("help", *words) == shell.ok(*words, "--help")


def test_help_on_no_command_is_a_mistake(shell):
    assert shell.error("help", "bogus", status=2)["message"] == "agentwatch bogus is not a command."


def test_help_before_a_send_sends_nothing(alpha, beta):
    for word in ("help", "--help"):
        assert alpha.ok(word, "mail", "send", "beta/manager", "--text", "hi") == alpha.ok("mail", "send", "-h")
    assert beta.inbox() == []


def test_the_short_forms_and_the_aliases_are_those_of_commands():
    for name, (arguments, _) in (help._FOR_AN_AGENT | help._BEFORE_REGISTRATION).items():
        assert all(flag in COMMANDS[name].usage for flag in re.findall(r"--\w+", arguments))
    assert set(ALIASES.values()) <= set(COMMANDS)
    assert not set(ALIASES) & set(COMMANDS)
