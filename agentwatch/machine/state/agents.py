"""The agents of this machine, and which of them a shell belongs to."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from agentwatch import limits, statefile
from agentwatch.errors import UnknownAgent, Usage
from agentwatch.times import MINUTE
from agentwatch.wire import agent_lists
from agentwatch.wire.agent_lists import Description, Descriptions
from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import Fields
from agentwatch.wire.names import AGENT, agent_name

HOST_VARIABLES = ("CURSOR_CONVERSATION_ID", "CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID", "COPILOT_AGENT_SESSION_ID")

_HOST_ID = re.compile(r"[A-Za-z0-9-]{8,128}")
_SHELL_ID = re.compile(rf"{_HOST_ID.pattern}(\+{_HOST_ID.pattern})*")
_IF_MOVED = "no mail is lost, but each agent has to run agentwatch agent register again"


class Found(NamedTuple):
    name: str
    source: str  # env, conversation, session or default


class Conversation(NamedTuple):
    agent: str
    registered_at: int


def shell_id(environ: Mapping[str, str]) -> str:
    """Identify the shell by all its conversation ids, since hosts leak their variables into what they start."""
    ids = {name: value for name in HOST_VARIABLES if (value := environ.get(name, "").strip())}
    otherwise = "In a shell with no conversation id, set AGENTWATCH_AGENT=NAME for each command."
    if not ids:
        raise Usage(f"This shell has no conversation id: none of {', '.join(HOST_VARIABLES)} is set.", otherwise)
    for name, value in ids.items():
        if not _HOST_ID.fullmatch(value):
            raise Usage(f"{name} is not an id of 8 to 128 characters of A-Z, a-z, 0-9 and -.", otherwise)
    return "+".join(ids.values())


def optional_shell_id(environ: Mapping[str, str]) -> str | None:
    try:
        return shell_id(environ)
    except Usage:
        return None


def named_in(environ: Mapping[str, str]) -> Found | None:
    typed = environ.get("AGENTWATCH_AGENT", "").strip()
    try:
        return Found(agent_name(typed), "env") if typed else None
    except Usage as error:
        raise Usage(f"AGENTWATCH_AGENT: {error.message}", error.hint) from None


def filled_in(tool: str, name: str, chat: str | None) -> str:
    """Fill an agent and its chat into the template that `agent messaging` has set."""
    conversation = chat.partition("+")[0] if chat else f"<{name}'s conversation id>"  # Of several, the first host's.
    return tool.replace("{agent}", name).replace("{conversation}", conversation)


class Agents:
    """`agents.json`. Changes reach the file with `save`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.last_active: dict[str, int | None] = {}  # To the minute. None if mail is all that named the agent.
        self.conversations: dict[str, Conversation] = {}  # The one unused longest comes first.
        self.retired: list[str] = []
        self._descriptions: Descriptions = {}  # Cleared ones too, so that an older text cannot come back.
        statefile.read(path, self._load, _IF_MOVED)
        self._saved = self._to_json()

    @property
    def active(self) -> tuple[str, ...]:
        """The agents that have run a command. Mail from elsewhere cannot make an agent reachable."""
        return tuple(name for name, at in self.last_active.items() if at is not None)

    @property
    def has_descriptions(self) -> bool:
        """Whether any agent has one, or had one that others may still show."""
        return bool(self._descriptions)

    @property
    def described(self) -> Descriptions:
        """The descriptions that other machines are shown, the newest first.

        Cleared ones come last. They tell the machine's other runs that their texts are outdated.
        """
        return dict(sorted(self._descriptions.items(), key=lambda each: not each[1].text)[: limits.DESCRIBED])

    def describe(self, name: str, text: str, now: int) -> None:
        before = self._descriptions.get(name)
        if before is None or before.text != text:
            self.learn(name, Description(text, max(now, before.at + 1) if before else now))

    def learn(self, name: str, description: Description) -> None:
        """Take a description, such as one from another run of this machine, unless a later one is known."""
        if name not in self.retired and description.at > self._descriptions.get(name, Description("", -1)).at:
            known = self._descriptions | {name: description}
            self._descriptions = dict(sorted(known.items(), key=lambda each: -each[1].at)[: 2 * limits.DESCRIBED])

    def find(self, environ: Mapping[str, str]) -> Found | None:
        if found := named_in(environ):
            return found
        conversation = self.conversations.get(optional_shell_id(environ) or "")
        return Found(conversation.agent, "conversation") if conversation else None

    def act_as(self, name: str, now: int, shell: str | None = None) -> None:
        if name not in self.last_active and len(self.last_active) >= limits.AGENTS:
            self._forget_the_idlest()
        self.last_active[name] = now - now % MINUTE
        self.retired = [retired for retired in self.retired if retired != name]
        if shell in self.conversations:
            self.conversations[shell] = self.conversations.pop(shell)

    def note_mail_for(self, name: str) -> None:
        if name not in self.retired and len(self.last_active) < limits.AGENTS:
            self.last_active.setdefault(name, None)

    def register(self, shell: str, name: str, now: int) -> str | None:
        """Bind a shell to an agent. Return the name that the shell had before."""
        self.act_as(name, now)
        before = self.conversations.pop(shell, None)
        self.conversations[shell] = Conversation(name, now)
        if len(self.conversations) > limits.CONVERSATIONS:
            owners = [conversation.agent for conversation in self.conversations.values()]
            ids = list(self.conversations)[:-1]
            spare = (id for id in ids if owners.count(self.conversations[id].agent) > 1)
            del self.conversations[next(spare, ids[0])]
        return before.agent if before else None

    def remove(self, name: str) -> None:
        if name not in self.last_active and name not in self.retired:
            raise UnknownAgent(f"This machine has no agent named {name}.", "agentwatch agent list shows its agents.")
        self.last_active.pop(name, None)
        if before := self._descriptions.get(name):
            self._descriptions[name] = Description("", before.at + 1)
        self.conversations = {id: found for id, found in self.conversations.items() if found.agent != name}
        self.retired = list(dict.fromkeys([*self.retired, name]))[-limits.AGENTS :]

    def chat_in_use(self, name: str) -> str | None:
        """The id of the agent's shell that last registered or ran a command."""
        return next((id for id, found in reversed(self.conversations.items()) if found.agent == name), None)

    def newest_chat(self, name: str) -> str | None:
        """The id that the agent registered last."""
        shells = [(found.registered_at, id) for id, found in self.conversations.items() if found.agent == name]
        return max(shells)[1] if shells else None

    def hand_off(self, name: str, tool: str | None) -> str | None:
        """How to reach the agent's chat in use."""
        chat = self.chat_in_use(name)
        return filled_in(tool or "the chat of {agent} has the id {conversation}", name, chat) if tool or chat else None

    def save(self) -> None:
        state = self._to_json()
        if state != self._saved:
            statefile.write(self._path, state)
            self._saved = state

    def _forget_the_idlest(self) -> None:
        """Drop the agent that was idle longest. The provisioner keeps its name if it has a doorbell or unread mail."""
        in_chats = {conversation.agent for conversation in self.conversations.values()}
        del self.last_active[min(self.last_active, key=lambda name: (name in in_chats, self.last_active[name] or 0))]

    def _load(self, fields: Fields) -> None:
        fields.require("agents", "conversations")
        for agent in fields.children("agents", limits.AGENTS):
            self.last_active[agent.text("name", AGENT)] = agent.optional_number("last_active")
        for shell in fields.children("conversations"):
            conversation = Conversation(shell.text("agent", AGENT), shell.number("registered_at"))
            self.conversations[shell.text("id", _SHELL_ID)] = conversation
        self.retired = list(fields.texts("retired", AGENT, limits.AGENTS))
        self._descriptions = agent_lists.descriptions_in(fields)

    def _to_json(self) -> Json:
        return {
            "agents": [{"name": name, "last_active": at} for name, at in self.last_active.items()],
            "conversations": [{"id": id, **found._asdict()} for id, found in self.conversations.items()],
            "retired": list(self.retired),
        } | agent_lists.descriptions_to_json(self._descriptions)
