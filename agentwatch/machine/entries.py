"""Taking in the entries of the box. One that cannot be believed is set aside and blocks nothing."""

import hashlib

from agentwatch import limits
from agentwatch.errors import Malformed, NoLink
from agentwatch.machine import giving, intake, linkfile, messages, notices, outbox, receipts, status
from agentwatch.machine.machine import Machine
from agentwatch.version import VERSION
from agentwatch.wire import routes
from agentwatch.wire.admission import admit
from agentwatch.wire.exchange import Entry
from agentwatch.wire.items import unseal


def take(machine: Machine, entry: Entry) -> str | None:
    """Return the fault of an item that is set aside for the first time."""
    if entry.bounce:
        status.bounce(machine.store, entry.bounce, machine.clock())
        if entry.unread:
            notices.note_ringing(machine.store, entry.bounce.id)
    elif entry.item is not None:
        try:
            _believe(machine, entry.item, entry.unread)
        except Malformed as fault:
            return fault.message if _set_aside(machine, entry.item, fault.message) else None
    return None


def retry_set_aside(machine: Machine) -> None:
    """An update may understand an item, and a link that came later may vouch for it."""
    store, knowledge = machine.store, _knowledge(machine)
    for (seq,) in store.rows("SELECT seq FROM set_aside WHERE tried_with != ? ORDER BY seq", knowledge):
        try:
            _believe(machine, store.value("SELECT item FROM set_aside WHERE seq = ?", seq), rings=False)
        except Malformed:
            store.change("UPDATE set_aside SET tried_with = ? WHERE seq = ?", knowledge, seq)
        else:
            store.change("DELETE FROM set_aside WHERE seq = ?", seq)


def _believe(machine: Machine, sealed: bytes, rings: bool) -> None:
    item = unseal(sealed, machine.keys)
    route = item.route
    is_for_a_session = machine.is_tunnel and route.type in routes.LETTERS and route.recipient.machine == machine.name
    if machine.is_diskless and is_for_a_session and route.recipient.agent not in machine.users:
        return  # Only the machine itself knows whose that session is, and so whether to take the letter.
    try:
        admit(item, machine.party(), machine.links, machine.clock(), giving.to_the_sender_of(machine, item))
    except NoLink:
        held_as = machine.store, route.id, route.recipient.agent
        if route.type == routes.MAIL and not (messages.one(*held_as) or messages.was_pruned(*held_as)):
            receipts.owe(machine.store, route.id, route.link, routes.REFUSED)
        return
    intake.apply(machine, item, machine.clock() + limits.CLOCK_SKEW, rings=rings)
    if route.sender_key == machine.fingerprint:
        outbox.came_back(machine.store, route, sealed)
        status.held(machine.store, route.id, machine.clock())


def _set_aside(machine: Machine, sealed: bytes, fault: str) -> bool:
    row = (hashlib.sha256(sealed).digest(), fault, _knowledge(machine), machine.clock(), sealed[: limits.ITEM_BYTES])
    is_new = machine.store.change("INSERT OR IGNORE INTO set_aside VALUES (NULL, ?, ?, ?, ?, ?)", *row) > 0
    if is_new:
        machine.store.note("set_aside", fault=fault)
    oldest_kept = "SELECT seq FROM set_aside ORDER BY seq DESC LIMIT 1 OFFSET ?"
    machine.store.change(f"DELETE FROM set_aside WHERE seq < ({oldest_kept})", limits.SET_ASIDE - 1)
    return is_new


def _knowledge(machine: Machine) -> str:
    return f"{VERSION} {linkfile.digest(machine.links)}"
