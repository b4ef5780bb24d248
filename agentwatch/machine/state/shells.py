"""Which agent a shell belongs to."""

from agentwatch.machine.state import codex_daemon
from agentwatch.machine.state.agents import Agents, Found
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.sessions import Sessions


def agent_of(home: Home, known: Agents | Sessions) -> Found | None:
    """The agent of the shell that has the home's variables. A name from Codex's daemon may be another session's."""

    def find(shell: Home) -> Found | None:
        return known.find(shell) if isinstance(known, Sessions) else known.find(shell.environ)

    is_inherited = codex_daemon.may_have_named(home)
    if is_inherited is False:
        return find(home)
    found = find(Home(home.root, {**home.environ, "AGENTWATCH_AGENT": ""}))
    return found if found or is_inherited else find(home)
