"""Who calls a tool. Every session shares the server's settings, so no variable in them may name the agent."""

import os
from collections.abc import Mapping

from agentwatch.errors import NoAgent
from agentwatch.machine.state import claude_status
from agentwatch.machine.state.agents import HOST_VARIABLES, optional_shell_id
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.identity import has_sessions
from agentwatch.wire.names import agent_name

_CLAUDE, _CODEX, _CURSOR = "claude-code", "codex-mcp-client", "cursor"  # As they introduce themselves.


class Callers:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._names: set[str] = set()  # Of those that registered with no conversation id.

    @property
    def are_sessions(self) -> bool:
        return has_sessions(self._home)

    def are_told_apart(self, client: str) -> bool:
        return client in (_CLAUDE, _CODEX) or self._home.is_tunnel

    def home_of(self, client: str, meta: Mapping[str, object]) -> Home:
        """The home, with the variables that a command in the caller's own shell would have."""
        environ = {name: value for name, value in self._home.environ.items() if name != "AGENTWATCH_AGENT"}
        if client == _CLAUDE:  # After /clear, the server goes on with the old variable.
            if present := claude_status.conversation(claude_status.path_of(os.getppid(), environ)):
                environ["CLAUDE_CODE_SESSION_ID"] = present
        elif isinstance(thread := meta.get("threadId"), str):  # Codex sends it with each call.
            environ["CODEX_THREAD_ID"] = thread
        else:  # Any id here is that of whoever started the host.
            environ = {name: value for name, value in environ.items() if name not in HOST_VARIABLES}
        return Home(self._home.root, environ)

    def remember(self, name: str) -> None:
        self._names.add(name)

    def named(self, client: str, home: Home, typed: object) -> Home:
        """The home with the agent's name in it, if nothing else gives that. A host's chats may share one server."""
        if self.are_sessions or optional_shell_id(home.environ):
            if typed is not None:
                raise NoAgent("This host says who calls.", "Leave out agent.")
            return home
        if typed is None and client.lower().startswith(_CURSOR):
            raise NoAgent("This host's chats share one server.", "Call agent_register, and give that name as agent.")
        if typed is None and len(self._names) > 1:
            raise NoAgent("Several agents have registered with this server.", "Call again with your name as agent.")
        name = next(iter(self._names), None) if typed is None else agent_name(str(typed))
        if name and name not in self._names:
            raise NoAgent(f"{name} has not registered with this server.", "Call agent_register with that name.")
        return Home(home.root, {**home.environ, "AGENTWATCH_AGENT": name or ""})
