"""Recording whether a session's agent is busy or idle. In doubt it is busy, since only an idle one is typed at."""

from agentwatch import limits
from agentwatch.errors import TmuxFailed
from agentwatch.hooks.hosts import CLOSES, Event
from agentwatch.machine import activity
from agentwatch.machine.activity import Activity
from agentwatch.machine.home import Home
from agentwatch.machine.sessions import Session
from agentwatch.times import MINUTE


def is_from_a_guest(home: Home, session: Session, event: Event, now: int) -> bool:
    """An agent can run another as a tool. That one's turn ends while the pane's own agent is still at work."""
    last = activity.read(home, session)
    if last is None or last.is_idle or last.conversation == event.conversation:
        return False
    return abs(now - last.at) < limits.TURN_LONGEST and last.foreground == _foreground(session)


def record(home: Home, session: Session, event: Event, now: int) -> None:
    if event.moment == CLOSES:
        activity.forget(home, session)
    elif event.is_idle is not None:
        last = activity.read(home, session)
        was_busy = last and not last.is_idle and last.conversation == event.conversation and abs(now - last.at) < MINUTE
        if event.is_idle or not was_busy:  # Most events are one more step of a turn, and cost no call to tmux.
            doing = Activity(event.host.name, event.conversation, event.is_idle, _foreground(session), now)
            activity.write(home, session, doing)


def _foreground(session: Session) -> int:
    from agentwatch.machine import tmux

    try:
        sight = tmux.look([session.pane]).get(session.pane)
    except TmuxFailed:
        return 0
    return sight.foreground if sight else 0
