"""From --from, --since and --before to the messages that they mean."""

from agentwatch import errors
from agentwatch.cli.core.run import Run
from agentwatch.machine.machine import Machine
from agentwatch.machine.operations import lookups
from agentwatch.machine.store import messages
from agentwatch.machine.store.messages import Filter
from agentwatch.machine.tunnel import owners


def chosen(run: Run, machine: Machine) -> Filter:
    args = run.args
    agent = None if args.all_agents else run.visit.agent
    return Filter(
        agent,
        sender=lookups.sender(machine, args.sender) if args.sender else None,
        since=args.since(machine.clock()) if args.since else None,
        before=_place(run, machine, args.before) if args.before else None,
        among=None if agent else owners.open_to(machine, run.visit.named_agent),
    )


def _place(run: Run, machine: Machine, prefix: str) -> int:
    found = messages.find(machine.store, prefix)
    own = found and messages.one(machine.store, found.id, run.visit.agent)
    if own is None:
        raise errors.UnknownId(f"{run.visit.agent} holds no message {prefix}.", "--before takes the id of a message.")
    return own.seq
