"""Typing the notice of new mail into the pane of an idle agent."""

import time
from dataclasses import replace

from agentwatch import limits, logs
from agentwatch.gateway.station import Station
from agentwatch.machine import activity, bells, tmux
from agentwatch.machine.home import Home
from agentwatch.machine.sessions import Session, Sessions
from agentwatch.program import command_line
from agentwatch.times import SECOND


def notice() -> str:
    """It arrives as the user's own words, so it is the same for all mail: a sender can even choose an id's letters."""
    return f"agentwatch: mail waits for this session. The command that reads it: {command_line('mail', 'get')}"


def step(station: Station) -> int | None:
    home, typed, is_waiting = station.home, [], False
    known = list(Sessions(home.sessions))
    alive = tmux.look(session.pane for session in known)
    with station.visit() as machine:
        for session in (session for session in machine.sessions if session in known):
            if session.has_exited != (session.pane not in alive):
                machine.sessions.put(replace(session, has_exited=not session.has_exited))
            can_ring = session.pane in alive and not session.hibernation and _is_idle(home, session)
            ring = bells.due(machine, session) if can_ring else None
            is_attended = ring is not None and not _is_free(home, session)
            if ring and not is_attended:
                with machine.transaction():  # First, or a full disk would have it typed again and again.
                    bells.rang(machine.store, ring, machine.clock())
                tmux.type_text(session.pane, notice())
                typed.append(session)
            bells.set_attended(machine.store, session.name, is_attended)
            is_waiting = is_waiting or is_attended
    if typed:
        time.sleep(limits.ENTER_DELAY / SECOND)
    for session in typed:
        if is_entered := _is_free(home, session):  # Enter would also accept a dialog, or send a person's draft.
            tmux.press_enter(session.pane)
        logs.info("typed", session=session.name, entered=is_entered)
    return SECOND if is_waiting else None


def _is_idle(home: Home, session: Session) -> bool:
    doing = activity.read(home, session)
    return doing is not None and doing.is_idle


def _is_free(home: Home, session: Session) -> bool:
    """Whether, at this moment, keys would reach the agent that said it was idle, and disturb nobody."""
    sight = tmux.look([session.pane]).get(session.pane)
    doing = activity.read(home, session)
    return bool(
        sight and doing and doing.is_idle and not sight.is_attended and 0 < doing.foreground == sight.foreground
    )
