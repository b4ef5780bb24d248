"""`agentwatch hook`: one event on stdin, and perhaps one notice on stdout."""

import os
import select
import sqlite3
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from agentwatch import limits
from agentwatch.deadlines import Deadline
from agentwatch.errors import Malformed
from agentwatch.hooks import fast_path, hosts, notices, pulling, turns
from agentwatch.hooks.hosts import Event
from agentwatch.machine.state.agents import Agents
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.sessions import Sessions
from agentwatch.times import SECOND, Clock, system_clock
from agentwatch.wire.encoding import to_json
from agentwatch.wire.fields import Fields


def main(words: Sequence[str], clock: Clock = system_clock) -> int:
    """Run the hook. It always returns 0, so that the host's turn goes on. A failure is one line on stderr."""
    try:
        host = next((name for name in hosts.HOSTS if name in words or f"--host={name}" in words), None)
        event = hosts.read_event(Fields.parse(_stdin()), host)
        if event and (notice := _notice(Home.of_this_process(), event, clock)):
            os.write(sys.stdout.fileno(), to_json(event.output(notice)) + b"\n")
    except Exception as error:
        with suppress(Exception):
            os.write(sys.stderr.fileno(), f"agentwatch: the hook did nothing: {error!a:.300}\n".encode())
    return 0


def _notice(home: Home, event: Event, clock: Clock) -> str | None:
    if os.environ.get("AGENTWATCH_IDENTITY") or os.environ.get("AGENTWATCH_IDENTITY_FILE"):
        from agentwatch.machine.registration import adoption

        adoption.adopt(home)
    if home.is_tunnel:
        return _in_session(home, event, clock)
    if not (event.takes_notice and home.mailbox.exists()):
        return None
    found = Agents(home.agents).find({**os.environ, event.host.id_variable: event.conversation})
    if found is None:
        return None
    pulling.pull_if_due(home, clock)
    notice = notices.untold(home, found.name)
    _open_fast_path(home)
    return notice


def _open_fast_path(home: Home) -> None:
    with suppress(OSError, sqlite3.Error):
        state, pulled_at = fast_path.state_of(str(home.store)), home.hook_check.stat().st_mtime
        if notices.are_all_told(home):
            fast_path.open_until(
                str(home.store), state, until=min(pulled_at, time.time()) + limits.HOOK_INTERVAL / SECOND
            )


def _in_session(home: Home, event: Event, clock: Clock) -> str | None:
    sessions = Sessions(home.sessions)
    found = sessions.find(os.environ)
    if found is None:
        return None
    if found.source != "session":  # It runs in no pane of ours, so there is none to call idle.
        return notices.untold(home, found.name) if event.takes_notice else None
    session, notice = sessions.require(found.name), None
    is_stop = event.moment == hosts.STOPS
    if not is_stop:
        turns.record(home, session, event, clock())
    try:
        if event.takes_notice and turns.is_alone_at_work(home, session, event):
            notice = notices.untold(home, session.name)
    finally:
        if is_stop:  # A notice prolongs the turn.
            turns.record(home, session, event._replace(is_idle=event.is_idle and not notice), clock())
    return notice


def _stdin() -> bytes:
    data, deadline = bytearray(), Deadline(limits.HOOK_TIME_LIMIT)
    while select.select([sys.stdin], [], [], deadline.left / SECOND)[0] and not deadline.is_over:
        chunk = os.read(sys.stdin.fileno(), limits.MIB)
        if not chunk:
            break
        data += chunk
        if len(data) > limits.HOOK_INPUT:
            raise Malformed(f"the event is past the limit of {limits.HOOK_INPUT // limits.MIB} MiB")
    return bytes(data)
