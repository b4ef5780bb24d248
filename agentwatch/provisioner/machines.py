"""Machines: reserving a name, approving a key for it, and ending that key."""

import secrets
from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, update

from agentwatch import errors, limits
from agentwatch.provisioner import boxes, rings, tables
from agentwatch.provisioner.database import Record
from agentwatch.provisioner.tables import agents, machines, registrations, unread
from agentwatch.wire import names
from agentwatch.wire.ids import code_of
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.registration import Standing


class Approval(NamedTuple):
    machine: str
    replaced: str | None  # The fingerprint that the machine had before.


class Summary(NamedTuple):
    machine: Record
    agents: list[str]
    unread: int


def reserve(db: Connection, name: str, role: str) -> None:
    if name in names.RESERVED:
        raise errors.Usage(f"{name} is a name that agentwatch keeps for itself.", "Choose another.")
    machine = _find(db, name)
    if machine and machine.box:
        raise errors.AlreadyRegistered(
            f"{name} is a registered machine.",
            "A machine that lost its key needs no new reservation. To free the name, revoke it first.",
        )
    db.execute(delete(machines).where(machines.c.name == name))
    db.execute(insert(machines).values(name=name, role=role, state="reserved"))


def standing(db: Connection, name: str, role: str, keys: PublicKeys, now: int) -> Standing | None:
    """How far the key has come towards the name; None if it has no code yet."""
    if boxes.find(db, keys.fingerprint):
        owner = box_of(db, keys).machine
        if owner != name:
            raise errors.AlreadyRegistered(f"This key belongs to the machine {owner}.")
        return Standing()
    machine = _find(db, name)
    if machine is None or machine.state == "revoked" or machine.role != role:
        raise errors.NotReserved(f"The name {name} is not reserved for a {role} machine.")
    mine = (registrations.c.machine == name, registrations.c.public_keys == str(keys))
    waiting = db.execute(select(registrations).where(*mine, registrations.c.expires_at > now)).first()
    return Standing(waiting.code, waiting.expires_at) if waiting else None


def request_code(db: Connection, name: str, role: str, keys: PublicKeys, now: int) -> Standing:
    if found := standing(db, name, role, keys, now):
        return found
    db.execute(delete(registrations).where(registrations.c.expires_at <= now))
    waiting = db.execute(select(func.count()).where(registrations.c.machine == name)).scalar_one()
    if waiting >= limits.CODES_PER_NAME:
        raise errors.RateLimited(f"{waiting} codes for {name} wait for approval already, which is the limit.")
    new = Standing(code_of(secrets.token_bytes(5)), now + limits.CODE_LIFE)
    db.execute(insert(registrations).values(machine=name, public_keys=str(keys), **new._asdict()))
    return new


def approve(db: Connection, code: str, fingerprint: str, now: int) -> Approval:
    query = select(registrations).where(registrations.c.code == code, registrations.c.expires_at > now)
    waiting = db.execute(query).first()
    if waiting is None:
        raise errors.UnknownCode(f"No registration waits under the code {code}.")
    keys = PublicKeys.parse(waiting.public_keys)
    if keys.fingerprint != fingerprint:
        raise errors.WrongFingerprint(f"The key that waits under {code} has another fingerprint.")

    machine = require(db, waiting.machine)
    _end_key(db, machine, "key_changed", now)
    db.execute(delete(registrations).where(registrations.c.public_keys == waiting.public_keys))
    boxes.create(db, machine.name, keys)
    db.execute(update(machines).where(machines.c.name == machine.name).values(state="registered", box=fingerprint))
    return Approval(machine.name, machine.box)


def revoke(db: Connection, name: str, now: int) -> int:
    """End the machine, and return how many unread mails were refused with it."""
    refused = _end_key(db, require(db, name), "revoked", now)
    for table in (agents, tables.doorbells):
        db.execute(delete(table).where(table.c.machine == name))
    db.execute(update(machines).where(machines.c.name == name).values(state="revoked", box=None))
    return refused


def box_of(db: Connection, keys: PublicKeys) -> Record:
    """The box of a key in good standing."""
    box = boxes.find(db, keys.fingerprint)
    if box is None:
        raise errors.NotRegistered("The provisioner does not know this machine's key.")
    if box.ended:
        what = "revoked" if box.ended == "revoked" else "replaced"
        raise errors.Revoked(f"The operator {what} this key of {box.machine}.")
    return box


def require(db: Connection, name: str) -> Record:
    machine = _find(db, name)
    if machine is None:
        raise errors.UnknownMachine(f"There is no machine named {name}.")
    return machine


def keys_of(db: Connection, wanted: tuple[str, ...]) -> dict[str, PublicKeys]:
    query = select(machines.c.name, tables.boxes.c.public_keys).where(
        machines.c.name.in_(wanted), machines.c.box == tables.boxes.c.fingerprint
    )
    return {row.name: PublicKeys.parse(row.public_keys) for row in db.execute(query)} if wanted else {}


def summaries(db: Connection, now: int) -> list[Summary]:
    names_on = defaultdict(list)
    for agent in db.execute(select(agents).order_by(agents.c.name)):
        names_on[agent.machine].append(agent.name)
    counts = select(unread.c.machine, func.count().label("mails")).where(unread.c.expires_at > now)
    waiting = {row.machine: row.mails for row in db.execute(counts.group_by(unread.c.machine))}
    found = db.execute(select(machines).order_by(machines.c.name))
    return [Summary(machine, names_on[machine.name], waiting.get(machine.name, 0)) for machine in found]


def _find(db: Connection, name: str) -> Record | None:
    return db.execute(select(machines).where(machines.c.name == name)).first()


def _end_key(db: Connection, machine: Record, why: str, now: int) -> int:
    """Refuse what is held for the machine's key, and tell each sender."""
    db.execute(delete(registrations).where(registrations.c.machine == machine.name))
    if machine.box is None:
        return 0
    boxes.end(db, machine.box, why)
    lost = rings.settle(db, now, unread.c.machine == machine.name)
    for mail in lost:
        sender = boxes.find(db, mail.sender_key)
        if sender and not sender.ended:
            boxes.append(db, mail.sender_key, boxes.Content(machine.box, mail.id, now + limits.HOLD, bounce=why))
    return len(lost)
