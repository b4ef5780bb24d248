"""Recording whether a session's agent is busy or idle. In doubt it is busy, since only an idle one is typed at."""

import os

from agentwatch import limits
from agentwatch.errors import TmuxFailed
from agentwatch.hooks.hosts import CLAUDE, CLOSES, PROMPTED, Event
from agentwatch.machine.state import claude_status
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.sessions import Session
from agentwatch.machine.tunnel import activity
from agentwatch.machine.tunnel.activity import Activity
from agentwatch.times import MINUTE


def record(home: Home, session: Session, event: Event, now: int) -> None:
    if event.moment == CLOSES:
        activity.forget(home, session, event.conversation)
    if event.moment == CLOSES or event.is_idle is None:
        return
    known = {doing.conversation: doing for doing in activity.of_all(home, session)}
    last = known.pop(event.conversation, None)
    if last and not (last.is_idle or event.is_idle or event.moment == PROMPTED) and abs(now - last.at) < MINUTE:
        return  # One more step of a turn, as most events are. It costs no call to tmux.

    foreground = _foreground(session)
    prompted_at = now if event.moment == PROMPTED else last.prompted_at if last else 0
    status_file = claude_status.path_in_hook(os.environ) if event.host == CLAUDE else ""
    doing = Activity(event.host.name, event.conversation, event.is_idle, foreground, now, prompted_at, status_file)
    activity.write(home, session, doing)
    for other in known.values():
        was_broken_off = event.moment == PROMPTED and abs(now - other.at) > limits.TURN_LONGEST
        if was_broken_off or foreground not in ("", other.foreground):
            activity.forget(home, session, other.conversation)


def is_alone_at_work(home: Home, session: Session, event: Event) -> bool:
    """Whether no other conversation in the pane is busy. If one is, this may be its tool, which gets no mail."""
    return all(doing.is_idle or doing.conversation == event.conversation for doing in activity.of_all(home, session))


def _foreground(session: Session) -> str:
    from agentwatch.machine.tunnel import tmux

    try:
        status = tmux.statuses([session.pane]).get(session.pane)
    except TmuxFailed:
        return ""
    return status.foreground if status else ""
