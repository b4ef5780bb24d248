"""What keeps an exchange quick, however large the database: prepared statements, each with an index."""

import gc
from contextlib import closing

from sqlalchemy import event

from agentwatch.provisioner.mail import exchange
from agentwatch.provisioner.storage.database import driver_of
from agentwatch.provisioner.storage.opening import open_database
from agentwatch.provisioner.storage.prepared import Prepared
from agentwatch.times import system_clock
from agentwatch.version import VERSION
from agentwatch.wire.http.exchange import ExchangeRequest, Post
from agentwatch.wire.items import seal
from tests.support.parties import Peer


def test_an_exchange_that_posts_a_mail_builds_no_statement(provisioner, alpha, beta, doorbell):
    sender, now, built = Peer.of(alpha), system_clock(), []
    mail = sender.mail(Peer.of(beta), alpha.json("link", "list")["links"][0]["id"], now)
    ask, keys = ExchangeRequest(VERSION, posts=(Post(seal(mail, sender.keys)),)), sender.keys.public
    url = provisioner.postgres or f"sqlite:///{provisioner.database}"
    with closing(open_database(url)) as database, database.writing() as db:
        event.listen(db, "before_cursor_execute", lambda db, cursor, sql, *_: built.append(sql))
        reply = exchange.answer(db, keys, ask, exchange.take(db, keys, ask, now), now)
    assert reply.verdicts[0].wake.state == "ringing"
    assert built == []


def test_no_prepared_statement_reads_a_whole_table_that_grows(tmp_path):
    statements = [each for each in gc.get_objects() if type(each) is Prepared]
    with closing(open_database(f"sqlite:///{tmp_path / 'db'}")) as database, database.reading() as db:
        steps = {
            step[-1]
            for sql, _, order in (statement._compile(db) for statement in statements)
            for step in driver_of(db).execute(f"EXPLAIN QUERY PLAN {sql}", [1] * len(order))
        }
    assert {step for step in steps if step.startswith("SCAN")} == {"SCAN settings"}
