"""Decides whether to accept an item whose signature has been verified."""

from collections.abc import Callable
from typing import Literal

from agentwatch import limits
from agentwatch.errors import Malformed, NoLink
from agentwatch.wire import grants
from agentwatch.wire.grants import Grants
from agentwatch.wire.items import Item, Party, long_hold_end
from agentwatch.wire.links import Link, Links
from agentwatch.wire.names import ASSISTANT, BOARD, Address
from agentwatch.wire.routes import (
    ASKING,
    BETWEEN_MEMBERS,
    FOLLOW,
    LETTERS,
    LINK_ITEMS,
    OF_TEAMS,
    RECEIPT,
    SELF_NAMING,
    TYPES,
    WRITTEN,
)


def _in_no_team(item: Item) -> None:
    raise Malformed("the item's recipient is in no team")


def admit(
    item: Item,
    me: Party,
    links: Links,
    now: int,
    given: Grants | None = None,
    in_a_team: Callable[[Item], None] = _in_no_team,
) -> None:
    """Raise `NoLink` for a known machine that may not write here, and `Malformed` for any other fault.

    `given` is what counts for a letter, if that is not what its own link gives. `in_a_team` judges an item
    between members, in place of a link.
    """
    route = item.route
    if route.type not in TYPES:
        raise Malformed(f"this build knows no item of the type {route.type}")
    for address, keys in ((route.sender, item.sender_keys), (route.recipient, item.recipient_keys)):
        if (address.machine == me.address.machine) != (keys == me.keys):
            raise Malformed("the item pairs this machine's name or key with another's")
    if route.team and route.type not in (*BETWEEN_MEMBERS, *OF_TEAMS):
        raise Malformed("a team gives mail and nothing else")
    if route.type in SELF_NAMING:
        item.sender_keys.wrap(b"")  # These bring a new key. Nothing could be sealed to a bad one, not even a refusal.
    if route.type in (*LINK_ITEMS, FOLLOW):
        return  # They never expire. `Links.apply` judges the first, and a follow is the machine's own.
    expires_at = min(route.expires_at, item.sent_at + limits.HOLD)
    if route.type == RECEIPT or (route.type in WRITTEN and item.sender_keys == me.keys):
        expires_at = long_hold_end(expires_at)  # They tell a sender what became of its mail, however late it looks.
    if expires_at + limits.CLOCK_SKEW < now:
        raise Malformed("the item has expired")
    if route.team:
        in_a_team(item)
        return
    if item.sender_keys == me.keys or route.type in ASKING:
        return

    link = links.get(route.link)
    if link is None or link.mine is None or (link.machine, link.keys) != (route.sender.machine, item.sender_keys):
        raise Malformed("no link here joins the sender's name to its key")
    has_grant = grants.MAIL in (link.gives if given is None else given)
    if route.type in LETTERS and not (has_grant and _stood(link, links.ended_at(link), item.sent_at)):
        raise NoLink(f"{link.machine} may not write here.")


def _stood(link: Link, ended_at: int | None, sent_at: int) -> bool:
    # What was sent while the link stood stays good, or reading the box again would lose it.
    return link.joined and (ended_at is None or sent_at <= ended_at)


def kind_of(sender: Address, link: Link | None) -> Literal["agent", "assistant", "board"]:
    """Classify a letter's sender as agent, assistant or board, as far as the link proves it."""
    if sender.machine == ASSISTANT:
        return "assistant"
    if sender.agent == BOARD and link and link.user:  # Only tunnel machines have users, and boards.
        return "board"
    return "agent"
