"""What the provisioner knows of itself: its identity, its public address and its quotas."""

import secrets

from sqlalchemy import Connection, delete, insert, select

from agentwatch.limits import Quotas
from agentwatch.provisioner.tables import settings
from agentwatch.wire.ids import id_of


def get(db: Connection, name: str) -> str | None:
    value: str | None = db.scalar(select(settings.c.value).where(settings.c.name == name))
    return value


def put(db: Connection, name: str, value: str) -> None:
    db.execute(delete(settings).where(settings.c.name == name))
    db.execute(insert(settings).values(name=name, value=value))


def identity(db: Connection) -> str:
    """The id that requests are signed for. It outlasts a move to another address."""
    id = get(db, "id")
    if id is None:
        put(db, "id", id := id_of(secrets.token_bytes(32)))
    return id


def url(db: Connection) -> str | None:
    """Where machines find the provisioner: the operator's word, or else where it last listened."""
    return get(db, "url") or get(db, "listening")


def quotas(db: Connection) -> Quotas:
    changed = db.execute(select(settings).where(settings.c.name.in_(Quotas._fields)))
    return Quotas(**{row.name: int(row.value) for row in changed})
