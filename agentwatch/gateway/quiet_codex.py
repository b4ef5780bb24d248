"""Telling from its screen that Codex is idle, since it runs no hook before its first prompt."""

from itertools import takewhile

from agentwatch.machine.state.home import Home
from agentwatch.machine.state.sessions import Session
from agentwatch.machine.tunnel import activity, tmux
from agentwatch.machine.tunnel.activity import Activity
from agentwatch.times import system_clock

_BY_SCREEN = ""  # In place of a conversation's id.
_PROGRAMS = ("codex", "node")  # npm's package starts it through Node.js.
_INPUT_SIGN = "› "  # noqa: RUF001
_AT_WORK = "to interrupt"


def observe(home: Home, session: Session, status: tmux.PaneStatus | None) -> None:
    """Record the session as idle for as long as no hook has spoken and the screen shows Codex's input."""
    known = {doing.conversation: doing for doing in activity.of_all(home, session)}
    seen = known.pop(_BY_SCREEN, None)
    foreground = status.foreground if status and status.command in _PROGRAMS else ""
    is_unhooked = foreground and all(doing.foreground != foreground for doing in known.values())
    if is_unhooked and awaits_input(tmux.lines_to_cursor(session.pane)):
        if not (seen and seen.foreground == foreground):
            activity.forget(home, session)  # Whatever ran in the pane before.
            activity.write(home, session, Activity("codex", _BY_SCREEN, True, foreground, system_clock()))
    elif seen:
        activity.forget(home, session, _BY_SCREEN)


def awaits_input(lines: list[str]) -> bool:
    """A dialog marks its choice with the same sign, but hides the cursor, and then there are no lines."""
    paragraph = takewhile(str.strip, reversed(lines))
    return any(line.startswith(_INPUT_SIGN) for line in paragraph) and not any(_AT_WORK in line for line in lines)
