"""What needs the operator's attention. The dashboard, `provisioner status`, alerts and metrics all ask here."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Connection, case, func, select

from agentwatch import limits
from agentwatch.doorbell import policy
from agentwatch.errors import Damaged
from agentwatch.provisioner import rings, settings
from agentwatch.provisioner.storage.tables import doorbells, machines, unread
from agentwatch.release.shelf import Shelf
from agentwatch.times import in_words
from agentwatch.wire.encoding import Json
from agentwatch.wire.names import ASSISTANT

KINDS = ("doorbell", "expiring_mail", "unread_mail", "manifest", "old_address", "old_build")  # The worst first.

_DOORBELL_WORDS = {
    policy.FAILING: "is failing: {answer}. Check its address and its secret, then test it.",
    policy.PAUSED: "does not ring: {answer}. Switch the routine on again, or remove the doorbell.",
    policy.OFF: "is off: {answer}. Set it again, or remove it.",
}


class Concern(NamedTuple):
    kind: str
    subject: str  # With the kind, it tells a new concern from a known one.
    text: str
    machine: str | None = None
    may_pass: bool = False  # It may well end by itself, so it is worth a look and not an alert.

    def to_json(self) -> Json:
        return {"kind": self.kind, "machine": self.machine, "text": self.text}


def concerns(db: Connection, shelf: Shelf, now: int) -> list[Concern]:
    found = [*_doorbells(db), *_mail(db, now), *_addresses(db), *_builds(db, shelf)]
    found += [Concern("manifest", warning, warning) for warning in shelf.warnings(now)]
    return sorted(found, key=lambda concern: (KINDS.index(concern.kind), concern.subject))


def _doorbells(db: Connection) -> Iterator[Concern]:
    for doorbell in db.execute(select(doorbells).where(doorbells.c.state.in_(_DOORBELL_WORDS))):
        agent, words = f"{doorbell.machine}/{doorbell.agent}", _DOORBELL_WORDS[doorbell.state]
        may_pass = doorbell.state == policy.FAILING and doorbell.failures < limits.ALERT_FAILURES
        text = f"The doorbell of {agent} {words.format(answer=doorbell.answer)}"
        yield Concern("doorbell", agent, text, doorbell.machine, may_pass)


def _mail(db: Connection, now: int) -> Iterator[Concern]:
    first_rung_for = func.min(case((unread.c.is_quiet, now), else_=unread.c.arrived_at))  # Quiet mail is meant to wait.
    figures = (func.count(), first_rung_for, func.min(unread.c.expires_at))
    query = select(unread.c.machine, unread.c.agent, *figures).where(rings.IS_MAIL, unread.c.expires_at > now)
    for machine, name, count, arrived_at, expires_at in db.execute(query.group_by(unread.c.machine, unread.c.agent)):
        agent = f"{machine}/{name}"
        waits = f"{agent} has 1 unread mail, which" if count == 1 else f"{agent} has {count:,} unread mails. The oldest"
        if machine == ASSISTANT:  # Only what the connector has not taken in counts as unread here.
            if now - arrived_at > limits.ASSISTANT_LAG:
                text = f"Mail has waited {in_words(now - arrived_at)} for the assistant connector. Check vault.key."
                yield Concern("unread_mail", agent, text)
        elif expires_at - now < limits.EXPIRY_WARNING:
            text = f"{waits} expires in {in_words(expires_at - now)}. Start the agent."
            yield Concern("expiring_mail", agent, text, machine)
        elif now - arrived_at > limits.LONG_UNREAD:
            text = f"{waits} has waited {in_words(now - arrived_at)}. Start the agent, or check its doorbell."
            yield Concern("unread_mail", agent, text, machine)


def _addresses(db: Connection) -> Iterator[Concern]:
    stayed = select(machines).filter_by(state="registered").where(machines.c.address.in_(settings.former_urls(db)))
    for machine in db.execute(stayed):
        text = f"{machine.name} last came by the old address {machine.address}. Keep that working until it has moved."
        yield Concern("old_address", machine.name, text, machine.name, may_pass=True)


def _builds(db: Connection, shelf: Shelf) -> Iterator[Concern]:
    try:
        manifests = shelf.manifests()
    except Damaged:
        return  # That is a concern of its own.
    if not manifests:
        return
    versions = sorted({manifest.version for manifest in manifests.values()})
    published_at = max(shelf.published_at(channel) for channel in manifests)
    behind = select(machines).filter_by(state="registered").where(machines.c.version.not_in(versions))
    for machine in db.execute(behind):
        is_stuck = machine.last_seen > published_at + limits.UPDATE_GRACE
        step = "To see why, run there: agentwatch update" if is_stuck else "Its next command should update it."
        text = f"{machine.name} runs {machine.version}, not the published {' or '.join(versions)}. {step}"
        yield Concern("old_build", machine.name, text, machine.name, may_pass=not is_stuck)
