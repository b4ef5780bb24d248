"""Receipts that this machine owes. They gather in the store and leave in batches."""

from collections import defaultdict

from agentwatch.machine.store import marks, stored_pairs
from agentwatch.machine.store.database import Store
from agentwatch.machine.store.messages import UNREAD
from agentwatch.wire.items import Draft, Party
from agentwatch.wire.links import Link, Links
from agentwatch.wire.reasons import Reason
from agentwatch.wire.routes import DELIVERED, READ, RECEIPT_STATES, REFUSED, Route
from agentwatch.wire.sending import receipt_drafts


def owe(store: Store, id: str, link: str | None, state: str) -> None:
    store.insert("owed_receipts", "REPLACE", id=id, link=link, state=state)


def owe_again(store: Store, receipt: Route) -> None:
    """Owe the receipts of an item that expired on its way, as when a clock that was frozen for a week dated it."""
    if receipt.state not in RECEIPT_STATES or (receipt.team and not receipt.link):
        return  # Only a mark. What it names is past ringing for.
    for id in receipt.ids:
        is_unread = store.value(f"SELECT 1 FROM messages WHERE id = ? AND {UNREAD}", id)
        state = DELIVERED if receipt.state == READ and is_unread else receipt.state
        # A `read` that is owed by now has to stay.
        store.insert("owed_receipts", "REPLACE" if state == READ else "IGNORE", id=id, link=receipt.link, state=state)


def settled(store: Store, id: str, state: str) -> None:
    """Stop owing a receipt, because one that the machine has sealed says as much."""
    store.change("DELETE FROM owed_receipts WHERE id = ? AND (state = ? OR ?)", id, state, state == READ)


def are_owed(store: Store) -> bool:
    return store.value("SELECT 1 FROM owed_receipts LIMIT 1") is not None or marks.are_owed(store)


def drafts(store: Store, me: Party, links: Links) -> list[Draft]:
    """Turn all that is owed into receipts. The caller posts them in the same transaction."""
    owed: dict[tuple[str | None, str], list[str]] = defaultdict(list)
    for id, link_id, state in store.rows("SELECT id, link, state FROM owed_receipts ORDER BY rowid"):
        owed[link_id, state].append(id)
    if owed:
        store.change("DELETE FROM owed_receipts")

    found = marks.drafts(store, me)
    for (link_id, state), ids in owed.items():
        link = links.get(link_id) or stored_pairs.get(store, link_id)
        if link_id and not link:
            continue  # It belonged to a key that this machine has lost.
        # A notice has no link. Its receipt goes to the machine itself, and serves only as a read mark.
        to = link.party() if link else me
        reason = None
        if state == REFUSED:
            reason = Reason(
                "no_link" if isinstance(link, Link) and link not in links.standing(link.machine) else "no_grant"
            )
        for draft in receipt_drafts(to, link_id, state, ids, reason):
            found.append(draft._replace(remind=state == READ and any(_is_question(store, id) for id in draft.ids)))
    return found


def _is_question(store: Store, id: str) -> bool:
    return bool(store.value("SELECT is_question FROM messages WHERE id = ? AND folder = 'in'", id))
