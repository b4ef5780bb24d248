from contextlib import closing

import pytest

from agentwatch.errors import NewerFormat
from agentwatch.machine.store import schema
from agentwatch.machine.store.database import Store


@pytest.fixture
def path(tmp_path):
    with closing(Store(tmp_path / "mail.sqlite3")) as store:
        store.put("cursor", "kept")
    return tmp_path / "mail.sqlite3"


def upgrade(path, monkeypatch, step):
    with monkeypatch.context() as later_build:
        later_build.setattr(schema, "STEPS", schema.STEPS | {max(schema.STEPS) + 1: step})
        Store(path).close()


def test_the_journal_is_safe_on_any_file_system(path):
    with closing(Store(path)) as store:
        assert store.value("PRAGMA journal_mode") == "truncate"
        assert store.value("PRAGMA synchronous") == 3


def test_the_build_before_an_update_still_opens_the_store(path, monkeypatch):
    upgrade(path, monkeypatch, "CREATE TABLE later (x);")
    with closing(Store(path)) as store:
        assert store.get("cursor") == "kept"
        assert store.value("PRAGMA user_version") == max(schema.STEPS) + 1


def test_a_store_that_needs_a_newer_build_is_refused_untouched(path, monkeypatch):
    upgrade(path, monkeypatch, "UPDATE meta SET value = '99' WHERE name = 'oldest_reader';")
    before = path.read_bytes()
    with pytest.raises(NewerFormat):
        Store(path)
    assert path.read_bytes() == before


def test_a_new_store_is_not_spoiled_by_the_old_ones_journal(path):
    journal = path.with_name(path.name + "-journal")
    with closing(Store(path)) as store, store.transaction():
        store.change("PRAGMA cache_size = 1")
        store.put("cursor", "x" * 1_000_000)
        hot = journal.read_bytes()
    path.unlink()
    journal.write_bytes(hot)
    with closing(Store(path)) as store:
        assert store.get("cursor") is None
        assert store.value("PRAGMA integrity_check") == "ok"
