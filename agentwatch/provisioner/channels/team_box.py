"""A team's box. It is like a machine's, but no key can pull it, and each token has the share of one sender."""

from sqlalchemy import Connection, insert, select, update

from agentwatch.provisioner.mail import boxes
from agentwatch.provisioner.storage import tables
from agentwatch.provisioner.storage.rows import BoxRow
from agentwatch.provisioner.storage.tables import entries


def id_of(root: str) -> str:
    """Also the name under which long polls wait for its posts."""
    return f"team:{root}"


def id_of_queue(root: str, queue: str) -> str:
    """The name under which long polls wait for a queue's jobs."""
    return f"{id_of(root)}/{queue}"


def opened(db: Connection, team: str, root: str) -> BoxRow:
    """The box, which is made with its first item."""
    if boxes.find(db, id_of(root)) is None:
        empty = {"last_number": 0, "entries": 0, "bytes": 0, "pulled": 0}
        db.execute(insert(tables.boxes).values(fingerprint=id_of(root), machine=team, public_keys="", **empty))
    box = boxes.find(db, id_of(root))
    assert box is not None
    return box


def item(db: Connection, root: str, number: int) -> bytes | None:
    found: bytes | None = db.scalar(select(boxes.ITEM).where(entries.c.box == id_of(root), entries.c.number == number))
    return found


def let_go(db: Connection, root: str, number: int, now: int) -> None:
    """Have the next sweep free an entry's room."""
    db.execute(update(entries).filter_by(box=id_of(root), number=number).values(keep_until=now))
