"""The machine's half of the exchange: post the outbox, pull the box, and commit each reply whole."""

import time
from collections.abc import Mapping

from agentwatch import limits
from agentwatch.errors import Unreachable
from agentwatch.machine import (
    asking,
    bells,
    build_troubles,
    calls,
    entries,
    intake,
    linking,
    notices,
    outbox,
    receipts,
    requests,
    rosters,
    status,
    uploads,
)
from agentwatch.machine.client import Client
from agentwatch.machine.machine import Machine
from agentwatch.machine.outbox import Queued
from agentwatch.times import SECOND
from agentwatch.version import VERSION
from agentwatch.wire.exchange import REFUSED, Ask, Reply, Wake
from agentwatch.wire.items import Draft
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.reasons import NOT_UPLOADED, Reason
from agentwatch.wire.routes import LINK_ITEMS, RECEIPT, REQUEST, Route

_NOTHING_RINGS = Wake("none", "nothing rings for it any more")


class Findings:
    """What a command's exchanges brought, besides what is in the store."""

    def __init__(self, *, wants_doorbells: bool = False) -> None:
        self.calls: set[str] = set()  # Those that the command itself waits for.
        self.tried: set[str] = set()
        self.refused: dict[Queued, Reason] = {}
        # Why posts have to wait: by their link, or by id for a receipt, which holds up nothing else.
        self.stalled: dict[str | None, Reason] = {}
        self.set_aside: list[str] = []
        self.keys: dict[str, PublicKeys] = {}
        self.moved_to: str | None = None
        self.doorbells: Mapping[str, Wake] | None = {} if wants_doorbells else None

    def why_it_waits(self, queued: Queued) -> str | None:
        reason = self.stalled.get(queued.link) or self.stalled.get(queued.id)
        return reason.words(queued.recipient) if reason else None


def is_owed(machine: Machine, findings: Findings) -> bool:
    """Whether there is something to send that this command has not tried yet."""
    untried = any(queued.id not in findings.tried for queued in outbox.ready(machine.store))
    return untried or receipts.are_owed(machine.store) or bool(_drafts(machine))


def sync(
    machine: Machine, client: Client, findings: Findings, keys_of: tuple[str, ...] = (), wakes_of: tuple[str, ...] = ()
) -> None:
    """Exchange until the box is read and each post has been tried. That is once, unless there is a backlog."""
    store, agents, address = machine.store, machine.agents, machine.settings.provisioner
    deadline = time.monotonic() + limits.SYNC_DEADLINE / SECOND
    tried: set[str] = set()
    stalled, rewinds = findings.stalled, 0
    stalled.clear()
    outbox.drop_calls(store, but=findings.calls)
    drafts = _drafts(machine)
    if not _is_rereading(machine) and (drafts or receipts.are_owed(store)):
        with machine.transaction():
            intake.post_receipts(machine)
            for draft in drafts:
                intake.post(machine, draft)

    while True:
        # While the box is read anew, nobody knows yet which posts it lacks.
        batch = {} if _is_rereading(machine) else outbox.batch(store, tried, stalled)
        names, forecasts = (agents.active, tuple(agents.retired)), bells.forecast_all(machine)
        ask = Ask(VERSION, machine.cursor, tuple(batch.values()), *names, keys_of, wakes_of, address, forecasts)
        ask = ask._replace(troubles=build_troubles.present(machine.home, machine.clock.uncorrected()))
        reply = client.exchange(ask := ask._replace(wants_doorbells=findings.doorbells is not None))
        with machine.transaction():
            _commit(machine, list(batch), ask, reply, findings)
        if reply.rewound:
            rewinds += 1
        else:
            tried.update(queued.id for queued in batch)

        if not reply.more and not outbox.batch(store, tried, stalled):
            findings.tried.update(queued.id for queued in outbox.ready(store))
            uploads.tidy(machine)
            return
        if rewinds > 1 or time.monotonic() > deadline:
            raise Unreachable(f"The exchange with {address} is not finished; the next goes on.")


def is_first_to_meet_the_outage(machine: Machine) -> bool:
    """True once, until an exchange succeeds again."""
    with machine.transaction():
        is_first = machine.store.get("outage") is None
        machine.store.put("outage", "yes")
    return is_first


def _drafts(machine: Machine) -> list[Draft]:
    """What the machine has to tell unasked, besides receipts."""
    return rosters.drafts(machine) + notices.drafts(machine.store, machine.party(), machine.clock())


def _commit(machine: Machine, batch: list[Queued], ask: Ask, reply: Reply, findings: Findings) -> None:
    store, now = machine.store, machine.clock()
    store.drop("outage")
    if reply.rewound:
        status.requeue_all(store)
        store.put("rereading", "yes")
        store.note("rewound")
        machine.cursor = None

    for queued, post, verdict in zip(batch, ask.posts, reply.verdicts, strict=False):  # A `rewound` reply has none.
        if verdict.wake:
            status.set_wake(store, queued.id, verdict.wake)
        if verdict.reason and verdict.state == REFUSED:
            status.fail(store, queued.id, verdict.reason, now)
            findings.refused[queued] = verdict.reason
            if queued.type in LINK_ITEMS and not post.again:
                machine.links.abandon(queued.link, now)
            elif queued.type == REQUEST:
                requests.forget(store, queued.id)
            elif queued.type == RECEIPT and verdict.reason.code == "expired" and not post.again:
                receipts.owe_again(store, Route.of(post.item))
        elif verdict.reason and verdict.reason.code == NOT_UPLOADED:
            uploads.repeat(store, queued.id, now)
        elif verdict.reason:
            findings.stalled.setdefault(queued.id if queued.type == RECEIPT else queued.link, verdict.reason)
    for id in ask.wakes_of:
        status.set_wake(store, id, reply.wakes.get(id, _NOTHING_RINGS))
    findings.keys.update(reply.keys)
    findings.moved_to = reply.moved_to
    if findings.doorbells is not None:
        findings.doorbells = reply.doorbells
    if reply.loop_limits:
        machine.loop_limits = reply.loop_limits

    findings.set_aside += filter(None, (entries.take(machine, entry) for entry in reply.entries))
    if reply.entries:
        machine.cursor = reply.entries[-1].cursor

    if not reply.more:
        store.put("rereading", "no")
        entries.retry_set_aside(machine)
        linking.sign_again_what_was_lost(machine)
        asking.accept_approved(machine)
        status.follow_up_all(store, now)
        uploads.expire_local(store, now)
        notices.silence_the_needless(store)
        outbox.drop_expired(store, machine.links, findings.stalled, now)
        machine.links.forget_lapsed_offers(now)
        requests.forget_old(store, now)
        calls.forget_old(store, now)


def _is_rereading(machine: Machine) -> bool:
    return machine.store.get("rereading") == "yes"
