"""All the mail that the store has: looking through it, and deleting the old."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from agentwatch.errors import DiskFull, FileFailed
from agentwatch.machine import messages
from agentwatch.machine.machine import Machine
from agentwatch.machine.messages import UNREAD, Filter, Page
from agentwatch.machine.store import Store

# Scripts that put no space between words. The index knows only whole runs of them.
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\ud7ff\uf900-\ufaff\U00020000-\U0003ffff]")
_EXCERPT_CHARS = 160


class Pruned(NamedTuple):
    deleted: int
    kept: int  # As old, but unread or not yet confirmed.


def history(store: Store, which: Filter, limit: int) -> Page:
    where, values = which.sql()
    return messages.page(store, f"{where} AND folder != 'copy'", *values, limit=limit, newest=True)


def search(store: Store, words: Sequence[str], which: Filter, limit: int) -> Page:
    """The latest messages that have all the words.

    The index finds whole words, whatever their case and accents. It knows no punctuation, so a word that has any must
    also be in the text as it was typed.
    """
    where, values = which.sql()
    spaced = [word for word in words if not _UNSPACED.search(word)]
    if phrases := ['"{}"'.format(word.replace('"', '""')) for word in spaced if any(map(str.isalnum, word))]:
        where += " AND seq IN (SELECT rowid FROM words WHERE words MATCH ?)"
        values.append(" ".join(phrases))
    for word in words:
        if not (word.isalnum() and word in spaced):
            where += " AND (SELECT instr(casefold(text), ?) FROM texts WHERE texts.seq = messages.seq)"
            values.append(word.casefold())
    return messages.page(store, where, *values, limit=limit, newest=True)


def excerpt(text: str, words: Sequence[str]) -> str:
    """One line from around the first of the words."""
    found = re.search("|".join(map(re.escape, words)), text, re.IGNORECASE)
    start = max(0, found.start() - _EXCERPT_CHARS // 3) if found else 0
    end = start + _EXCERPT_CHARS
    return f"{'…' * (start > 0)}{' '.join(text[start:end].split())}{'…' * (end < len(text))}"


def batch(store: Store, which: Filter, after: int, limit: int) -> list[messages.Message]:
    """In the order of arrival, from after the message with that `seq`."""
    where, values = which.sql()
    return messages.select(store, f"{where} AND seq > ? ORDER BY seq LIMIT ?", *values, after, limit)


def prune(machine: Machine, agent: str | None, before: int, *, is_dry_run: bool) -> Pruned:
    """Each message leaves its id behind, so that neither a box that is read again nor a --key brings it back."""
    store, (where, values) = machine.store, Filter(agent).sql()
    old, is_open = f"FROM messages WHERE {where} AND sent_at < ?", f"({UNREAD} OR state IN ('queued', 'held'))"
    values.append(before)
    counts = store.rows(f"SELECT count(*) - total({is_open}), total({is_open}) {old}", *values)[0]
    pruned = Pruned(*map(int, counts))
    if pruned.deleted and not is_dry_run:
        with machine.transaction():
            store.change(
                f"REPLACE INTO pruned SELECT id, agent {old} AND NOT {is_open} AND forwarded_by IS NULL", *values
            )
            store.change(f"DELETE {old} AND NOT {is_open}", *values)
            store.change("INSERT INTO words (words) VALUES ('optimize')")  # Or their words would stay in the index.
            store.note("pruned", agent=agent, messages=pruned.deleted)
        with suppress(DiskFull, FileFailed):  # It needs room for a copy. Without it, the space is used again later.
            store.change("VACUUM")
    return pruned
