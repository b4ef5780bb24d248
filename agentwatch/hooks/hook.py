"""`agentwatch hook` and `waiter`: one event on stdin, and perhaps one notice on stdout."""

import os
import sqlite3
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.hooks import fast_path, hosts, notices, pulling, turns
from agentwatch.hooks.hosts import Event
from agentwatch.machine.state import codex_daemon, shells, told
from agentwatch.machine.state.agents import Agents
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.sessions import Sessions
from agentwatch.machine.state.variables import IDENTITY, TEAM_TOKEN
from agentwatch.program import home_folder
from agentwatch.times import SECOND, Clock, system_clock
from agentwatch.wire.encoding import to_json
from agentwatch.wire.fields import Fields


def main(words: Sequence[str], stdin: bytes, clock: Clock = system_clock) -> int:
    """Run the hook. Only a waiter that wakes returns anything but 0. A failure is one line on stderr."""
    try:
        if len(stdin) > fast_path.EVENT_BYTES:
            raise Malformed(f"the event is past the limit of {fast_path.EVENT_BYTES // limits.MIB} MiB")
        host = next((name for name in hosts.HOSTS if name in words or f"--host={name}" in words), None)
        if (event := hosts.read_event(Fields.parse(stdin), host, os.environ)) is None:
            return 0
        home = _home(event, clock)
        if words[0] == "waiter":
            from agentwatch.hooks import waiter

            return waiter.run(home, event, clock)
        if notice := _notice(home, event, clock):
            os.write(sys.stdout.fileno(), to_json(event.output(notice)) + b"\n")
    except Exception as error:
        with suppress(Exception):
            os.write(sys.stderr.fileno(), f"agentwatch: the hook did nothing: {error!a:.300}\n".encode())
    return 0


def _home(event: Event, clock: Clock) -> Home:
    """The home, with the variables that the conversation's own shell has."""
    home = Home(home_folder(), event.shell(os.environ))
    if IDENTITY.is_set(os.environ):
        from agentwatch.machine.registration import adoption

        adoption.adopt(home)
    elif TEAM_TOKEN.is_set(os.environ) and not home.settings.exists():
        pulling.join(home, clock)
    return home


def _notice(home: Home, event: Event, clock: Clock) -> str | None:
    if event.host == hosts.CODEX and home.settings.exists():
        codex_daemon.look_from_hook(home, again=event.moment == hosts.OPENS)
    try:
        return (_in_session if home.is_tunnel else _in_chat)(home, event, clock)
    finally:
        if event.host == hosts.CODEX and event.moment == hosts.CLOSES:
            codex_daemon.forget(home)


def _in_chat(home: Home, event: Event, clock: Clock) -> str | None:
    found = shells.agent_of(home, Agents(home.agents)) if home.mailbox.exists() else None
    if found is None or not event.takes_notice:
        return _untold(home, found.name, event) if found else None
    pulling.pull_if_due(home, clock)
    notice = _untold(home, found.name, event)
    _open_fast_path(home)
    return notice


def _untold(home: Home, agent: str, event: Event) -> str | None:
    if event.moment == hosts.COMPACTS:
        told.forget(home, agent)
    return notices.untold(home, agent, anew=event.moment == hosts.OPENS) if event.takes_notice else None


def _open_fast_path(home: Home) -> None:
    with suppress(OSError, sqlite3.Error):
        state, pulled_at = fast_path.state_of(str(home.store)), home.hook_check.stat().st_mtime
        if notices.are_all_told(home):
            fast_path.open_until(
                str(home.store), state, until=min(pulled_at, time.time()) + limits.HOOK_INTERVAL / SECOND
            )


def _in_session(home: Home, event: Event, clock: Clock) -> str | None:
    found = shells.agent_of(home, sessions := Sessions(home.sessions))
    if found is None:
        return None
    if found.source != "session":  # It runs in no pane of ours, so there is none to call idle.
        return _untold(home, found.name, event)
    session, notice = sessions.require(found.name), None
    is_stop = event.moment == hosts.STOPS
    if not is_stop:
        turns.record(home, session, event, clock())
    try:
        if turns.is_alone_at_work(home, session, event):
            notice = _untold(home, session.name, event)
    finally:
        if is_stop:  # A notice prolongs the turn.
            turns.record(home, session, event._replace(is_idle=event.is_idle and not notice), clock())
    return notice
