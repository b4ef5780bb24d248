"""Names of machines and agents: strict on the wire, forgiving where people type them."""

import re
from typing import NamedTuple

from agentwatch import limits
from agentwatch.errors import Usage

MACHINE = re.compile(r"[a-z0-9][a-z0-9-]{0,31}")  # No leading dash: it starts an argument.
AGENT = re.compile(r"[a-z0-9-]{1,32}")
TEAM = re.compile(rf"[a-z0-9][a-z0-9-]{{0,{limits.TEAM_NAME_CHARS - 1}}}")
AGENT_ADDRESS = re.compile(f"{MACHINE.pattern}/{AGENT.pattern}")
PROJECT = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")  # Often the name of a repository.
ADDRESS = re.compile(f"{MACHINE.pattern}(/{AGENT.pattern})?")

ASSISTANT = "assistant"
NOTICES = "agentwatch"
RESERVED = (ASSISTANT, NOTICES)  # Mail from these names is trusted differently, so no machine may take them.

BOARD = "board"  # On a tunnel machine, the sender of notices about tasks. No session may take the name.
GATEWAY = "*"  # In a long poll, in place of an agent's name.

# What clings to a word that was pasted out of JSON, Markdown or a sentence.
WRAPPING = " \t\r\n\u00a0\ufeff\u200b\"'`\u2018\u2019\u201c\u201d,.;[]<>()"


class Address(NamedTuple):
    machine: str
    agent: str = ""  # Empty for the machine itself.

    def __str__(self) -> str:
        return f"{self.machine}/{self.agent}" if self.agent else self.machine

    @classmethod
    def of(cls, text: str) -> "Address":
        """Split an address that is known to be valid."""
        return cls(*text.split("/"))


CHAT = Address(ASSISTANT, "chat")  # The assistant connector's one agent.


def tidy(typed: str) -> str:
    return typed.strip(WRAPPING).lower()


def machine_name(typed: str) -> str:
    if not MACHINE.fullmatch(name := tidy(typed)):
        raise Usage(
            f"{typed!r} is not a machine name.",
            "Use 1 to 32 characters of a-z, 0-9 and -, and do not start with -.",
        )
    return name


def team_name(typed: str) -> str:
    if not TEAM.fullmatch(name := tidy(typed)):
        raise Usage(
            f"{typed!r} is not a team's name.",
            f"Use 1 to {limits.TEAM_NAME_CHARS} characters of a-z, 0-9 and -, and do not start with -.",
        )
    return name


def agent_name(typed: str, what: str = "an agent name") -> str:
    """Validate a typed agent name. The names of sessions and users have the same form."""
    if not AGENT.fullmatch(name := tidy(typed)):
        raise Usage(f"{typed!r} is not {what}.", "Use 1 to 32 characters of a-z, 0-9 and -.")
    return name


def agent_address(typed: str, home: str | None = None) -> Address:
    """Read MACHINE/AGENT. A bare name is an agent of the machine `home`, if there is one."""
    machine, slash, agent = tidy(typed).partition("/")
    if slash:
        return Address(machine_name(machine), agent_name(agent))
    if home is None or any(mark in machine for mark in "@:"):  # As in an email address, or for scp.
        raise Usage(f"{typed!r} is not an agent's address.", "Write it as MACHINE/AGENT.")
    return CHAT if machine == ASSISTANT else Address(home, agent_name(machine))


def user_address(typed: str) -> Address:
    """Read MACHINE or MACHINE/USER."""
    machine, slash, user = tidy(typed).rstrip("/").partition("/")
    return Address(machine_name(machine), agent_name(user, "a user's name") if slash else "")


def project_name(typed: str) -> str:
    if not PROJECT.fullmatch(name := tidy(typed)):
        raise Usage(f"{typed!r} is not a project's name.", "Use up to 64 characters of a-z, 0-9, ., _ and -.")
    return name


def board_address(typed: str) -> tuple[str, str]:
    machine, slash, project = tidy(typed).rstrip("/").partition("/")
    if not slash:
        raise Usage(
            f"{typed!r} is not a board.", "Write MACHINE/PROJECT. agentwatch board projects MACHINE lists them."
        )
    return machine_name(machine), project_name(project)


def channel_address(typed: str) -> Address:
    team, slash, name = tidy(typed).partition("/")
    if not slash:
        raise Usage(f"{typed!r} is not a topic or a queue.", "Write it as TEAM/NAME.")
    return Address(team_name(team), agent_name(name, "the name of a topic or a queue"))
