"""Making, answering and ending links."""

from dataclasses import replace

from agentwatch import errors
from agentwatch.machine import intake, outbox
from agentwatch.machine.machine import Machine
from agentwatch.wire.ids import PREFIX_LENGTH, complete
from agentwatch.wire.items import Draft, Party
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.links import Link, Side
from agentwatch.wire.names import Address
from agentwatch.wire.routes import OFFER, REMOVED, STATEMENT


def offer(machine: Machine, name: str, keys: PublicKeys, fingerprint: str | None) -> Link:
    """Offer a link to the keys that the provisioner gives for the name. An open offer is not made twice."""
    links, now = machine.links, machine.clock()
    _check_key(machine, name, keys, fingerprint, f"agentwatch link offer {name}")
    if any(link.keys == keys for link in links.standing(name)):
        raise errors.AlreadyLinked(f"This machine is linked with {name} already.")
    for theirs in links.offers_received(now, name):
        if theirs.keys == keys:
            raise errors.AlreadyLinked(
                f"An offer from {name} waits here already.",
                f"If the operator asked for this link, run: agentwatch link accept {theirs.id}",
            )
    for mine in links.offers_made(now, name):
        if mine.keys == keys:
            return mine
    draft = Draft(OFFER, Party(Address(name), keys), body=Side().to_json(), not_before=_after_pin(machine, name))
    with machine.transaction():
        id = intake.post(machine, draft).route.id
    return _require(machine, id)


def accept(machine: Machine, prefix: str, fingerprint: str | None) -> Link:
    link = _offer(machine, prefix)
    _check_key(machine, link.machine, link.keys, fingerprint, f"agentwatch link accept {link.id}")
    if link.mine is None:
        with machine.transaction():
            _state(machine, link, Side())
    return _require(machine, link.id)


def decline(machine: Machine, prefix: str) -> Link:
    link = _offer(machine, prefix)
    if link.mine:
        raise errors.AlreadyLinked(
            f"The offer from {link.machine} has been accepted.",
            f"To end the link: agentwatch link remove {link.machine}",
        )
    with machine.transaction():
        machine.links.decline(link)
    return link


def remove(machine: Machine, name: str) -> list[Link]:
    """End the links, and withdraw the offers, that go by a machine's name, MACHINE/USER or an id."""
    live = machine.links.standing() + machine.links.offers_made(machine.clock())
    ended = [link for link in live if name in (link.machine, f"{link.machine}/{link.user}")]
    if not ended and len(name) >= PREFIX_LENGTH and (id := complete(name, (link.id for link in live))):
        ended = [_require(machine, id)]
    if not ended:
        raise errors.NoLink(f"There is no link with {name}.", "agentwatch link list shows the links.")
    with machine.transaction():
        for link in ended:
            assert link.mine is not None
            _state(machine, link, replace(link.mine, number=link.mine.number + 1), REMOVED)
    return ended


def sign_again_what_was_lost(machine: Machine) -> None:
    """Once a new store has read the whole box: a statement that only `links.json` knows died in an old outbox."""
    store = machine.store
    if store.get("statements_checked") == "yes":
        return
    store.put("statements_checked", "yes")
    for link in list(machine.links):
        if not (link.mine and machine.links.get(link.id)) or outbox.signed(store, link.id) >= link.mine.number:
            continue
        if not link.joined:
            machine.links.abandon(link.id, machine.clock())
        elif link.removed_at:
            _state(machine, link, link.mine, REMOVED)
        else:
            outbox.move_to_front(store, _state(machine, link, link.mine))  # Queued mail may be waiting for it.


def _state(machine: Machine, link: Link, side: Side, state: str | None = None) -> str:
    body = side.to_json() | {"offer": link.offer_hash}
    # A removal that a slow clock dated before the link's last mail would disown that mail.
    last_mail = machine.store.value("SELECT max(sent_at) FROM messages WHERE link = ?", link.id) if state else 0
    not_before = max(_after_pin(machine, link.machine), last_mail or 0)
    draft = Draft(STATEMENT, link.party(), link=link.id, state=state, body=body, not_before=not_before)
    return intake.post(machine, draft).route.id


def _offer(machine: Machine, prefix: str) -> Link:
    """An offer that waits, or the link that accepting it made."""
    known = machine.links.offers_received(machine.clock()) + machine.links.standing()
    id = complete(prefix, (link.id for link in known))
    if id is None:
        raise errors.UnknownId(
            f"No offer {prefix} waits here.", "agentwatch link offers lists those that do. An offer lasts 7 days."
        )
    return _require(machine, id)


def _check_key(machine: Machine, name: str, keys: PublicKeys, fingerprint: str | None, command: str) -> None:
    if fingerprint not in (None, keys.fingerprint):
        raise errors.WrongFingerprint(f"That is not the fingerprint of the key that goes by {name}.")
    if fingerprint is None and machine.links.key_changed(name, keys):
        raise errors.KeyChanged(
            f"{name} has another key than the one that this machine has pinned.",
            f"Have its operator run agentwatch link identity there, then run: {command} --fingerprint FP",
        )


def _after_pin(machine: Machine, name: str) -> int:
    """The newest pin wins, so a new one must be dated later even if the clock has gone back."""
    pin = machine.links.pin(name)
    return (pin.pinned_at or 0) + 1 if pin else 0


def _require(machine: Machine, id: str) -> Link:
    link = machine.links.get(id)
    assert link is not None
    return link
