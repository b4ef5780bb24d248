"""Waiting until an idle agent is due a ring, by the same policy and budget as any doorbell."""

from collections.abc import Callable

from agentwatch import limits
from agentwatch.hooks import notices
from agentwatch.machine.machine import Machine
from agentwatch.machine.net.client import Connection
from agentwatch.machine.operations import waiting
from agentwatch.machine.state import shells
from agentwatch.machine.state.agents import optional_shell_id
from agentwatch.machine.state.home import Home
from agentwatch.machine.store import wakes
from agentwatch.machine.tunnel import wake_state
from agentwatch.machine.tunnel.wake_state import Ring
from agentwatch.machine.visit import LogReporter, Policy, Visit
from agentwatch.times import Clock
from agentwatch.wire.http.listening import Listener

_POLICY = Policy(pulls_first=True, needs_valid_key=True, lock_wait=limits.HOOK_TIME_LIMIT)


class IdleChat(LogReporter):
    """An idle conversation. `home` has its shell's variables."""

    def __init__(self, home: Home, is_wanted: Callable[[], bool], *, is_new: bool) -> None:
        """One that `is_new` has had no turn in which to see what its first hook told it."""
        super().__init__()
        self._home, self._is_wanted, self._is_new = home, is_wanted, is_new
        self._due_since: int | None = None

    def wait(self, clock: Clock) -> str | None:
        """The notice to wake it with. Raise `OutputFailed` once that is not wanted any more."""
        visit = Visit(self._home, "waiter", _POLICY, clock, Connection(), self)
        visit.start_timeout(limits.WAITER_LIFE)
        return waiting.wait_for(visit, self._look)

    def is_reader_gone(self) -> bool:
        return not self._is_wanted()

    def _look(self, machine: Machine) -> tuple[str | None, Listener]:
        found = shells.agent_of(self._home, machine.agents)
        if found is None or not self._is_wanted():
            return None, Listener()
        ring = wake_state.due(machine, found.name)
        self._due_since = (self._due_since or ring.at) if ring else None
        in_use = machine.agents.chat_in_use(found.name)
        has_moved_on = found.source == "conversation" and in_use != optional_shell_id(self._home.environ)
        # The chat that the agent has moved on to goes first, but it may have ended.
        if ring is None or (has_moved_on and ring.at - (self._due_since or 0) < limits.RING_HOLD):
            return None, Listener(found.name)
        return self._ring(machine, ring), Listener(found.name)

    def _ring(self, machine: Machine, ring: Ring) -> str | None:
        """Mail that a hook has just told of counts as rung for, so the agent is next woken for it by a reminder."""
        unread = [mail for mail in ring.mail if mail.is_unread]
        with machine.transaction():
            wakes.count_ring(machine.store, ring.agent, ring.at)
            is_reminder = all(wakes.was_rung_for(machine.store, mail.id, ring.agent) for mail in unread)
            wake_state.rang(machine.store, ring)
        if not is_reminder and (notice := notices.untold(self._home, ring.agent)):
            return notice
        if unread and (is_reminder or self._is_new):
            return notices.reminder(ring.agent, only_of_questions=False)
        return notices.reminder(ring.agent, only_of_questions=True) if len(unread) < len(ring.mail) else None
