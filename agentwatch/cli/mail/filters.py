"""From --from, --since, --thread and --before to the messages that they mean."""

from agentwatch import errors
from agentwatch.cli.core.run import Run
from agentwatch.machine.machine import Machine
from agentwatch.machine.store import messages, threads
from agentwatch.machine.store.messages import Filter
from agentwatch.machine.tunnel import owners
from agentwatch.wire.names import NOTICES, Address


def chosen(run: Run, machine: Machine) -> Filter:
    """A command need not have all of the flags."""
    given = vars(run.args).get
    agent = None if given("all_agents") else run.agent
    return Filter(
        agent,
        sender=_sender(machine, sender) if (sender := given("sender")) else None,
        thread=_thread(run, machine, prefix) if (prefix := given("thread")) else None,
        since=since(machine.clock()) if (since := given("since")) else None,
        before=_place(run, machine, id) if (id := given("before")) else None,
        among=None if agent else owners.open_to(machine, run.named_agent),
    )


def _sender(machine: Machine, sender: Address) -> Address:
    """An agent's name in place of a machine's would match nothing, for ever."""
    known = (machine.name, NOTICES, *(link.machine for link in machine.links))
    is_heard_of = "SELECT 1 FROM messages WHERE instr(sender, ?) = 1 LIMIT 1"  # As the writer of a copy.
    if not (sender.agent or sender.machine in known or machine.store.value(is_heard_of, f"{sender}/")):
        raise errors.Usage(f"No machine named {sender} is known here.", f"For an agent, write --from MACHINE/{sender}.")
    return sender


def _thread(run: Run, machine: Machine, prefix: str) -> str:
    found = threads.find(machine.store, run.agent, prefix)
    if found is None:
        run.require_provisioner()
        raise errors.UnknownId(f"{run.agent} holds no thread {prefix}.")
    return found.id


def _place(run: Run, machine: Machine, prefix: str) -> int:
    found = messages.find(machine.store, prefix)
    own = found and messages.one(machine.store, found.id, run.agent)
    if own is None:
        raise errors.UnknownId(f"{run.agent} holds no message {prefix}.", "--before takes the id of a message.")
    return own.seq
