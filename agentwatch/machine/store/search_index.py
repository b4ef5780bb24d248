"""The full-text index of messages.

It finds whole words, whatever their case and accents. A search word with anything else in it, such as punctuation, must
also occur in the text as it was typed.
"""

import re
import unicodedata
from collections.abc import Sequence

from agentwatch.machine.store import messages
from agentwatch.machine.store.database import Store
from agentwatch.machine.store.messages import Filter, Page
from agentwatch.wire.attachments import listed_in
from agentwatch.wire.fields import Fields

# Symbols, emoji, and scripts that put no space between words. FTS5 would glue many of them to the word beside them.
_NO_WORD = re.compile(
    r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2000-\u2bff\u2e80-\ud7ff\uf900-\ufaff\U0001f000-\U0003ffff]+"
)
# Those of Latin, Greek and Cyrillic, and the vowel points of Hebrew and Arabic. Other marks make another letter or
# sign, as in Hindi, in Japanese, and in the stroke of "not equal".
_ACCENTS = re.compile(
    r"[\u0300-\u0337\u0339-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u05b0-\u05bd\u05c1\u05c2\u064b-\u065f\u0670]+"
)
_STROKED = {"đ": "d", "ħ": "h", "ł": "l", "ø": "o"}  # Unicode does not take these apart.
# Before the number in `indexed_through`, it says that all the index's words are folded. It lives there, and not under
# a name of its own, so that whoever moves the number on without folding also takes the claim away.
_ALL_FOLDED = "+"
_CONTENT = "text || file_names(extras)"


def is_needed_for(words: Sequence[str]) -> bool:
    return bool(_phrases(words))


def update(store: Store) -> None:
    """Index what has come since the last search, in the caller's transaction."""
    _define_functions(store)
    through = store.get("indexed_through") or ""
    if is_new := not through.startswith(_ALL_FOLDED):
        drop(store)
        store.change("CREATE VIRTUAL TABLE words USING fts5 (text, content = '')")
    new = f"SELECT seq, spaced(folded({_CONTENT})) FROM texts JOIN messages USING (seq) WHERE seq > ?"
    if store.change(f"INSERT INTO words (rowid, text) {new}", 0 if is_new else int(through)) or is_new:
        store.put("indexed_through", f"{_ALL_FOLDED}{store.value('SELECT coalesce(max(seq), 0) FROM texts')}")


def matches(store: Store, words: Sequence[str], which: Filter, limit: int) -> Page:
    """The latest messages that have all the words. Call `update` first if the index `is_needed_for` them."""
    _define_functions(store)
    where, values = which.sql()
    if phrases := _phrases(words):
        where += " AND seq IN (SELECT rowid FROM words WHERE words MATCH ?)"
        values.append(" ".join('"{}"'.format(phrase.replace('"', '""')) for phrase in phrases))
    for word in _terms(words):
        if not _spaced(word).isalnum():
            where += f" AND (SELECT instr(folded({_CONTENT}), ?) FROM texts WHERE texts.seq = messages.seq)"
            values.append(word)
    return messages.page(store, where, *values, limit=limit, newest=True)


def drop(store: Store) -> None:
    store.change("DROP TABLE IF EXISTS words")
    store.drop("indexed_through")


def folded(text: str) -> str:
    """The text without case or accents, and composed. FTS5 itself only takes a single accent off a Latin letter."""
    if text.isascii():
        return text.lower()
    text = _ACCENTS.sub("", unicodedata.normalize("NFD", text)).casefold()
    for stroked, plain in _STROKED.items():
        text = text.replace(stroked, plain)
    return unicodedata.normalize("NFC", text)


def _spaced(text: str) -> str:
    return _NO_WORD.sub(" ", text)


def _file_names(extras: str | None) -> str:
    return "".join(f" {each.name}" for each in listed_in(Fields.parse(extras))) if extras else ""


def _terms(words: Sequence[str]) -> list[str]:
    return [folded(word) or word for word in words]  # An empty one would be in every text.


def _phrases(words: Sequence[str]) -> list[str]:
    """The parts of a search that the index can look up."""
    return [phrase for phrase in map(_spaced, _terms(words)) if any(map(str.isalnum, phrase))]


def _define_functions(store: Store) -> None:
    store.define("folded", folded)
    store.define("spaced", _spaced)
    store.define("file_names", _file_names)
