"""The access that the operator has taken away, which no restore may bring back.

The database is where it counts. The data folder has a copy, since a restore often follows the database's loss.
"""

from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from agentwatch import statefile
from agentwatch.errors import Damaged
from agentwatch.provisioner import boxes, logins, machines, passes, settings
from agentwatch.provisioner.assistant import links, party, sign_ins
from agentwatch.provisioner.audit import Actor
from agentwatch.provisioner.storage import tables
from agentwatch.wire.fields import UNICODE, Fields
from agentwatch.wire.keys import PublicKeys


class EndedKey(NamedTuple):
    machine: str
    public_keys: str
    why: str


class Withdrawals(NamedTuple):
    provisioner: str | None  # Its id.
    password: str | None  # The hash of the one that counts.
    ended_keys: tuple[EndedKey, ...]
    ended_links: tuple[str, ...]  # The assistant's. Machines keep their own.
    sign_ins: tuple[str, ...]  # The assistant's that stand. Any other has ended.
    metrics_tokens: tuple[str, ...]  # The same, by digest.


def of(db: Connection) -> Withdrawals:
    box, sign_in, token = tables.boxes.c, tables.sign_ins.c, tables.passes.c
    ended = select(box.machine, box.public_keys, box.ended).where(box.ended.is_not(None)).order_by(box.fingerprint)
    return Withdrawals(
        settings.get(db, "id"),
        logins.password_hash(db),
        tuple(EndedKey(*row) for row in db.execute(ended)),
        links.ended(db),
        tuple(db.scalars(select(sign_in.id).order_by(sign_in.id))),
        tuple(db.scalars(select(token.digest).where(token.purpose == passes.METRICS))),
    )


def read_copy(path: Path) -> Withdrawals | None:
    """None if there is none to read."""
    try:
        return statefile.read(path, _parse, "")
    except Damaged:
        return None


def is_copy_stale(db: Connection, path: Path) -> bool:
    return not is_blank(db) and read_copy(path) != of(db)


def write_copy(db: Connection, path: Path) -> None:
    """`db` is a writing transaction whose scope is everything, so that processes take turns."""
    present = of(db)
    statefile.write(path, present._asdict() | {"ended_keys": [key._asdict() for key in present.ended_keys]})


def is_blank(db: Connection) -> bool:
    """Whether nobody has ever served from the database or changed it."""
    return settings.get(db, "id") is None and db.execute(select(tables.audit).limit(1)).first() is None


def repeat(db: Connection, known: Withdrawals, by: Actor) -> None:
    """In a database that has just been restored."""
    if known.password:
        settings.put(db, "password", known.password)
    for key in known.ended_keys:
        _end_again(db, key, by)
    links.end_unsigned(db, known.ended_links, by.now)
    for sign_in in db.execute(select(tables.sign_ins).where(tables.sign_ins.c.id.not_in(known.sign_ins))).all():
        sign_ins.end(db, sign_in, by, "revoked again")
    stale = tables.passes.c.digest.not_in(known.metrics_tokens)
    db.execute(delete(tables.passes).filter_by(purpose=passes.METRICS).where(stale))


def _end_again(db: Connection, key: EndedKey, by: Actor) -> None:
    keys = PublicKeys.parse(key.public_keys)
    box = boxes.find(db, keys.fingerprint)
    if box is None:  # It came after the backup. A restore of a later one has to know of it too.
        boxes.create(db, key.machine, keys)
        boxes.end(db, keys.fingerprint, key.why)
    elif box.ended:
        return
    elif keys.fingerprint == party.fingerprint(db):
        party.forget(db, by.now)
    elif key.why == "revoked":
        machines.revoke(db, box.machine, by)
    else:
        machines.take_key_away(db, box.machine, by.now)


def _parse(fields: Fields) -> Withdrawals:
    keys = (EndedKey(*map(key.text, EndedKey._fields)) for key in fields.children("ended_keys"))
    lists = (fields.texts(name, UNICODE, most=10**6) for name in ("ended_links", "sign_ins", "metrics_tokens"))
    return Withdrawals(fields.optional_text("provisioner"), fields.optional_text("password"), tuple(keys), *lists)
