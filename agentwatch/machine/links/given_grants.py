"""The grants that this machine gives another.

On a tunnel machine each user grants for their own sessions and boards.
"""

from agentwatch.machine.machine import Machine
from agentwatch.machine.store import outbox
from agentwatch.machine.store.database import Store
from agentwatch.wire import grants
from agentwatch.wire.grants import Grants
from agentwatch.wire.items import Item, Party
from agentwatch.wire.links import Link, Side


def granting_users(machine: Machine, to: Party, grant: str) -> set[str | None]:
    return {link.own_user for link in machine.links.standing_with(to) if grants.allow(link.gives, grant)}


def given_to_sender(machine: Machine, item: Item) -> Grants | None:
    """The grants that an item's sender has here, or None if its link is unknown.

    A sender cannot know whose session it writes to. So the links of that session's user count, whichever link the
    letter took.
    """
    link = machine.links.get(item.route.link)
    if link is None:
        return None
    user, links = machine.users.get(item.route.recipient.agent), [link]
    if user and user != link.own_user:
        theirs = (other for other in machine.links if other.own_user == user and other.party() == link.party())
        links = [other for other in theirs if other.joined and _counts(machine, other, item.sent_at)]
    return tuple(grant for link in links for grant in _at_the_cursor(machine.store, link))


def note(store: Store, link: str | None, side: Side) -> None:
    """Record one of the machine's own statements, unless the store has seen a later one."""
    if side.number >= outbox.signed(store, link):
        outbox.note_signed(store, link, side.number)
        store.put(f"gave {link}", " ".join(side.grants))


def _counts(machine: Machine, link: Link, sent_at: int) -> bool:
    """Whether the link's grants apply.

    An ended link's do only while the box is read again, since dates can be forged.
    """
    ended_at = machine.links.ended_at(link)
    return ended_at is None or (sent_at <= ended_at and not machine.is_caught_up)


def _at_the_cursor(store: Store, link: Link) -> Grants:
    """The link's grants as of the cursor. A new store has to admit mail that came before a grant was revoked."""
    gave = store.get(f"gave {link.id}")
    is_behind = link.mine and outbox.signed(store, link.id) < link.mine.number
    return tuple(gave.split()) if is_behind and gave is not None else link.gives
