"""The assistant as a party to mail: its keys, and posting under them."""

import secrets
from functools import cached_property
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select

from agentwatch import errors
from agentwatch.provisioner import audit, boxes, machines, posts
from agentwatch.provisioner.audit import Actor
from agentwatch.provisioner.storage.tables import agents, assistant_keys, assistant_links, assistant_mail
from agentwatch.provisioner.vault import Vault
from agentwatch.wire.encoding import from_base64, to_base64
from agentwatch.wire.exchange import Post, Verdict
from agentwatch.wire.items import Draft, Item, Party, compose, seal
from agentwatch.wire.keys import KEY_BYTES, SecretKeys
from agentwatch.wire.names import ASSISTANT, CHAT, Address
from agentwatch.wire.routes import LETTERS


class Posted(NamedTuple):
    item: Item
    sealed: bytes
    verdict: Verdict


class Assistant:
    """For one transaction."""

    def __init__(self, db: Connection, vault: Vault, now: int) -> None:
        self.db, self.now, self._vault = db, now, vault
        self.touched: set[str] = set()  # Boxes with new entries.

    @cached_property
    def keys(self) -> SecretKeys:
        """The first link makes them, so they exist wherever there is a link or a mail."""
        secret = from_base64(self._vault.unlock(self.db.execute(select(assistant_keys.c.secret)).scalar_one()))
        return SecretKeys(secret[:KEY_BYTES], secret[KEY_BYTES:])

    @property
    def party(self) -> Party:
        return Party(Address(ASSISTANT), self.keys.public)

    def make_keys_once(self) -> None:
        if fingerprint(self.db) is None:
            secret = secrets.token_bytes(2 * KEY_BYTES)
            public = SecretKeys(secret[:KEY_BYTES], secret[KEY_BYTES:]).public
            locked = self._vault.lock(self.db, to_base64(secret))
            self.db.execute(
                insert(assistant_keys).values(fingerprint=public.fingerprint, secret=locked, taken_through=0)
            )
            self.db.execute(insert(agents).values(machine=CHAT.machine, name=CHAT.agent))
            boxes.create(self.db, ASSISTANT, public)

    def post(self, draft: Draft) -> Posted:
        """Only letters are rationed. The rest is the operator's act or an answer, and has no outbox to wait in."""
        item = compose(draft, self.party, self.now)
        sealed, box = seal(item, self.keys), machines.box_of(self.db, self.keys.public)
        taken = posts.take(self.db, box, [Post(sealed)], self.now, is_rationed=draft.type in LETTERS)
        self.touched |= taken.touched
        return Posted(item, sealed, taken.verdicts[0])


def fingerprint(db: Connection) -> str | None:
    found: str | None = db.scalar(select(assistant_keys.c.fingerprint))
    return found


def is_unlockable(db: Connection, vault: Vault) -> bool:
    return all(map(vault.opens, db.scalars(select(assistant_keys.c.secret))))


def reset(db: Connection, by: Actor) -> None:
    """Forget its keys, links and mail. This needs no vault key, so it is the way out when that is lost."""
    box = fingerprint(db)
    if box is None:
        raise errors.NoLink("The assistant connector has no key yet.", "There is nothing to reset.")
    machines.end_box(db, ASSISTANT, box, "key_changed", by.now)
    for table in (assistant_keys, assistant_links, assistant_mail):
        db.execute(delete(table))
    db.execute(delete(agents).filter_by(machine=ASSISTANT))
    audit.record(db, by, "connector.reset", None, f"ended the assistant connector's key {box}, its links and its mail")
