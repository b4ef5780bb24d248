"""Rows that are remembered or wait to be written must look, to every statement, as if they were in the database."""

import random
from contextlib import suppress

import pytest
from sqlalchemy import delete, func, insert, select, text, update

from agentwatch.provisioner.storage.by_sets import Lookup, Rows
from agentwatch.provisioner.storage.prepared import Prepared, matching
from agentwatch.provisioner.storage.rows import ShareRow
from agentwatch.provisioner.storage.tables import shares
from agentwatch.provisioner.storage.unit_of_work import savepoint

SHARES = Rows(shares, ShareRow, changing=["entries"])
OF_BOX = Lookup(select(shares).where(matching(shares, "box")), ShareRow, "box")
DOUBLE = Prepared(update(shares).where(matching(shares, "box", "sender")).values(entries=2 * shares.c.entries))
NAMES = ("a", 'b"\\{', "ç%s")


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_statements_agrees_with_a_dictionary(database, seed):
    chance, model = random.Random(seed), {}

    def put():
        model[key] = ShareRow(*key, chance.randrange(1, 2**40), 0)
        SHARES.put(db, model[key])

    def delete_later():
        SHARES.delete(db, model.pop(key, ShareRow(*key, 0, 0)))

    def delete_now():
        model.pop(key, None)
        db.execute(delete(shares).filter_by(box=key[0], sender=key[1]))

    def double():
        assert DOUBLE.change(db, box=key[0], sender=key[1]) == (key in model)
        if key in model:
            model[key] = model[key]._replace(entries=2 * model[key].entries)

    def roll_back():
        with suppress(ZeroDivisionError), savepoint(db):
            SHARES.put(db, ShareRow(*key, 0, 0))
            raise ZeroDivisionError

    def load():
        SHARES.load(db, [(box, sender) for box in NAMES for sender in NAMES])
        OF_BOX.load(db, zip(NAMES))

    def look_up():
        assert SHARES.first(db, *key) == model.get(key)

    def look_up_otherwise():
        assert set(OF_BOX.rows(db, key[0])) == {row for row in model.values() if row.box == key[0]}

    def count():
        query = chance.choice([select(func.count()).select_from(shares.alias()), text("SELECT count(*) FROM shares")])
        assert db.scalar(query) == len(model)

    steps = [put, put, delete_later, delete_now, double, roll_back, load, look_up, look_up, look_up_otherwise, count]
    for _ in range(10):
        with database.writing() as db:
            for step in chance.choices(steps, k=40):
                key = chance.choice(NAMES), chance.choice(NAMES)
                step()
        with database.reading() as db:
            assert set(map(tuple, db.execute(select(shares)))) == set(model.values())


def test_a_transaction_that_fails_writes_nothing_that_waited(database):
    def fail():
        with database.writing() as db:
            SHARES.put(db, ShareRow("a", "b", 1, 1))
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fail()
    with database.writing() as db:
        assert SHARES.first(db, "a", "b") is None


def test_a_row_that_cannot_be_written_undoes_its_whole_savepoint(database):
    def write_both():
        with savepoint(db):
            db.execute(insert(shares).values(ShareRow("a", "b", 1, 1)._asdict()))
            SHARES.put(db, ShareRow("c", "d", None, 1))

    with database.writing() as db:
        with pytest.raises(Exception, match=r"(?i)not.null"):
            write_both()
        assert db.execute(select(shares)).all() == []
