"""What keeps an exchange quick, however large the database: statements for a whole group, each with an index."""

import gc
import re
from contextlib import closing

from sqlalchemy import event

from agentwatch.provisioner.core import audit
from agentwatch.provisioner.core.vault import Vault
from agentwatch.provisioner.mail import exchange
from agentwatch.provisioner.storage import tables
from agentwatch.provisioner.storage.database import driver_of
from agentwatch.provisioner.storage.opening import open_database
from agentwatch.provisioner.storage.prepared import Prepared
from agentwatch.provisioner.webhooks import doorbell_config
from agentwatch.times import MINUTE
from agentwatch.wire.names import Address
from tests.support import groups
from tests.support.parties import NOW


def test_a_group_of_exchanges_costs_as_many_statements_as_one(database, tmp_path, monkeypatch):
    def counted(function):
        return lambda *values, **named: (statements.append(function), function(*values, **named))[1]

    def cost(asks, now):
        with database.writing() as db:
            event.listen(db, "before_cursor_execute", lambda db, cursor, sql, *_: built.append(sql))
            statements.clear()
            settled = exchange.settle_all(db, asks, now)
        assert {verdict.state for _, answer in settled for verdict in answer.verdicts} == {"held"}
        return len(statements)

    def costs(pairs):
        mails = [(writer, reader, writer.mail(reader, writer.link)) for writer, reader in pairs]
        yield cost([writer.ask(mail) for writer, _, mail in mails], NOW + 2 * MINUTE)  # Late enough to count as seen.
        for state in ("delivered", "read"):
            yield cost([reader.ask(reader.receipt(writer, state, mail)) for writer, reader, mail in mails], NOW)

    pairs, statements, built, vault = groups.linked(database, 6), [], [], Vault(tmp_path / "vault.key")
    with database.writing() as db:
        for _, reader in pairs:
            bell, by = doorbell_config.DoorbellInput("http://127.0.0.1:1/"), audit.operator(NOW, "a test")
            doorbell_config.put(db, vault, Address(reader.name, "manager"), bell, by)
    for name in ("select_each", "put_all", "delete_all"):
        monkeypatch.setattr(database, name, counted(getattr(database, name)))
    for name in ("_execute", "change_each"):
        monkeypatch.setattr(Prepared, name, counted(getattr(Prepared, name)))
    assert list(costs(pairs[1:])) == list(costs(pairs[:1]))
    assert built == []


def test_each_prepared_statement_has_an_index_and_knows_its_tables(tmp_path):
    scans = set()
    with closing(open_database(f"sqlite:///{tmp_path / 'db'}")) as database, database.reading() as db:
        for statement in [each for each in gc.get_objects() if type(each) is Prepared]:
            sql, _, order = statement._compile(db)
            plan = driver_of(db).execute(f"EXPLAIN QUERY PLAN {sql}", [1] * len(order))
            scans |= {step for *_, step in plan if step.startswith("SCAN")}
            named = set(re.findall(r"(?:FROM|JOIN|INTO|UPDATE) (\w+)", sql))
            assert statement.footprint.uses == named & tables.metadata.tables.keys(), sql
    assert scans == {"SCAN settings", "SCAN CONSTANT ROW"}
