"""The other members that this machine has met, with their keys and their latest memberships."""

from agentwatch.machine.store.database import Store
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.teams.memberships import Membership
from agentwatch.wire.teams.team import Pair


def add(store: Store, pair: Pair) -> None:
    if get(store, pair.id) is None:
        store.insert("pairs", id=pair.id, root=pair.root, machine=pair.machine, keys=str(pair.keys))


def set_membership(store: Store, pair: Pair, membership: Membership | None) -> None:
    change = "UPDATE pairs SET membership = ?1 WHERE id = ?2 AND membership IS NOT ?1"
    store.change(change, membership.signed if membership else None, pair.id)


def get(store: Store, id: str | None) -> Pair | None:
    return next(iter(_select(store, "id = ?", id)), None) if id else None


def of_machine(store: Store, machine: str) -> dict[Pair, Membership | None]:
    return _select(store, "machine = ? ORDER BY rowid DESC", machine)


def forget_all(store: Store) -> None:
    store.change("DELETE FROM pairs")


def forget_unused(store: Store) -> None:
    used = "SELECT link FROM messages UNION SELECT link FROM owed_receipts UNION SELECT link FROM posts"
    used += " UNION SELECT pair FROM leases"
    store.change(f"DELETE FROM pairs WHERE id NOT IN (SELECT link FROM ({used}) WHERE link IS NOT NULL)")


def _select(store: Store, where: str, *values: object) -> dict[Pair, Membership | None]:
    rows = store.rows(f"SELECT id, root, machine, keys, membership FROM pairs WHERE {where}", *values)
    return {
        Pair(id, root, machine, PublicKeys.parse(keys)): Membership.parse(membership) if membership else None
        for id, root, machine, keys, membership in rows
    }
