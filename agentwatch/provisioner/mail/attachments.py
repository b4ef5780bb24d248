"""Attachments, as sealed chunks beside the boxes.

One counts against its owner's box from its first chunk on, and against the recipient's with the mail. Any registered
machine may fetch one whose owner and id it knows, so that a thread's copies need nothing more.
"""

from sqlalchemy import Connection, delete, insert, select, update

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.provisioner.core import settings
from agentwatch.provisioner.mail import boxes, room
from agentwatch.provisioner.mail.verdicts import NotTaken
from agentwatch.provisioner.storage.rows import BoxRow
from agentwatch.provisioner.storage.tables import attachments, chunks
from agentwatch.provisioner.teams import seats
from agentwatch.wire.attachments import chunk_count, sealed_size
from agentwatch.wire.http.exchange import LATER, REFUSED
from agentwatch.wire.http.seats import IDLE, SEATED
from agentwatch.wire.http.uploads import Piece, Progress
from agentwatch.wire.reasons import NO_SEAT, NOT_UPLOADED, TOKEN_ENDED, Reason
from agentwatch.wire.routes import Route

_SWEEP_FILES = 10  # Keeps the sweep from holding up the writer.


def take(db: Connection, box: BoxRow, piece: Piece, now: int) -> Progress:
    """Store the next chunk of an upload. Any other chunk changes nothing, so a retry is safe."""
    key = {"owner": box.fingerprint, "id": piece.id}
    known = db.execute(select(attachments).filter_by(**key)).first()
    if known is None:
        if (seat := seats.shared_seat(db, box.machine, now)) and seat.state != SEATED:
            return Progress(0, Reason(NO_SEAT if seat.state == IDLE else TOKEN_ENDED))
        if full := room.lack(db, box.fingerprint, box.fingerprint, sealed_size(piece.size), settings.quotas(db)):
            return Progress(0, full)
        db.execute(insert(attachments).values(bytes=piece.size, chunks=0, keep_until=0, **key))
        room.count(db, box.fingerprint, box.fingerprint, 1, sealed_size(piece.size))
    elif known.bytes != piece.size:
        raise Malformed("the attachment had another size before")
    present = known.chunks if known else 0
    if piece.chunk is not None and piece.number == present:
        db.execute(insert(chunks).values(number=present, data=piece.chunk, **key))
        present += 1
    keep_until = max(known.keep_until if known else 0, now + limits.UPLOAD_LIFE)
    db.execute(update(attachments).filter_by(**key).values(chunks=present, keep_until=keep_until))
    return Progress(present)


def size_of_mail(db: Connection, route: Route) -> int:
    """The total size of a post's attachments. Raise `NotTaken` unless they are all here, and within the limit."""
    if not (ids := route.attachments):
        return 0
    found = db.execute(select(attachments).filter_by(owner=route.sender_key).where(attachments.c.id.in_(ids))).all()
    whole = [each.bytes for each in found if each.chunks == chunk_count(each.bytes)]
    if len(whole) < len(set(ids)):
        raise NotTaken(LATER, NOT_UPLOADED)
    if sum(whole) > limits.ATTACHED_BYTES:
        raise NotTaken(REFUSED, Reason("too_large", limits.ATTACHED_BYTES))
    return sum(whole)


def keep(db: Connection, owner: str, ids: tuple[str, ...], until: int) -> None:
    """Set the time until which these attachments are kept."""
    if ids:
        db.execute(update(attachments).filter_by(owner=owner).where(attachments.c.id.in_(ids)).values(keep_until=until))


def drop(db: Connection, owner: str, ids: tuple[str, ...]) -> None:
    for each in db.execute(select(attachments).filter_by(owner=owner).where(attachments.c.id.in_(ids))).all():
        for table in (chunks, attachments):
            db.execute(delete(table).filter_by(owner=owner, id=each.id))
        if (box := boxes.find(db, owner)) and not box.ended:  # An ended box counts nothing any more.
            room.count(db, owner, owner, -1, -sealed_size(each.bytes))


def chunk(db: Connection, owner: str, id: str, number: int, now: int) -> bytes | None:
    is_kept = select(attachments).filter_by(owner=owner, id=id).where(attachments.c.keep_until > now).exists()
    query = select(chunks.c.data).filter_by(owner=owner, id=id, number=number).where(is_kept)
    found: bytes | None = db.scalar(query)
    return found


def sweep(db: Connection, now: int) -> bool:
    """Delete some that have expired. Return whether more may be left."""
    expired = db.execute(select(attachments).where(attachments.c.keep_until <= now).limit(_SWEEP_FILES)).all()
    for each in expired:
        drop(db, each.owner, (each.id,))
    return len(expired) == _SWEEP_FILES
