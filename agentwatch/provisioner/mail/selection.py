"""A part of a box, for a run with no disk that is about a few mails. Its cost does not depend on the rest."""

from collections.abc import Set

from sqlalchemy import ColumnElement, Connection, select, update

from agentwatch import limits
from agentwatch.provisioner.mail import pages
from agentwatch.provisioner.storage.rows import BoxRow
from agentwatch.provisioner.storage.tables import entries, mentions
from agentwatch.wire import routes
from agentwatch.wire.http.exchange import Entry, Selection
from agentwatch.wire.ids import ID_LENGTH
from agentwatch.wire.routes import Route

# In place of a thread's tag
_ALWAYS = "always"  # It is in every selection, as is the next.
_LATEST_LIST = "list"
_UNTAGGED = "untagged"  # It may belong to any thread, so there is no selection while the box has it.

_MOST_ENTRIES = 4 * limits.BATCH_ITEMS


def thread_of(route: Route) -> str | None:
    """What an item's entry is filed under."""
    if route.type in (*routes.LETTERS, *routes.TO_A_CHANNEL):
        return route.context.thread or _UNTAGGED
    is_read_mark = route.type == routes.RECEIPT and route.state == routes.READ and not (route.link or route.team)
    if is_read_mark or route.type in routes.LINK_ITEMS:  # A notice's id is a secret, so its read mark has no thread.
        return _ALWAYS
    return _LATEST_LIST if route.type == routes.AGENT_LIST else None


def outdate_lists(db: Connection, new: Route) -> None:
    """Call before a list of agents is added, so that a selection has only the latest."""
    earlier = update(entries).filter_by(thread=_LATEST_LIST, sender=new.sender_key, via=new.link)
    db.execute(earlier.where(entries.c.box.in_((new.sender_key, new.recipient_key))).values(thread=None))


def entries_for(
    db: Connection, box: BoxRow, wanted: Selection, posted: Set[str], now: int, most_bytes: int
) -> tuple[Entry, ...] | None:
    """The selected entries, with those of the `posted` ids. None if the machine has to read the whole box.

    A post comes back even from before `after`: the answer to an earlier try may have been lost.
    """
    untagged = select(entries.c.number).filter_by(box=box.fingerprint, thread=_UNTAGGED).limit(1)
    if db.execute(untagged).first():
        return None
    found: dict[int, tuple[str, str | None, int]] = {}

    def add(*conditions: ColumnElement[bool]) -> bool:
        for condition in conditions:  # One query each, or the database may walk the whole box.
            query = select(entries.c.number, entries.c.item_id, entries.c.thread, entries.c.size)
            rows = db.execute(query.where(entries.c.box == box.fingerprint, condition).limit(_MOST_ENTRIES + 1))
            found.update((number, (id, thread, size)) for number, id, thread, size in rows)
        return len(found) <= _MOST_ENTRIES

    if not add(*(entries.c.item_id.between(start, start.ljust(ID_LENGTH, "z")) for start in wanted.ids)):
        return None
    if not add(entries.c.thread.in_({_ALWAYS, _LATEST_LIST, *(thread for _, thread, _ in found.values() if thread)})):
        return None
    ids = {id for id, _, _ in found.values()}
    naming = select(mentions.c.number).filter_by(box=box.fingerprint).where(mentions.c.id.in_(ids))
    if not add(entries.c.item_id.in_({*ids, *posted}), entries.c.number.in_(naming)):  # A bounce has its mail's id.
        return None
    sizes = {number: size for number, (id, _, size) in found.items() if number > wanted.after or id in posted}
    return pages.numbered(db, box, sizes, now) if sum(sizes.values()) <= most_bytes else None
