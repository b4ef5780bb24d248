"""Taking in the assistant's box, and the receipts that its mail is owed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, select, update

from agentwatch import limits, logs
from agentwatch.errors import Malformed, NoLink
from agentwatch.provisioner import boxes, machines, rings
from agentwatch.provisioner.assistant import links, messages
from agentwatch.provisioner.assistant.party import Assistant
from agentwatch.provisioner.storage import tables
from agentwatch.provisioner.storage.database import Database
from agentwatch.provisioner.storage.tables import assistant_keys, unread
from agentwatch.provisioner.vault import Vault
from agentwatch.wire import routes
from agentwatch.wire.admission import admit
from agentwatch.wire.encoding import Json
from agentwatch.wire.exchange import Cursor
from agentwatch.wire.items import Draft, Item, Party, unseal
from agentwatch.wire.names import ASSISTANT, CHAT, Address
from agentwatch.wire.reasons import Reason
from agentwatch.wire.routes import Route

# The ids for each receipt: by its recipient, its link and its state.
_Owed = dict[tuple[Party, str | None, str], list[str]]

_IS_ITS_BOX = tables.boxes.c.fingerprint == assistant_keys.c.fingerprint


def is_due(db: Connection, now: int) -> bool:
    unseen = select(tables.boxes.c.last_number - assistant_keys.c.taken_through).where(_IS_ITS_BOX)
    return bool(db.scalar(unseen)) or messages.any_is_overdue(db, now)


@contextmanager
def caught_up(database: Database, db: Connection, vault: Vault, now: int) -> Iterator[Assistant]:
    """The assistant, with its box read to the end. `db` is a writing transaction whose scope is everything."""
    me = Assistant(db, vault, now)
    _read_box(me)
    yield me
    # All that came into the box since is what the assistant posted itself.
    last = select(tables.boxes.c.last_number).where(_IS_ITS_BOX)
    db.execute(update(assistant_keys).values(taken_through=last.scalar_subquery()))
    database.announce(db, me.touched)


def mark_read(me: Assistant, ids: Iterable[str]) -> None:
    owed: _Owed = defaultdict(list)
    for message in filter(None, (messages.one(me.db, id) for id in ids)):
        if messages.mark_read(me.db, message.id) and message.folder == messages.IN:
            link = links.with_machine(me.db, Address.of(message.sender).machine).get(message.link)
            assert link is not None
            owed[link.party(), link.id, routes.READ].append(message.id)
    _send_receipts(me, owed)


def _read_box(me: Assistant) -> None:
    number = me.db.scalar(select(assistant_keys.c.taken_through))
    if number is None:
        return
    owed: _Owed = defaultdict(list)
    while entries := boxes.page(me.db, machines.box_of(me.db, me.keys.public), Cursor(number, ""), me.now)[0]:
        for entry in entries:
            if entry.bounce:
                messages.refuse(me.db, (entry.bounce.id,), entry.bounce.reason.code)
            elif entry.item:
                _take(me, entry.item, owed)
        number = entries[-1].cursor.number
    _send_receipts(me, owed)
    messages.expire(me.db, me.now)
    rings.settle(me.db, me.now, unread.c.machine == ASSISTANT)  # Nothing rings for it, and it can no longer expire.


def _take(me: Assistant, sealed: bytes, owed: _Owed) -> None:
    """An item that cannot be believed is left in the box, and blocks nothing."""
    route = Route.of(sealed)  # It was read once already, to put the item into the box.
    if route.sender.machine == ASSISTANT:
        return
    try:
        item = unseal(sealed, me.keys)
        sender = Party(Address(route.sender.machine), item.sender_keys)
        try:
            admit(item, me.party, links.with_machine(me.db, route.sender.machine), me.now)
        except NoLink:
            if route.type == routes.MAIL:
                owed[sender, route.link, routes.REFUSED].append(route.id)
            return
        _apply(me, item, sealed)
        if route.type == routes.MAIL:
            owed[sender, route.link, routes.DELIVERED].append(route.id)
    except Malformed as fault:
        logs.warning("bad_item", sender=route.sender.machine, id=route.id, fault=fault.message)


def _apply(me: Assistant, item: Item, sealed: bytes) -> None:
    route = item.route
    if route.type in routes.LETTERS:
        if route.recipient != CHAT:
            raise Malformed("the assistant has no such agent")
        messages.keep(me, item, sealed, messages.IN if route.type == routes.MAIL else messages.COPY)
    elif route.type == routes.STATEMENT:
        links.take_statement(me, item)
    elif route.type == routes.RECEIPT and route.state == routes.REFUSED:
        messages.refuse(me.db, route.ids, Reason.from_json(item.body.child("reason")).code, route.link)
    elif route.type == routes.RECEIPT and route.state in routes.RECEIPT_STATES:
        # It takes no read receipts. But a machine that pulls and reads in one command sends no other.
        messages.confirm(me.db, route.ids, route.link)


def _send_receipts(me: Assistant, owed: _Owed) -> None:
    for (to, link, state), ids in owed.items():
        body: Json = {"reason": Reason("no_link").to_json()} if state == routes.REFUSED else {}
        for start in range(0, len(ids), limits.RECEIPT_IDS):
            named = tuple(ids[start : start + limits.RECEIPT_IDS])
            me.post(Draft(routes.RECEIPT, to, link=link, state=state, ids=named, body=body))
