"""Giving an agent its name."""

from typing import NamedTuple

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
        visit.sync(machine)
        return Registered(Address(machine.name, name), previous)
