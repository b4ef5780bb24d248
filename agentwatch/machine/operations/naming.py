"""Giving an agent its name."""

from contextlib import suppress
from typing import NamedTuple

from agentwatch.errors import DiskFull
from agentwatch.machine.state import told
from agentwatch.machine.store import messages
from agentwatch.machine.visit import Visit
from agentwatch.wire.names import Address


class Registered(NamedTuple):
    address: Address
    previous: str | None  # The name that the conversation had before.


def register(visit: Visit, name: str, shell: str | None) -> Registered:
    """Make the agent reachable. With a shell's id, that conversation's commands, hooks and tools then act as it."""
    with visit.open() as machine:
        if machine.is_tunnel:
            machine.user_of(name)  # No other name may become one of its agents.
        machine.agents.act_as(name, machine.clock())
        previous = machine.agents.register(shell, name, machine.clock()) if shell else None
        machine.agents.save()
        if shell and previous != name:  # What an earlier conversation was told, this one has not heard.
            told.forget(machine.home, name)
            with suppress(DiskFull), machine.transaction():
                messages.forget_announcements(machine.store, name)
        visit.sync(machine)
        return Registered(Address(machine.name, name), previous)
