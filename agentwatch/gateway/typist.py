"""Typing the notice of new mail into the pane of an idle agent."""

import time

from agentwatch import limits, logs
from agentwatch.doorbell.forecasts import ATTENDED, BUSY, DRAFT, UNHOOKED
from agentwatch.gateway import drafts, quiet_codex
from agentwatch.gateway.station import Station
from agentwatch.hooks import notices
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.sessions import Session, Sessions
from agentwatch.machine.store import wakes
from agentwatch.machine.tunnel import activity, tmux, wake_state
from agentwatch.machine.tunnel.wake_state import Ring
from agentwatch.times import SECOND


def step(station: Station) -> int | None:
    home, typed, is_waiting = station.home, [], False
    known = list(Sessions(home.sessions))
    alive = tmux.statuses(session.pane for session in known)
    with station.visit() as machine:
        for session in (session for session in machine.sessions if session in known):
            if session.has_exited != (session.pane not in alive):
                machine.sessions.put(session._replace(has_exited=not session.has_exited))
            if session.hibernation:
                continue
            obstacle, ring = _obstacle(home, session, alive.get(session.pane)), wake_state.due_in(machine, session)
            if ring and not (obstacle := obstacle or _obstacle_to_typing(home, session)):
                with machine.transaction():  # First, so that the budget ends the typing whatever else fails.
                    wakes.count_ring(machine.store, session.name, machine.clock())
                tmux.type_text(session.pane, notices.reminder(only_of_questions=ring.only_reminds) + " ")
                typed.append((session, ring))
            # That a pane is in use is news only for mail that waits for it.
            wake_state.set_obstacle(machine.store, session.name, obstacle if ring or obstacle == UNHOOKED else None)
            is_waiting = is_waiting or bool(ring and obstacle == ATTENDED)
    if typed:
        time.sleep(limits.ENTER_DELAY / SECOND)
    for session, ring in typed:
        _enter(station, session, ring)
    return SECOND if is_waiting else None


def _enter(station: Station, session: Session, ring: Ring) -> None:
    """Press Enter, unless by now that might accept a dialog or send a person's draft. Then the mail waits."""
    obstacle = _obstacle_now(station.home, session)
    if obstacle is None:
        tmux.press_enter(session.pane)
        with station.visit() as machine, machine.transaction():
            wake_state.rang(machine.store, ring)
    logs.info("typed", session=session.name, entered=obstacle is None)


def _obstacle_to_typing(home: Home, session: Session) -> str | None:
    status = tmux.statuses([session.pane]).get(session.pane)
    if (obstacle := _obstacle(home, session, status)) or status is None:
        return obstacle
    return DRAFT if drafts.may_be_in_pane(home, session, status) else None


def _obstacle_now(home: Home, session: Session) -> str | None:
    return _obstacle(home, session, tmux.statuses([session.pane]).get(session.pane))


def _obstacle(home: Home, session: Session, status: tmux.PaneStatus | None) -> str | None:
    """Why keys might not reach the agent that said it was idle, or would disturb someone."""
    quiet_codex.observe(home, session, status)
    doing = activity.read(home, session)
    if not (status and doing and doing.foreground and doing.foreground == status.foreground):
        return UNHOOKED
    return BUSY if not doing.is_idle else ATTENDED if status.is_attended else None
