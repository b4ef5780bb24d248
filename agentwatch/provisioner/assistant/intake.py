"""Verifies and stores the entries in the assistant's box, and sends receipts for them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, select, update

from agentwatch import logs
from agentwatch.errors import Malformed, NoLink
from agentwatch.provisioner.assistant import links, messages
from agentwatch.provisioner.assistant.party import Assistant
from agentwatch.provisioner.core import settings
from agentwatch.provisioner.core.vault import Vault
from agentwatch.provisioner.machines import machines
from agentwatch.provisioner.mail import boxes, pages
from agentwatch.provisioner.storage import tables
from agentwatch.provisioner.storage.database import Database, database_of
from agentwatch.provisioner.storage.tables import assistant_keys, unread
from agentwatch.provisioner.storage.unit_of_work import savepoint
from agentwatch.provisioner.webhooks import ring_queue
from agentwatch.wire import routes
from agentwatch.wire.admission import admit
from agentwatch.wire.http.exchange import Cursor
from agentwatch.wire.items import Item, Party, unseal
from agentwatch.wire.names import ASSISTANT, CHAT, Address
from agentwatch.wire.reasons import READER_GONE, Reason
from agentwatch.wire.routes import Route
from agentwatch.wire.sending import receipt_drafts

_IS_ITS_BOX = tables.boxes.c.fingerprint == assistant_keys.c.fingerprint


def is_due(db: Connection, now: int) -> bool:
    unseen = select(tables.boxes.c.last_number - assistant_keys.c.taken_through).where(_IS_ITS_BOX)
    return bool(db.scalar(unseen)) or messages.any_is_overdue(db, now)


@contextmanager
def caught_up(database: Database, db: Connection, vault: Vault, now: int) -> Iterator[Assistant]:
    """Take in the box, then yield the assistant. `db` is a writing transaction whose scope is everything."""
    me = Assistant(db, vault, now)
    _read_box(me)
    yield me
    # All that came into the box since is what the assistant posted itself.
    last = select(tables.boxes.c.last_number).where(_IS_ITS_BOX)
    db.execute(update(assistant_keys).values(taken_through=last.scalar_subquery()))
    database.announce(db, me.touched)


def mark_read(me: Assistant, ids: Iterable[str]) -> None:
    owed = _OwedReceipts()
    for message in filter(None, (messages.one(me.db, id) for id in ids)):
        if messages.mark_read(me.db, message.id) and message.folder == messages.IN:
            link = links.with_machine(me.db, Address.of(message.sender).machine).get(message.link)
            if link:  # A restore may have lost it.
                owed.add(link.party(), link.id, message.id, routes.READ)
    owed.send(me)


def _read_box(me: Assistant) -> None:
    number = me.db.scalar(select(assistant_keys.c.taken_through))
    if number is None:
        return
    intake = _Intake(me)
    box = machines.box_of(me.db, me.keys.public)
    while entries := pages.page(me.db, pages.PageRequest(box, Cursor(number, "")), me.now)[0]:
        for entry in entries:
            if entry.bounce and entry.bounce.reason.code in READER_GONE:  # It works out the rest for itself.
                messages.refuse(me.db, (entry.bounce.id,), entry.bounce.reason.code)
            elif entry.item:
                intake.take(entry.item)
        number = entries[-1].cursor.number
    boxes.note_pulled(me.db, [(box.fingerprint, number)])
    intake.owed.send(me)
    messages.expire(me.db, me.now)
    # The mail is stored here now, so it cannot expire. And the assistant has no doorbell to ring.
    ring_queue.settle(me.db, me.now, unread.c.machine == ASSISTANT)


class _OwedReceipts:
    def __init__(self) -> None:
        self._ids: dict[tuple[Party, str | None, str, Reason | None], list[str]] = defaultdict(list)

    def add(self, to: Party, link: str | None, id: str, state: str, reason: Reason | None = None) -> None:
        self._ids[to, link, state, reason].append(id)

    def send(self, me: Assistant) -> None:
        for (to, link, state, reason), ids in self._ids.items():
            for draft in receipt_drafts(to, link, state, ids, reason):
                me.post(draft)


class _Intake:
    def __init__(self, me: Assistant) -> None:
        self._me, self.owed = me, _OwedReceipts()
        self._unread: dict[str, tuple[int, int]] = {}  # By machine: how many mails, and their bytes.

    def take(self, sealed: bytes) -> None:
        """Verify and store one item. An invalid one is logged and skipped, so it cannot block later ones."""
        me, route = self._me, Route.of(sealed)  # It was read once already, to put the item into the box.
        if route.sender.machine == ASSISTANT:
            return
        keys = me.keys  # If the vault does not open them, that is no fault of the item.
        try:
            with savepoint(me.db):
                item = unseal(sealed, keys)
                if (refusal := self._refusal(item, len(sealed))) is None:
                    self._apply(item, sealed)
        except Exception as error:
            if database_of(me.db).explain(error):
                raise
            fault = error.message if isinstance(error, Malformed) else type(error).__name__
            logs.warning("bad_item", sender=route.sender.machine, id=route.id, fault=fault)
            return
        if route.type == routes.MAIL:
            sender = Party(Address(route.sender.machine), item.sender_keys)
            self.owed.add(sender, route.link, route.id, routes.REFUSED if refusal else routes.DELIVERED, refusal)

    def _refusal(self, item: Item, size: int) -> Reason | None:
        me, machine = self._me, item.route.sender.machine
        try:
            admit(item, me.party, links.with_machine(me.db, machine), me.now)
        except NoLink:
            return Reason("no_link")
        if item.route.type != routes.MAIL or messages.one(me.db, item.route.id):
            return None
        # Unread mail outlasts the box, so it keeps to the box's limits here too.
        if machine not in self._unread:
            self._unread[machine] = messages.unread_from(me.db, machine)
        (count, total), quotas = self._unread[machine], settings.quotas(me.db)
        if 2 * (count + 1) > quotas.box_entries:
            return Reason("box_entries", quotas.box_entries)
        if 2 * (total + size) > quotas.box_bytes:
            return Reason("box_bytes", quotas.box_bytes)
        self._unread[machine] = count + 1, total + size
        return None

    def _apply(self, item: Item, sealed: bytes) -> None:
        me, route = self._me, item.route
        if route.type in routes.LETTERS:
            if route.recipient != CHAT:
                raise Malformed("the assistant has no such agent")
            messages.keep(me, item, sealed, messages.IN if route.type == routes.MAIL else messages.COPY)
        elif route.type == routes.AGENT_LIST:
            links.take_sessions(me.db, item)
        elif route.type == routes.STATEMENT:
            links.take_statement(me, item)
        elif route.type == routes.RECEIPT and route.state == routes.REFUSED:
            messages.refuse(me.db, route.ids, Reason.in_receipt(item.body, route.sender).code, route.link)
        elif route.type == routes.RECEIPT and route.state in routes.RECEIPT_STATES:
            # It takes no read receipts. But a machine that pulls and reads in one command sends no other.
            messages.confirm(me.db, route.ids, route.link)
