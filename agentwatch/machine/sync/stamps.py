"""The home's stamp, by which the provisioner notices two copies of it. `provisioner.machines.stamps` says how."""

import hashlib
import os
import secrets

from agentwatch import limits
from agentwatch.machine.machine import Machine
from agentwatch.wire.http.exchange import Stamp


def current(machine: Machine) -> Stamp | None:
    """A store that is new, or was copied to another path or host, starts a new chain. Diskless runs are no copies."""
    if machine.is_diskless:
        return None
    place, _, *chain = (machine.store.get("stamp") or "- -").split()
    return Stamp(*chain) if place == _place(machine) else Stamp(_new_id())


def keep(machine: Machine, sent: Stamp, *, has_news: bool) -> None:
    """Call in the transaction of an answer. The chain grows only with news, when the store is being written anyway."""
    place, drawn_at, *_ = (machine.store.get("stamp") or "- 0").split()
    now = machine.clock()
    if place != _place(machine):
        machine.store.put("stamp", f"{_place(machine)} {now} {sent.id}")
    elif has_news and abs(now - int(drawn_at)) >= limits.STAMP_LIFE:
        machine.store.put("stamp", f"{place} {now} {_new_id()} {sent.id}")


def _new_id() -> str:
    return secrets.token_hex(8)


def _place(machine: Machine) -> str:
    return hashlib.sha256(os.fsencode(f"{os.uname().nodename} {machine.store.real_path}")).hexdigest()[:16]
