"""The provisioner's stored settings: its identity, its addresses and its quotas."""

import secrets
from urllib.parse import urlsplit

from sqlalchemy import Connection, delete, insert, select

from agentwatch.limits import Quotas
from agentwatch.provisioner.core import audit
from agentwatch.provisioner.core.audit import Actor
from agentwatch.provisioner.storage.by_sets import Lookup
from agentwatch.provisioner.storage.rows import SettingRow
from agentwatch.provisioner.storage.tables import settings
from agentwatch.wire.http.urls import is_loopback
from agentwatch.wire.ids import id_of

_ALL = Lookup(select(settings), SettingRow)


def load(db: Connection) -> None:
    _ALL.load(db, [()])


def get(db: Connection, name: str) -> str | None:
    return next((value for its_name, value in _ALL.rows(db) if its_name == name), None)


def put(db: Connection, name: str, value: str | None) -> None:
    db.execute(delete(settings).where(settings.c.name == name))
    if value is not None:
        db.execute(insert(settings).values(name=name, value=value))


def identity(db: Connection) -> str:
    """The id that requests are signed for. It outlasts a move to another address."""
    id = get(db, "id")
    if id is None:
        put(db, "id", id := id_of(secrets.token_bytes(32)))
    return id


def url(db: Connection) -> str | None:
    """The URL at which machines find the provisioner: the configured one, or else where it last listened."""
    return get(db, "url") or get(db, "listening")


def set_url(db: Connection, new: str, by: Actor) -> None:
    old = get(db, "url")
    if old != new:
        put(db, "former_urls", " ".join(sorted({*former_urls(db), old or new} - {new})) or None)
        put(db, "url", new)
        audit.record(db, by, "url.set", None, f"set the provisioner's address to {new}")


def former_urls(db: Connection) -> list[str]:
    return (get(db, "former_urls") or "").split()


def allows_private(db: Connection) -> bool:
    """Whether doorbells may be at private addresses. With no address yet, the provisioner's own is loopback."""
    own = url(db)
    return get(db, "allow_private") is not None or own is None or is_loopback(urlsplit(own).hostname or "")


def set_allow_private(db: Connection, allow: bool, by: Actor) -> None:
    if allow != (get(db, "allow_private") is not None):
        put(db, "allow_private", "yes" if allow else None)
        detail = f"started the provisioner {'with' if allow else 'without'} --allow-private-doorbells"
        audit.record(db, by, "private_doorbells.set", None, detail)


def quotas(db: Connection) -> Quotas:
    return Quotas(**{name: int(value) for name, value in _ALL.rows(db) if name in Quotas._fields})


def set_quota(db: Connection, name: str, value: int, by: Actor) -> None:
    put(db, name, str(value))
    audit.record(db, by, "limit.set", None, f"set {name} to {value:,}")
