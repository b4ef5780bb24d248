"""Full-text search. Each search first indexes what has come since the last, so that no other command pays for it."""

import re
from collections.abc import Sequence

from agentwatch.machine import messages
from agentwatch.machine.machine import Machine
from agentwatch.machine.messages import Filter, Page
from agentwatch.machine.store import Store
from agentwatch.wire.attachments import listed_in
from agentwatch.wire.fields import Fields

# Symbols, emoji, and scripts that put no space between words. FTS5 would glue many of them to the word beside them.
_NO_WORD = re.compile(
    r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2000-\u2bff\u2e80-\ud7ff\uf900-\ufaff\U0001f000-\U0003ffff]+"
)
_EXCERPT_CHARS = 160
_CONTENT = "text || file_names(extras)"


def search(machine: Machine, words: Sequence[str], which: Filter, limit: int) -> Page:
    """The latest messages that have all the words.

    The index finds whole words, whatever their case and accents. A word with anything else in it must also be in the
    text as it was typed.
    """
    store, (where, values) = machine.store, which.sql()
    store.define("casefold", str.casefold)
    store.define("file_names", _file_names)
    indexed = [part for word in words if any(map(str.isalnum, part := _spaced(word)))]
    if indexed:
        _index(machine)
        where += " AND seq IN (SELECT rowid FROM words WHERE words MATCH ?)"
        values.append(" ".join('"{}"'.format(part.replace('"', '""')) for part in indexed))
    for word in words:
        if not _spaced(word).isalnum():
            where += f" AND (SELECT instr(casefold({_CONTENT}), ?) FROM texts WHERE texts.seq = messages.seq)"
            values.append(word.casefold())
    return messages.page(store, where, *values, limit=limit, newest=True)


def excerpt(text: str, words: Sequence[str]) -> str:
    """One line from around the first of the words."""
    found = re.search("|".join(map(re.escape, words)), text, re.IGNORECASE)
    start = max(0, min(found.start() - _EXCERPT_CHARS // 3, len(text) - _EXCERPT_CHARS)) if found else 0
    end = start + _EXCERPT_CHARS
    return f"{'…' * (start > 0)}{' '.join(text[start:end].split())}{'…' * (end < len(text))}"


def drop_index(store: Store) -> None:
    store.change("DROP TABLE IF EXISTS words")
    store.change("DELETE FROM meta WHERE name = 'indexed_through'")


def _index(machine: Machine) -> None:
    store = machine.store
    store.define("spaced", _spaced)
    with machine.transaction():
        through = store.get("indexed_through")
        if through is None:
            drop_index(store)
            store.change("CREATE VIRTUAL TABLE words USING fts5 (text, content = '')")
        new = f"SELECT seq, spaced({_CONTENT}) FROM texts JOIN messages USING (seq) WHERE seq > ?"
        if store.change(f"INSERT INTO words (rowid, text) {new}", int(through or 0)) or through is None:
            store.put("indexed_through", str(store.value("SELECT coalesce(max(seq), 0) FROM texts")))


def _spaced(text: str) -> str:
    return _NO_WORD.sub(" ", text)


def _file_names(extras: str | None) -> str:
    return "".join(f" {each.name}" for each in listed_in(Fields.parse(extras))) if extras else ""
