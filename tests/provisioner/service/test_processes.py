"""Two provisioner processes on one PostgreSQL, as on two hosts."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from agentwatch import errors, limits
from agentwatch.provisioner.storage.opening import open_database
from agentwatch.times import MINUTE
from agentwatch.wire.http.exchange import ExchangeRequest, Post
from agentwatch.wire.http.listening import Listener
from agentwatch.wire.items import seal
from agentwatch.wire.routes import Route
from tests.support.browser import web_client
from tests.support.parties import Peer
from tests.support.servers import Answer
from tests.support.shell import PATIENCE, Shell, finish, until
from tests.support.world import Provisioner, link


@pytest.fixture
def postgres(cluster):
    return cluster


@pytest.fixture
def second(provisioner, beta, tmp_path):
    """Beta talks to this one, and alpha to the first."""
    with closing(Provisioner(tmp_path / "second", provisioner.postgres)) as second:
        second.data.mkdir()
        second.start()
        beta.point_at(second.url)
        yield second
    assert "Traceback" not in second.log.read_text()


@pytest.fixture
def pool():
    with ThreadPoolExecutor(12) as pool:
        yield pool


def sealed_mails(sender, to, count):
    link_id = next(link["id"] for link in sender.json("link", "list")["links"] if link["machine"] == to.name)
    peer, party = Peer.of(sender), Peer.of(to).party(to.agent)
    items = (peer.item("mail", party, sender.clock(), agent="x", link=link_id, text="hi") for _ in range(count))
    return [seal(item, peer.keys) for item in items]


def clients(host, *provisioners):
    return [(host.point_at(provisioner.url), host.client())[1] for provisioner in provisioners]


def post_until_held(clients, item):
    """As a machine behind a balancer does: the same item again, at whichever process answers."""

    def is_held():
        with suppress(errors.Unreachable):
            return clients[0].exchange(ExchangeRequest("0", posts=(Post(item),))).verdicts[0].state == "held"
        return clients.reverse()

    until(is_held)
    return Route.of(item).id


def mail_in(entries):
    return [route.id for entry in entries if (route := Route.of(entry.item)).type == "mail"]


def park(pool, provisioner, host):
    host.inbox()
    with host.opened() as machine:
        cursor = machine.cursor
    poll = pool.submit(host.client().wait, cursor, Listener(host.agent), limits.LONG_POLL)
    until(lambda: provisioner.query("SELECT * FROM listeners"))
    return poll


def test_late_word_of_a_post_answers_no_poll(provisioner, beta):
    with beta.opened() as machine, ThreadPoolExecutor() as pool:
        poll = pool.submit(beta.client().wait, machine.cursor, Listener(beta.agent), 300)
        until(lambda: provisioner.query("SELECT pg_notify('agentwatch_boxes', ?)", beta.fingerprint) and poll.done())
    assert poll.result() is False


def test_a_post_to_one_wakes_a_long_poll_on_the_other(provisioner, alpha, beta, second, pool, cluster):
    poll = park(pool, provisioner, beta)
    alpha.send("beta/manager")
    assert poll.result(PATIENCE) is True  # Before the poll's own end.

    poll = park(pool, provisioner, beta)
    os.kill(second.process.pid, signal.SIGSTOP)  # It misses the post, and its connection to the database ends.
    cluster.crash()
    cluster.start()
    alpha.send("beta/manager")
    os.kill(second.process.pid, signal.SIGCONT)
    assert poll.result(PATIENCE) is True


def test_each_ring_goes_once(provisioner, alpha, beta, doorbell, second):
    agents = [f"agent-{number}" for number in range(12)]
    beta.client().exchange(ExchangeRequest("0", agents=tuple(agents)))
    for agent in agents:
        provisioner.ok("doorbell", "set", f"beta/{agent}", "--url", doorbell.url)
    shutil.copy(provisioner.data / "vault.key", second.data)
    for agent in agents:
        alpha.send(f"beta/{agent}")
    until(lambda: len(provisioner.query("SELECT * FROM rings")) == len(agents))

    # Both processes find the twelve reminders due, and queue for the right to claim them.
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"
    with closing(open_database(provisioner.postgres)) as database, database.writing():
        for process in (provisioner, second):
            process.advance(15 * MINUTE)
        until(lambda: provisioner.query(waiting) == [(2,)])
    until(lambda: len(provisioner.query("SELECT * FROM rings")) == 2 * len(agents))
    for process in (provisioner, second):  # A clean stop lets every ring under way end.
        process.process.terminate()
        process.process.join()
    assert sorted(ring.json["agent"] for ring in doorbell.requests) == sorted(2 * agents)


def test_a_ring_outlives_the_process_that_claimed_it(provisioner, alpha, beta, doorbell, second):
    doorbell.answer = lambda request: provisioner.kill()  # The second has no key yet, so the ring is the first's.
    assert "vault.key" in second.error("doorbell", "set", "alpha/sol", "--url", doorbell.url, status=65)["message"]
    id = alpha.send("beta/manager")
    first = doorbell.ring(1)
    doorbell.answer = lambda request: Answer()
    shutil.copy(provisioner.data / "vault.key", second.data)
    second.advance(MINUTE)
    assert doorbell.ring(2).headers["webhook-id"] == first.headers["webhook-id"]
    assert doorbell.ring(2).json["ids"] == [id]


def test_a_ring_that_went_while_postgres_was_down_is_not_repeated(provisioner, alpha, beta, doorbell, cluster):
    posted = threading.Event()
    doorbell.answer = lambda request: (posted.wait(PATIENCE), cluster.crash(), Answer())[-1]
    alpha.send("beta/manager")
    posted.set()
    until(lambda: provisioner.events("ring"))
    with web_client(provisioner.url) as web:
        statuses = [web.get(path).status_code for path in ("/healthz", "/login", "/stable")]
    provisioner.advance(MINUTE)  # Past the ring's lease.
    cluster.start()
    until(lambda: provisioner.query("SELECT ok FROM rings") == [(True,)])
    assert statuses == [503, 503, 503]
    assert len(doorbell.requests) == 1


def test_concurrent_posts_never_slip_behind_a_cursor(provisioner, alpha, beta, gamma, second, pool):
    link(gamma, beta)
    routes = [(alpha, beta), (gamma, beta), (beta, alpha), (beta, gamma)]  # Crossing, as deadlocks need.
    work = [
        (sealed_mails(sender, to, 15), one) for sender, to in routes for one in clients(sender, provisioner, second)
    ]
    reader, cursor, entries = beta.client(), None, []
    posting = [
        pool.submit(
            lambda items, client: [client.exchange(ExchangeRequest("0", posts=(Post(item),))) for item in items], *job
        )
        for job in work
    ]
    is_over = False
    while not is_over:
        is_over = all(future.done() for future in posting)
        entries += reader.exchange(ExchangeRequest("0", cursor)).entries
        cursor = entries[-1].cursor
    assert {reply.verdicts[0].state for future in posting for reply in future.result()} == {"held"}
    assert [entry.cursor.number for entry in entries] == list(range(1, len(entries) + 1))
    assert sorted(mail_in(entries)) == sorted(Route.of(item).id for items, _ in work for item in items)
    assert provisioner.events("failure") + second.events("failure") == []


def test_killing_a_process_and_crashing_postgres_lose_nothing(provisioner, alpha, beta, second, pool, cluster):
    def count():
        return provisioner.query("SELECT count(*) FROM unread")[0][0]

    batches, is_calm = [sealed_mails(alpha, beta, 20) for _ in range(3)], threading.Event()

    def post_all(items, both):
        ids = [post_until_held(both, item) for item in items[:-1]]
        assert is_calm.wait(PATIENCE)
        return [*ids, post_until_held(both, items[-1])]

    posting = [pool.submit(post_all, items, clients(alpha, provisioner, second)) for items in batches]
    until(lambda: count() >= 5)
    provisioner.kill()
    after_kill = count()
    until(lambda: count() > after_kill)
    cluster.crash()
    cluster.start()
    is_calm.set()
    sent = [future.result(PATIENCE) for future in posting]
    stored = mail_in(beta.client().exchange(ExchangeRequest("0")).entries)
    assert [[id for id in stored if id in ids] for ids in sent] == sent
    assert len(stored) == 60


def test_a_process_that_froze_while_writing_holds_the_others_up_only_briefly(provisioner, alpha, beta):
    def freeze(database):
        with database.writing() as db:
            assert db.exec_driver_sql("SHOW idle_in_transaction_session_timeout").scalar() == "20s"
            db.exec_driver_sql("SET idle_in_transaction_session_timeout = 300")
            assert alpha.state(alpha.send("beta/manager")) == "held"

    with closing(open_database(provisioner.postgres)) as database, pytest.raises(errors.DatabaseFailed):
        freeze(database)


def test_workers_share_a_port_are_replaced_and_end_with_their_supervisor(provisioner, alpha, beta):
    def started():
        return [event["pid"] for event in provisioner.events("started")][1:]

    until(lambda: provisioner.events("started"))
    provisioner.restart("--workers", 2)
    until(lambda: len(started()) == 2)
    os.kill(started()[0], signal.SIGKILL)
    assert beta.get(alpha.send("beta/manager"))[0]["text"] == "hello"
    until(lambda: len(started()) == 3)
    provisioner.kill()
    until(lambda: {event["pid"] for event in provisioner.events("stopped")} == set(started()[1:]))


def test_workers_stop_cleanly_and_need_postgres(provisioner, tmp_path):
    until(lambda: provisioner.events("started"))
    provisioner.restart("--workers", 2)
    until(lambda: len(provisioner.events("started")) == 3)
    provisioner.process.terminate()
    provisioner.process.join()
    assert provisioner.process.exitcode == 0
    assert len(provisioner.events("stopped")) == 2
    assert "need PostgreSQL" in Shell(tmp_path).error("provisioner", "serve", "--workers", 2, status=2)["message"]


def test_processes_that_start_together_on_an_empty_database_set_it_up_once(cluster, tmp_path):
    shell = Shell(tmp_path, AGENTWATCH_PROVISIONER_DATABASE=cluster.new_database())
    starting = [shell.start("provisioner", "reserve", name) for name in "ab"]
    assert [finish(process).status for process in starting] == [0, 0]
    assert len(shell.json("provisioner", "machines")["machines"]) == 2
