"""How a key becomes a machine's: by a code that the operator approves, or by an invite."""

import secrets
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, insert, select

from agentwatch import errors, limits
from agentwatch.provisioner.core import audit, settings, tokens
from agentwatch.provisioner.core.audit import Actor
from agentwatch.provisioner.machines import machines
from agentwatch.provisioner.mail import boxes
from agentwatch.provisioner.storage.tables import registrations, unread
from agentwatch.provisioner.webhooks import ring_queue
from agentwatch.wire.http.registration import Invite, Standing
from agentwatch.wire.ids import code_of
from agentwatch.wire.keys import PublicKeys


class Claim(NamedTuple):
    """A key's request for a name."""

    machine: str
    role: str
    keys: PublicKeys
    invite: str | None


class PendingKey(NamedTuple):
    machine: str
    keys: PublicKeys
    replaces: str | None  # The fingerprint that the machine has now,
    peers: list[str]  # whom that key is linked with,
    unread: int  # and how much mail waits for it.


def standing(db: Connection, claim: Claim, now: int) -> Standing | None:
    """The state of a registration, or None if it needs `advance` to write something."""
    name, keys = claim.machine, claim.keys
    if boxes.find(db, keys.fingerprint):
        owner = machines.box_of(db, keys).machine
        if owner != name:
            raise errors.AlreadyRegistered(f"This key belongs to the machine {owner}.")
        former, linked = machines.require(db, name).former_peers or "", machines.peers_of(db, keys.fingerprint)
        return Standing(former_peers=tuple(peer for peer in former.split() if peer not in linked)[: limits.LISTED])
    if claim.invite is not None and not tokens.is_valid(db, tokens.INVITE, claim.invite, now, name):
        raise errors.BadInvite(f"The invite for {name} was used, replaced or withdrawn, or has expired.")
    machine = machines.find(db, name)
    if machine is None or machine.state == "revoked" or machine.role != claim.role:
        raise errors.NotReserved(f"The name {name} is not reserved for a {claim.role} machine.")
    mine = (registrations.c.machine == name, registrations.c.public_keys == str(keys))
    waiting = db.execute(select(registrations).where(*mine, registrations.c.expires_at > now)).first()
    return Standing(waiting.code, waiting.expires_at) if waiting and claim.invite is None else None


def advance(db: Connection, claim: Claim, now: int, client: str) -> Standing:
    if found := standing(db, claim, now):
        return found
    name, fingerprint = claim.machine, claim.keys.fingerprint
    if claim.invite is not None:
        _admit(db, name, claim.keys, now)
        by = audit.machine(name, now)._replace(via=client)
        audit.record(db, by, "machine.registered", name, f"registered the key {fingerprint} with an invite")
        return Standing()

    db.execute(delete(registrations).where(registrations.c.expires_at <= now))
    waiting = db.execute(select(func.count()).where(registrations.c.machine == name)).scalar_one()
    if waiting >= limits.CODES_PER_NAME:
        raise errors.RateLimited(f"{waiting} codes for {name} wait for approval already, which is the limit.")
    new = Standing(code_of(secrets.token_bytes(5)), now + limits.CODE_LIFE)
    row = {"machine": name, "public_keys": str(claim.keys), "code": new.code, "expires_at": new.expires_at}
    db.execute(insert(registrations).values(row))
    detail = f"asked to register the key {fingerprint} as {name}"
    audit.record(db, audit.anonymous(now, client), "code.requested", name, detail)
    return new


def pending_by_code(db: Connection, code: str, now: int) -> PendingKey:
    query = select(registrations).where(registrations.c.code == code, registrations.c.expires_at > now)
    found = db.execute(query).first()
    if found is None:
        raise errors.UnknownCode(f"No registration waits under the code {code}.")
    box = machines.require(db, found.machine).box
    waits = select(func.count()).where(unread.c.machine == found.machine, ring_queue.IS_MAIL, unread.c.expires_at > now)
    keys = PublicKeys.parse(found.public_keys)
    return PendingKey(found.machine, keys, box, [*machines.peers_of(db, box)], db.execute(waits).scalar_one())


def approve(db: Connection, code: str, fingerprint: str, by: Actor, *, may_replace: bool) -> PendingKey:
    waiting = pending_by_code(db, code, by.now)
    if waiting.keys.fingerprint != fingerprint:
        raise errors.WrongFingerprint(f"The key that waits under {code} has another fingerprint.")
    if waiting.replaces and not may_replace:
        raise errors.AlreadyRegistered(
            f"Nothing was approved: {waiting.machine} has a key already, {waiting.replaces}. {loss(waiting)}",
            "If that machine lost its key, add --replace. If this is another computer, give it a name of its own.",
        )
    _admit(db, waiting.machine, waiting.keys, by.now)
    replaced = f", in place of {waiting.replaces}" if waiting.replaces else ""
    detail = f"approved the key {fingerprint} for {waiting.machine}{replaced}"
    audit.record(db, by, "machine.approved", waiting.machine, detail)
    return waiting


def loss(waiting: PendingKey) -> str:
    """Describe what replacing the machine's key would destroy."""
    links = f"its links with {', '.join(waiting.peers[: limits.ROWS])}" if waiting.peers else "no link"
    mail = f"{waiting.unread:,} unread mail{'s' * (waiting.unread != 1)}"
    return f"Replacing that key locks out the computer that has it, ends {links}, and refuses {mail}."


def invite(db: Connection, name: str, role: str, life: int, by: Actor) -> Invite:
    """Reserve the name and issue its one open invite. An invite never replaces a key: nobody checks fingerprints."""
    url = settings.url(db)
    if url is None:
        raise errors.Usage(
            "The provisioner has no address yet to put into an invite.",
            "Start it once with agentwatch provisioner serve, or run agentwatch provisioner init --url URL",
        )
    machines.reserve(db, name, role, by)
    tokens.void_all(db, tokens.INVITE, name)
    audit.record(db, by, "invite.made", name, f"made an invite for {name}")
    return Invite(name, url, tokens.issue(db, tokens.INVITE, by.now + life, name))


def _admit(db: Connection, name: str, keys: PublicKeys, now: int) -> None:
    db.execute(delete(registrations).where(registrations.c.public_keys == str(keys)))
    machines.give_key(db, name, keys, now)
