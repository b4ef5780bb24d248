"""Calling gateways, and waiting for their results without the lock."""

from collections.abc import Sequence

from agentwatch import errors, limits
from agentwatch.deadlines import Deadline
from agentwatch.machine.items import intake
from agentwatch.machine.links import linking
from agentwatch.machine.machine import Machine
from agentwatch.machine.net.polling import Poller
from agentwatch.machine.operations import reports
from agentwatch.machine.store import outbox, stored_calls
from agentwatch.machine.visit import Visit
from agentwatch.times import SECOND
from agentwatch.wire import guards
from agentwatch.wire.fields import Fields
from agentwatch.wire.gateway.calls import Call, read_result
from agentwatch.wire.http.listening import Listener
from agentwatch.wire.items import Draft
from agentwatch.wire.links import Link
from agentwatch.wire.names import Address
from agentwatch.wire.routes import CALL

Outcome = Fields | errors.AgentwatchError


def one(visit: Visit, name: str, call: Call, *, allow_secret: bool = False) -> Fields:
    call.check()
    with visit.open() as machine:
        if not allow_secret:
            guards.refuse_secret(" ".join((*call.words, call.text)), machine.keys)
        if name == machine.name:
            raise errors.Usage(f"{name} is this machine.", "For a board of its own, run bd in the project's folder.")
        visit.sync(machine)
        waiting = Waiting(visit, machine, [link_to(machine, name)], call)
    (outcome,) = waiting.outcomes().values()
    if isinstance(outcome, errors.AgentwatchError):
        raise outcome
    return outcome


def link_to(machine: Machine, name: str) -> Link:
    """A link to the machine's gateway. Any will do, since a gateway counts the grants of all the caller's links."""
    link = linking.named(machine, name)[0]
    if link.user is None:
        raise errors.NoGateway(f"{name} is a mailbox machine, which has neither sessions nor boards.")
    return link


class Waiting:
    """One call to each of some machines. Make it in a visit that has pulled, and ask for `outcomes` after that."""

    def __init__(self, visit: Visit, machine: Machine, links: Sequence[Link], call: Call) -> None:
        self._visit, self._call = visit, call
        self._deadline = Deadline(limits.CALL_LIFE + limits.CALL_RETURN)
        self._open: dict[str, Link] = {}
        self._outcomes: dict[str, Outcome] = {}
        if links:
            visit.require_provisioner()
            body, agent = call.body(machine.clock() + limits.CALL_LIFE), visit.named_agent or ""
            with machine.transaction():
                for link in links:
                    draft = Draft(CALL, link.party(), agent=agent, link=link.id, body=body, text=call.text)
                    self._open[intake.post(machine, draft).route.id] = link
            visit.findings.calls.update(self._open)
            self._exchange(machine)

    def outcomes(self) -> dict[str, Outcome]:
        """Wait for the results, and return them by machine."""
        visit, poller = self._visit, Poller(self._deadline)
        try:
            while self._open:
                poller.wait(self._client, self._position, Listener())
                with visit.open() as machine:
                    self._exchange(machine)
        except errors.AgentwatchError as error:  # The calls are out, whatever went wrong here.
            self._give_up(error.message)
        return self._outcomes

    def _exchange(self, machine: Machine) -> None:
        visit = self._visit
        visit.sync(machine)
        unsent = {queued.id for queued in outbox.pending(machine.store)}
        for id, link in list(self._open.items()):
            stall = visit.findings.stalls.of_link(link.id) if id in unsent and visit.synced else None
            if reason := reports.take_refusal(visit, id) or stall:
                self._settle(id, reason.error(Address(link.machine)))
            elif (text := stored_calls.result(machine.store, id, link.id)) is not None:
                try:
                    self._settle(id, read_result(text, link.machine))
                except errors.AgentwatchError as error:
                    self._settle(id, error)
        if self._deadline.is_over:
            self._give_up(visit.outage_words or "It may have gone to sleep just now.")
        outbox.drop_calls(machine.store, but=visit.findings.calls)
        self._client, self._position = visit.connection.client(machine), machine.position

    def _give_up(self, cause: str) -> None:
        for id, link in list(self._open.items()):
            silence = f"No result came from the gateway of {link.machine} in {limits.CALL_LIFE // SECOND} s. {cause}"
            if self._call.is_write:
                self._settle(id, errors.OutcomeUnknown(f"{silence} The write may have happened."))
            else:
                self._settle(id, errors.Timeout(silence, "Try again."))

    def _settle(self, id: str, outcome: Outcome) -> None:
        self._outcomes[self._open.pop(id).machine] = outcome
        self._visit.findings.calls.discard(id)
