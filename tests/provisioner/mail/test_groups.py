"""Exchanges that share a transaction, and items that two boxes share."""

import random
from collections import Counter
from contextlib import closing

import pytest
from sqlalchemy import func, select, update

from agentwatch import limits
from agentwatch.provisioner.core import settings
from agentwatch.provisioner.mail import boxes
from agentwatch.provisioner.mail.exchange import Ask
from agentwatch.provisioner.storage import copying
from agentwatch.provisioner.storage.opening import open_database
from agentwatch.provisioner.storage.tables import entries, metadata, unread
from agentwatch.wire import routes
from agentwatch.wire.routes import Context
from tests.support import groups
from tests.support.groups import settle
from tests.support.parties import NOW
from tests.support.postgres import on_sqlite_only

CHANCY = ("tag", "last_tag", "seq")


def states(answers):
    return [verdict.reason.code if verdict.reason else verdict.state for each in answers for verdict in each.verdicts]


def test_each_exchange_of_a_group_sees_those_before_it(database):
    (one, reader), (other, _) = groups.linked(database, 1, writers_each=2)
    first, second = one.mail(reader, one.link), other.mail(reader, other.link)
    asks = one.ask(first), other.ask(second), one.ask(first), reader.ask(reader.receipt(one, "read", first))
    answers = settle(database, *asks)
    assert states(answers) == ["held"] * 4
    assert [(entry.cursor.number, entry.unread) for entry in answers[-1].entries] == [(5, False), (6, True), (7, False)]
    with database.reading() as db:
        assert db.scalars(select(unread.c.id)).all() == [second.route.id]


@pytest.mark.parametrize(
    ("quota", "value", "refusal"), [("posts_per_minute", 3, None), ("box_entries", 6, "box_entries")]
)
def test_a_group_gets_no_more_past_a_limit_than_its_exchanges_would(database, quota, value, refusal):
    ((writer, reader),) = groups.linked(database, 1)  # The offer has used one of each.
    with database.writing() as db:
        settings.put(db, quota, str(value))
    answers = settle(database, *(writer.ask(writer.mail(reader, writer.link)) for _ in range(4)))
    assert states(answers) == ["held", "held", refusal or quota, refusal or quota]


def test_mail_rings_for_an_agent_that_was_retired_and_came_back_in_its_group(database):
    ((writer, reader),) = groups.linked(database, 1)
    keys, request = reader.ask()
    retiring = Ask(keys, request._replace(agents=(), retired=("manager",)))
    settle(database, retiring, reader.ask(), writer.ask(mail := writer.mail(reader, writer.link)))
    with database.reading() as db:
        assert db.scalars(select(unread.c.id)).all() == [mail.route.id]


@on_sqlite_only
def test_handing_items_over_takes_little_more_room(database):
    ((writer, reader),) = groups.linked(database, 1)
    settle(database, writer.ask(*(writer.mail(reader, writer.link, text="x" * 20_000) for _ in range(200))))
    with database.writing() as db:
        before = db.exec_driver_sql("PRAGMA page_count").scalar()
        boxes.end(db, reader.keys.public.fingerprint, "revoked")
        assert db.exec_driver_sql("PRAGMA page_count").scalar() < 1.2 * before


def test_only_the_first_of_equal_receipts_in_a_group_gets_room_in_a_full_box(database):
    ((writer, reader),) = groups.linked(database, 1)
    settle(database, writer.ask(mail := writer.mail(reader, writer.link)))
    with database.writing() as db:
        settings.put(db, "box_entries", "2")
    receipts = [reader.receipt(writer, state, mail) for state in ("delivered", "delivered", "read", "read")]
    assert states(settle(database, *map(reader.ask, receipts))) == ["held", "box_entries"] * 2


@pytest.mark.parametrize("goes_first", [0, 1], ids=["writer's", "reader's"])
@pytest.mark.parametrize("how", ["expires", "ends", "is erased"])
def test_an_item_is_stored_once_and_outlasts_either_of_its_entries(database, goes_first, how):
    (pair,) = groups.linked(database, 1)
    writer, reader = pair
    settle(database, ask := writer.ask(mail := writer.mail(reader, writer.link)))
    box, item = pair[goes_first].keys.public.fingerprint, ask.request.posts[0].item
    stored = select(func.count(entries.c.item)).where(entries.c.item_id == mail.route.id)
    with database.writing() as db:
        assert db.scalar(stored) == 1
        if how == "expires":
            db.execute(update(entries).filter_by(box=box, item_id=mail.route.id).values(keep_until=NOW))
            boxes.sweep(db, NOW)
        elif how == "ends":
            boxes.end(db, box, "revoked")
        else:
            boxes.erase(db, box)
    (answer,) = settle(database, pair[1 - goes_first].ask())
    assert [entry.item for entry in answer.entries] == [item]
    with database.writing() as db:
        boxes.sweep(db, NOW + limits.HOLD)
        assert db.scalar(stored) == 0


@pytest.mark.parametrize("seed", range(3))
def test_exchanges_do_the_same_in_groups_as_one_by_one(database, seed, tmp_path):
    chance, sent = random.Random(seed), []

    def random_ask():
        writer, reader = chance.choice(pairs)
        earlier = [mail for by, mail in sent if by is writer]
        kind = chance.choice(["mail", "question", "reply", "repeat", *routes.RECEIPT_STATES] if earlier else ["mail"])
        if kind == "repeat":
            return writer.ask(chance.choice(earlier))
        if kind in routes.RECEIPT_STATES:
            return reader.ask(reader.receipt(writer, kind, *chance.choices(earlier, k=2)))
        if kind == "reply":
            context = Context(reply_to=chance.choice(earlier).route.id)
            return reader.ask(
                reader.item("mail", writer.party("sol"), link=writer.link, agent="manager", context=context)
            )
        sent.append((writer, writer.mail(reader, writer.link, context=Context(is_question=kind == "question"))))
        return writer.ask(sent[-1][1])

    def rows(database):
        with database.reading() as db:
            return {
                name: Counter(db.execute(select(*(each for each in table.c if each.name not in CHANCY))))
                for name, table in metadata.tables.items()
            }

    pairs = groups.linked(database, 2, writers_each=2)
    with closing(open_database(f"sqlite:///{tmp_path / 'twin'}")) as other:
        with database.writing() as db, other.writing() as copy:
            settings.put(db, "box_entries", "16")
            copying.replace_all(db, copy)
        asks = [random_ask() for _ in range(60)]
        together = [answer for start in range(0, 60, 20) for answer in settle(database, *asks[start : start + 20])]
        assert states(together) == states(settle(other, ask)[0] for ask in asks)
        assert {"held"} < set(states(together))
        assert rows(database) == rows(other)
