"""Waiting until an idle agent is due a ring, by the same policy and budget as any doorbell."""

from collections.abc import Callable

from agentwatch import limits
from agentwatch.hooks import notices
from agentwatch.machine.machine import Machine
from agentwatch.machine.net.client import Connection
from agentwatch.machine.operations import waiting
from agentwatch.machine.state.home import Home
from agentwatch.machine.store import wakes
from agentwatch.machine.tunnel import wake_state
from agentwatch.machine.visit import LogReporter, Policy, Visit
from agentwatch.times import Clock
from agentwatch.wire.http.listening import Listener


class _Reporter(LogReporter):
    def __init__(self, is_wanted: Callable[[], bool]) -> None:
        super().__init__()
        self._is_wanted = is_wanted

    def is_reader_gone(self) -> bool:
        return not self._is_wanted()


def wait(
    home: Home, find_agent: Callable[[], str | None], is_wanted: Callable[[], bool], clock: Clock, *, is_new: bool
) -> str | None:
    """The notice to wake the agent with, or None once the conversation has no agent.

    A conversation that `is_new` has had no turn in which to see what its first hook told it.
    """

    def look(machine: Machine) -> tuple[tuple[str | None] | None, Listener]:
        if not (is_wanted() and (agent := find_agent())):
            return (None,), Listener()
        notice = _ring(machine, agent, is_new=is_new)
        return (notice,) if notice else None, Listener(agent)

    policy = Policy(pulls_first=True, needs_valid_key=True)
    visit = Visit(home, "hook", policy, clock, Connection(), _Reporter(is_wanted))
    visit.start_timeout(limits.WAITER_LIFE)
    (notice,) = waiting.wait_for(visit, look) or (None,)
    return notice


def _ring(machine: Machine, agent: str, *, is_new: bool) -> str | None:
    """Mail that a hook has just told of counts as rung for, so the agent is next woken for it by a reminder."""
    ring = wake_state.due(machine, agent)
    if ring is None:
        return None
    with machine.transaction():
        wakes.count_ring(machine.store, agent, ring.at)
        has_new_mail = any(
            mail.is_unread and not wakes.was_rung_for(machine.store, mail.id, agent) for mail in ring.mail
        )
        wake_state.rang(machine.store, ring)
    if has_new_mail and ((notice := notices.untold(machine.home, agent)) or not is_new):
        return notice
    return notices.reminder(agent, only_of_questions=ring.only_reminds)
