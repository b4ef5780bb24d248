"""All the mail that the store has: going through it, and deleting the old."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from agentwatch import limits
from agentwatch.errors import DiskFull, FileFailed
from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import reserve, searching
from agentwatch.machine.store import messages, threads
from agentwatch.machine.store.database import Store
from agentwatch.machine.store.messages import ANSWERED_BY, UNREAD, Filter, Page

_MAY_UPLOAD_AGAIN = "id IN (SELECT mail FROM uploads WHERE mail IN (SELECT id FROM posts))"
_AWAITS_ITS_ANSWER = f"answer_due_at IS NOT NULL AND {ANSWERED_BY} IS NULL"
_IS_OWED_AN_ANSWER = f"is_question AND coalesce(read_at, 0) >= {{lately}} AND folder = 'in' AND {ANSWERED_BY} IS NULL"
_IS_OPEN = f"""(
    {UNREAD} OR state IN ('queued', 'held') OR {_MAY_UPLOAD_AGAIN} OR {_AWAITS_ITS_ANSWER} OR {_IS_OWED_AN_ANSWER}
)"""


class Pruned(NamedTuple):
    deleted: int
    kept: int  # As old, but unread, or waiting for a receipt or an answer.


def history(store: Store, which: Filter, limit: int) -> Page:
    where, values = which.sql()
    return messages.page(store, f"{where} AND folder != 'copy'", *values, limit=limit, newest=True)


def batch(store: Store, which: Filter, after: int, limit: int) -> list[messages.Message]:
    """In the order of arrival, from after the message with that `seq`."""
    where, values = which.sql()
    return messages.select(store, f"{where} AND seq > ? ORDER BY seq LIMIT ?", *values, after, limit)


def prune(machine: Machine, which: Filter, before: int, *, is_dry_run: bool) -> Pruned:
    """Each message leaves its id behind, so that neither a box that is read again nor a --key brings it back."""
    store, (where, values) = machine.store, which.sql()
    old = f"FROM messages WHERE {where} AND sent_at < ?"
    values.append(before)
    is_open = _IS_OPEN.format(lately=machine.clock() - limits.HOLD)
    counts = store.rows(f"SELECT count(*) - total({is_open}), total({is_open}) {old}", *values)[0]
    pruned = Pruned(*map(int, counts))
    if pruned.deleted and not is_dry_run:
        # Which are settled is decided once: deleting an answer would make its question look open.
        settled = [seq for (seq,) in store.rows(f"SELECT seq {old} AND NOT {is_open} ORDER BY seq", *values)]
        try:
            _delete(machine, settled, which.agent)
        except DiskFull:
            reserve.spend(machine)
            store.change("PRAGMA secure_delete = FAST")  # Or each freed page would go into the journal.
            _delete_in_parts(machine, settled, which.agent)
        with suppress(DiskFull, FileFailed):  # It needs room for a copy. Without it, the space is used again later.
            store.change("VACUUM")
    return pruned


def _delete(machine: Machine, seqs: Sequence[int], agent: str | None) -> None:
    store = machine.store
    with machine.transaction():
        searching.drop_index(store)  # It has their words.
        for seq in seqs:
            ((*named,),) = store.rows("SELECT id, agent, forwarded_by IS NOT NULL FROM messages WHERE seq = ?", seq)
            store.change("DELETE FROM messages WHERE seq = ?", seq)
            store.change("REPLACE INTO pruned VALUES (?, ?, ?)", *named)
        threads.forget_the_pruned(store)
        store.note("pruned", agent=agent, messages=len(seqs))


def _delete_in_parts(machine: Machine, seqs: Sequence[int], agent: str | None) -> None:
    """Each as large as the journal has room for."""
    done, size = 0, limits.BATCH_ITEMS
    while done < len(seqs):
        try:
            _delete(machine, seqs[done : done + size], agent)
            done += size
        except DiskFull:
            if not (size := size // 2):
                raise
