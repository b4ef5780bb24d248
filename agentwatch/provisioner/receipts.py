"""What a receipt's route tells the provisioner about unread mail."""

from sqlalchemy import Connection, bindparam, delete, select, update

from agentwatch.provisioner import rings
from agentwatch.provisioner.storage.tables import unread
from agentwatch.wire.names import Address
from agentwatch.wire.routes import DELIVERED, RECEIPT_STATES, Route

# Only mail that went from the receipt's recipient to its sender. The ids are a list, so these are built once but not
# `Prepared`.
_NAMED = (
    unread.c.sender_key == bindparam("writer"),
    unread.c.id.in_(bindparam("ids", expanding=True)),
    unread.c.machine == bindparam("reader"),
)
_ANY = select(unread.c.id).where(*_NAMED).limit(1)
_ANY_UNDELIVERED = _ANY.where(~unread.c.delivered)
_DELIVER = update(unread).where(*_NAMED).values(delivered=True)
_SETTLE = delete(unread).where(*_NAMED).returning(unread.c.agent)


def brings_news(db: Connection, receipt: Route) -> bool:
    query = _ANY_UNDELIVERED if receipt.state == DELIVERED else _ANY
    return receipt.state in RECEIPT_STATES and db.execute(query, _values(receipt)).first() is not None


def apply(db: Connection, receipt: Route, now: int) -> None:
    if receipt.state == DELIVERED:
        db.execute(_DELIVER, _values(receipt))
    elif receipt.state in RECEIPT_STATES:
        agents = set(db.scalars(_SETTLE, _values(receipt)))
        rings.replan(db, (Address(receipt.sender.machine, agent) for agent in agents), now)


def _values(receipt: Route) -> dict[str, object]:
    return {"writer": receipt.recipient_key, "reader": receipt.sender.machine, "ids": receipt.ids}
