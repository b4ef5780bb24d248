"""Large stores. Their rows are written directly, since a million real sends would take hours."""

import secrets
import sqlite3
from contextlib import closing

from agentwatch import limits
from agentwatch.machine import messages
from agentwatch.machine.machine import Machine
from agentwatch.times import system_clock
from agentwatch.wire.exchange import Cursor
from agentwatch.wire.ids import id_of
from agentwatch.wire.names import Address
from agentwatch.wire.threads import Letter, Place
from tests.benchmarks.fleet import KILOBYTE

_SEALED_BYTES = 1900  # Of a mail of 1 KB.


def fill_store(installed, count, agents):
    """Threads of ten, of which half was sent. The machine's own agent has a share, and the others leave some unread."""
    names, now = [installed.agent, *(f"agent-{number}" for number in range(1, agents))], system_clock()
    with closing(Machine(installed.paths, system_clock)) as machine, machine.transaction():
        for name in names:
            machine.agents.act_as(name, now)
        for number in range(count):
            agent, is_sent = names[number // 10 % agents], number % 2
            ends = (Address("elsewhere", "sol"), Address(machine.name, agent))[:: -1 if is_sent else 1]
            place, seed = Place((number // 10).to_bytes(32, "little"), ends), secrets.token_bytes(16)
            state = "delivered" if number % 10 == 0 and agent != installed.agent else "read"
            filing = messages.Filing(agent, messages.OUT if is_sent else messages.IN, "agent", state, now + limits.HOLD)
            messages.keep(machine.store, Letter(id_of(seed), seed, *ends, now, place, KILOBYTE), filing)


def fill_boxes(provisioner, members, count):
    """Unread mail, spread evenly. Each member's cursor is then at the end of its box."""
    each, now = count // len(members), system_clock()
    with closing(sqlite3.connect(provisioner.file, timeout=limits.DATABASE_WAIT)) as db:
        db.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000")
        for number in range(1, each + 1):  # Box by box within a round, so that a box's rows lie apart as real ones do.
            with db:
                for member, sender in zip(members, members[1:] + members[:1], strict=True):
                    _hold(db, member, sender, number, now)
        with db:
            totals = "UPDATE boxes SET last_number = ?1, last_tag = ?2, entries = ?1, bytes = ?3 WHERE fingerprint = ?4"
            for member in members:
                db.execute(totals, (*member.cursor, each * _SEALED_BYTES, member.keys.public.fingerprint))
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _hold(db, member, sender, number, now):
    id, tag, key, until = secrets.token_hex(10), secrets.token_hex(8), sender.keys.public.fingerprint, now + limits.HOLD
    db.execute(
        "INSERT INTO entries (box, number, tag, sender, item_id, keep_until, size, item, attached)"
        " VALUES (?, ?, ?, ?, ?, ?, ?7, zeroblob(?7), 0)",
        (member.keys.public.fingerprint, number, tag, key, id, until, _SEALED_BYTES),
    )
    db.execute(
        "INSERT INTO unread (machine, number, id, sender, sender_key, expires_at, arrived_at, may_ring_at,"
        " agent, delivered, rung, named, is_quiet) VALUES (?, ?, ?, ?, ?, ?, ?7, ?7, 'manager', 1, 0, 0, 0)",
        (member.name, number, id, f"{sender.name}/sol", key, until, now),
    )
    member.cursor = Cursor(number, tag)
