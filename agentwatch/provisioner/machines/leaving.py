"""How a machine goes without the operator: it unregisters, or it came by a shared token and has vanished."""

from sqlalchemy import ColumnElement, Connection, Table, delete, select, update

from agentwatch import errors, limits
from agentwatch.provisioner.channels import jobs
from agentwatch.provisioner.core import audit
from agentwatch.provisioner.machines import machines, stamps
from agentwatch.provisioner.mail import attachments, boxes
from agentwatch.provisioner.storage import tables
from agentwatch.provisioner.storage.rows import BoxRow, MachineRow
from agentwatch.provisioner.storage.tables import entries, follow_ups, members, unread
from agentwatch.provisioner.teams import seats
from agentwatch.provisioner.webhooks.ring_queue import IS_MAIL
from agentwatch.times import rfc3339
from agentwatch.wire.reasons import GONE

_AT_ONCE = 50  # Keeps the sweep from holding up the writer.


def unregister(db: Connection, box: BoxRow, now: int) -> int:
    """End a machine at its own request, and return how many unread mails were refused with it."""
    machine = machines.require(db, box.machine)
    name = machine.name
    if now < (until := stamps.rival_lives_until(machine)):
        raise errors.LiveCopy(f"Another copy of the home of {name} has run, and counts as live until {rfc3339(until)}.")
    if team := db.scalar(select(tables.teams.c.name).filter_by(owner=name)):
        raise errors.NotPermitted(f"{name} owns the team {team}, which nobody else could change.")
    roots = db.scalars(select(members.c.root).filter_by(machine=name)).all()
    refused = _end(db, machine, box, now)
    for root in roots:  # The transaction's scope is everything, so it has these teams.
        jobs.after_endings(db, root, now)
    return refused


def _end(db: Connection, machine: MachineRow, box: BoxRow, now: int) -> int:
    name = machine.name
    if machine.team is None:
        return machines.revoke(db, name, audit.machine(name, now))
    # A revoked key is remembered for ever. This one is not worth that, since its token would admit another.
    db.execute(update(members).filter_by(machine=name).values(has_left=True, freed_at=now))
    machines.forget_agents(db, name)
    audit.record(db, audit.team(machine.team, now), "member.left", name, f"lost {name}, which unregistered")
    return machines.refuse_unread(db, name, box.fingerprint, GONE, now)


def sweep(db: Connection, now: int) -> bool:
    """Free the seats that have lapsed, and erase what is left of their members. Return whether more may be left."""
    seats.free_lapsed(db, now)
    is_over = members.c.freed_at + limits.HOLD <= now
    for root, name in db.execute(select(members.c.root, members.c.machine).where(is_over, ~members.c.is_shared)).all():
        for table in (members, tables.descriptions):  # Its follows stay, as on the machine, in case it joins again.
            db.execute(delete(table).filter_by(root=root, machine=name))
    other = members.alias()
    has_a_seat = select(other).where(other.c.machine == members.c.machine, other.c.freed_at.is_(None)).exists()
    has_mail = _has_any(unread, unread.c.machine == members.c.machine, IS_MAIL, unread.c.expires_at > now)
    has_entries = _has_any(entries, entries.c.box == members.c.box, entries.c.keep_until > now)
    freed = select(members.c.machine, members.c.box).where(members.c.is_shared, members.c.freed_at.is_not(None))
    gone = db.execute(freed.where(~has_a_seat, ~has_mail, is_over | ~has_entries).limit(_AT_ONCE)).all()
    for name, box in gone:
        _erase(db, name, box, now)
    return _forget_revoked(db, now) or len(gone) == _AT_ONCE


def _forget_revoked(db: Connection, now: int) -> bool:
    """Delete revoked machines of shared tokens. It is the row of `boxes` that keeps such a key out, and that stays."""
    machine = tables.machines.c
    revoked = select(machine.name).where(machine.state == "revoked", machine.team.is_not(None))
    names = db.scalars(revoked.where(machine.last_seen + limits.HOLD <= now).limit(_AT_ONCE)).all()
    for table in (tables.traffic, tables.registrations) if names else ():
        db.execute(delete(table).where(table.c.machine.in_(names)))
    db.execute(delete(tables.machines).where(machine.name.in_(names)))
    return len(names) == _AT_ONCE


def _has_any(table: Table, *conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """For an EXISTS, PostgreSQL would read the whole table. The order keeps it on the primary key."""
    return select(table.c.number).where(*conditions).order_by(table.c.number).limit(1).scalar_subquery().is_not(None)


def _erase(db: Connection, name: str, box: str, now: int) -> None:
    """Delete every row of a machine. What it sent to others has expired, or does so in their boxes."""
    machines.refuse_unread(db, name, box, GONE, now)
    attachments.drop(db, box, tuple(db.scalars(select(tables.attachments.c.id).filter_by(owner=box))))
    boxes.erase(db, box)
    machines.forget_agents(db, name)
    for table in (members, tables.descriptions, tables.follows, tables.listeners, tables.traffic, tables.registrations):
        db.execute(delete(table).filter_by(machine=name))
    db.execute(delete(follow_ups).filter_by(sender_key=box))
    db.execute(delete(tables.rates).filter_by(box=box))
    db.execute(delete(tables.sides).filter_by(signer=box))
    db.execute(delete(tables.machines).filter_by(name=name))
