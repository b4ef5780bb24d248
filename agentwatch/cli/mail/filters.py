"""From --from, --since and --before to the messages that they mean."""

from agentwatch import errors
from agentwatch.cli.core.run import Run
from agentwatch.machine.machine import Machine
from agentwatch.machine.operations import lookups
from agentwatch.machine.store import messages
from agentwatch.machine.store.messages import Filter
from agentwatch.machine.tunnel import owners


def chosen(run: Run, machine: Machine) -> Filter:
    """A command need not have all of the flags."""
    given = vars(run.args).get
    agent = None if given("all_agents") else run.visit.agent
    return Filter(
        agent,
        sender=lookups.sender(machine, sender) if (sender := given("sender")) else None,
        since=since(machine.clock()) if (since := given("since")) else None,
        before=_place(run, machine, id) if (id := given("before")) else None,
        among=None if agent else owners.open_to(machine, run.visit.named_agent),
    )


def _place(run: Run, machine: Machine, prefix: str) -> int:
    found = messages.find(machine.store, prefix)
    own = found and messages.one(machine.store, found.id, run.visit.agent)
    if own is None:
        raise errors.UnknownId(f"{run.visit.agent} holds no message {prefix}.", "--before takes the id of a message.")
    return own.seq
