"""Finding the message, the thread or the sender that a caller names, and saying why if there is none."""

from collections.abc import Sequence

from agentwatch import errors, limits
from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import reading
from agentwatch.machine.store import messages, threads
from agentwatch.machine.store.messages import Message
from agentwatch.machine.store.threads import Showing, Thread
from agentwatch.machine.tunnel import wake_state
from agentwatch.machine.visit import BACKLOG, Visit
from agentwatch.wire.http.exchange import Wake
from agentwatch.wire.names import NOTICES, Address
from agentwatch.wire.reasons import Reason


def message(visit: Visit, machine: Machine, prefix: str) -> Message:
    """The one that an id names: the agent's own, if it has one. The visit then acts for that message's agent."""
    found = reading.find(machine, prefix, visit.named_agent)
    if found is None:
        raise unknown(visit, machine, [prefix])
    visit.acts_for = found.agent
    return found


def own_mail(visit: Visit, machine: Machine, prefix: str) -> Message:
    named = message(visit, machine, prefix)
    if mail := messages.sent(machine.store, named.id):
        return mail
    raise errors.Usage(f"{named.id} is not a mail that this machine sent.", "Give the id that its send printed.")


def unknown(visit: Visit, machine: Machine, ids: list[str]) -> errors.AgentwatchError:
    """The error for ids that the store lacks."""
    subject = f"{', '.join(ids)} {'is' if len(ids) == 1 else 'are'}"
    if all(messages.any_pruned(machine.store, id) for id in ids):
        return errors.UnknownId(f"{subject} no longer here: mail prune deleted it.", "Its sender may still have it.")
    if not visit.synced:
        visit.is_outage_told = True
        if isinstance(visit.outage, errors.DiskFull):
            return visit.outage
        hint = "The mail may be waiting at the provisioner. Run the command again in a while."
        return errors.Unreachable(f"{subject} not on this machine yet. {visit.outage_words or BACKLOG}", hint)
    where = f"{visit.found.name}'s mailbox" if visit.found else "any agent's mailbox on this machine"
    for_any_shell = "Check the id. Mail that nobody pulled leaves the provisioner after 7 days."
    return errors.UnknownId(f"{subject} not waiting in {where}.", None if visit.found else for_any_shell)


def thread(visit: Visit, machine: Machine, prefix: str) -> Thread:
    found = threads.find(machine.store, visit.agent, prefix)
    if found is None:
        visit.require_provisioner()
        raise errors.UnknownId(f"{visit.agent} holds no thread {prefix}.")
    return found


def sender(machine: Machine, named: Address) -> Address:
    """Refuse an agent's name in place of a machine's, which would match nothing for ever."""
    known = (machine.name, NOTICES, *(link.machine for link in machine.links))
    if not (named.agent or named.machine in known or messages.has_any_from(machine.store, named.machine)):
        raise errors.Usage(f"No machine named {named} is known here.", f"For an agent, write --from MACHINE/{named}.")
    return named


def status(visit: Visit, prefix: str) -> tuple[Message, Reason | None]:
    """A mail with its latest state, and why it failed or waits."""
    with visit.open(wanted=[prefix]) as machine:
        mail = message(visit, machine, prefix)
        if mail.folder == messages.COPY:  # The machine may have the mail itself, which knows more.
            mail = messages.find(machine.store, mail.id) or mail
        if mail.purpose == "job" and (job := messages.sent(machine.store, mail.id)):
            mail = job
        if mail.purpose:
            return _with_its_lease(visit, machine, mail), mail.reason or stall(visit, mail)
        local = messages.sent(machine.store, mail.id) if machine.is_tunnel and mail.link is None else None
        if local:
            wake_state.forecast_local(machine, local, has_gateway=visit.has_gateway)
            mail = messages.refreshed(machine.store, local)
        elif mail.folder == messages.OUT and mail.state in ("held", "delivered"):
            visit.sync(machine, wakes_of=(mail.id,))
            mail = messages.refreshed(machine.store, mail)
    return mail, mail.reason or stall(visit, mail)


def _with_its_lease(visit: Visit, machine: Machine, mail: Message) -> Message:
    if (mail.purpose, mail.state) != ("job", "held"):
        return mail
    visit.findings.wants_taken = True
    visit.sync(machine)
    return shown_state(visit, messages.refreshed(machine.store, mail))._replace(wake=None)


def shown_state(visit: Visit, job: Message) -> Message:
    """The job, with the state `taken` if the last exchange found it so."""
    return job._replace(state="taken") if job.state == "held" and job.id in visit.findings.taken else job


def stall(visit: Visit, mail: Message) -> Reason | None:
    """Why the last exchange left a mail queued, if it knows."""
    stalls = visit.findings.stalls
    return (stalls.of_link(mail.link) or stalls.of_posts.get(mail.id)) if mail.state == "queued" else None


def wake(mail: Message) -> Wake:
    """The last that is known of what brings the recipient to a mail."""
    if mail.folder == messages.OUT and mail.state == "queued":
        return Wake("none", "the provisioner does not hold the mail yet")
    if mail.folder != messages.COPY and mail.wake and mail.state in ("held", "delivered"):
        return mail.wake
    return Wake("none", "")


def showing(machine: Machine, shown: Sequence[Message]) -> Showing:
    """The messages, and the participants whom they introduce. In a thread of two there is nobody to introduce."""
    places = {(each.agent, each.thread) for each in shown}
    named = {place: threads.participants(machine.store, *place)[: limits.PARTICIPANTS] for place in places}
    return Showing(shown, {place: everyone for place, everyone in named.items() if len(everyone) > 2})
