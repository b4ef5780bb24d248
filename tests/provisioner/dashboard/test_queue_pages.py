"""Queues and topics on the dashboard."""

import re
import time

import pytest

from agentwatch import limits
from agentwatch.provisioner.storage import tables
from agentwatch.times import MINUTE
from tests.support.browser import Browser, words
from tests.support.chromium import assert_readable, chromium
from tests.support.postgres import on_sqlite_only
from tests.support.servers import Answer, Receiver

QUEUE, TEAM_PAGE, PAGE = "crew/build", "/teams/crew", "/teams/crew/queues/build"


@pytest.fixture
def browser(provisioner, crew, alpha):
    alpha.ok("queue", "create", QUEUE)
    return Browser.logged_in(provisioner)


def copy_rows(provisioner, table, count, where, **changed):
    """Copy the rows that match, with each changed column as an expression of the copy's number, i."""
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
    columns = [column.name for column in table.columns]
    values = ", ".join(changed.get(column, column) for column in columns)
    provisioner.query(f"INSERT INTO {table} ({', '.join(columns)}) {numbers} SELECT {values} FROM {table}, n {where}")


def test_the_pages_have_counts_and_ages_and_no_text(crew, alpha, provisioner, browser):
    alpha.ok("topic", "create", "crew/news")
    (worker := crew.member()).ok("topic", "follow", "crew/news")
    for address in (QUEUE, QUEUE, QUEUE, "crew/news"):
        alpha.send(address, "private words")
    worker.ok("job", "take", QUEUE)
    provisioner.advance(10 * MINUTE)
    team, queue = words(browser.get(TEAM_PAGE)), words(browser.get(PAGE))
    assert "build 2 10 minutes 1 0 now no doorbell" in team
    assert "news 1" in team
    assert "Waiting 2 The oldest 10 minutes Taken 1 Failed 0 Last worker now" in queue
    assert "private words" not in team + queue


def test_a_doorbell_is_set_tested_and_removed(provisioner, browser):
    assert "needs a URL" in words(browser.submit(f"{PAGE}/doorbell", PAGE, url=""))
    with Receiver() as receiver:
        assert "whsec_" in words(browser.submit(f"{PAGE}/doorbell", PAGE, url=receiver.url))
        assert "whsec_" not in words(browser.get(PAGE))
        assert "the webhook answered 200" in words(browser.submit(f"{PAGE}/doorbell/test", PAGE))
        assert receiver.ring(1).json["queue"] == QUEUE
    assert "never ready" in words(browser.get(TEAM_PAGE))
    assert "Removed the doorbell" in words(browser.submit(f"{PAGE}/doorbell/remove", PAGE))
    assert provisioner.json("doorbell", "list")["doorbells"] == []


def test_the_budget_changes_unless_it_is_no_number_or_the_page_is_old(provisioner, browser):
    def submit(**fields):
        return words(browser.submit(f"{PAGE}/budget", PAGE, **fields))

    (shown,) = re.findall(r'(?s)/budget".*?name="shown" value="(\w+)"', browser.get(PAGE).text)
    assert "not a number of rings" in submit(runs="8", rings_per_hour="many")
    assert "Set the budget to 8 runs at once and 1,000 rings an hour" in submit(runs=" 8", rings_per_hour="1,000")
    assert "Nothing was changed" in submit(runs="2", rings_per_hour="2", shown=shown)
    assert provisioner.query("SELECT runs, rings_per_hour FROM channels") == [(8, 1000)]


def test_each_link_of_a_queues_concerns_leads_to_a_page(alpha, provisioner, browser):
    with Receiver() as receiver:
        receiver.answer = lambda request: Answer(410)
        provisioner.ok("doorbell", "set", QUEUE, "--url", receiver.url)
        provisioner.error("doorbell", "test", QUEUE)
    alpha.send(QUEUE)
    provisioner.ok("limits", "box_entries=2")
    provisioner.advance(limits.UNTAKEN)
    for path in ("/", TEAM_PAGE, PAGE):
        page = browser.get(path)
        assert "The doorbell of the queue crew/build is off" in words(page)
        assert "has 1 waiting job" in words(page)
        assert ("The box of the team crew" in words(page)) == (path != PAGE)
        links = {page.url.join(link) for link in re.findall(r'<a [^>]*href="([^"]*)"', page.text)}
        assert {browser.get(link).status_code for link in links} == {200}


@on_sqlite_only
def test_only_a_queue_has_such_a_page(alpha, provisioner, browser):
    alpha.ok("topic", "create", "crew/news")
    for path in ("/teams/crew/queues/news", "/teams/crew/queues/gone", "/teams/alpha/queues/sol"):
        assert browser.get(path).status_code == 404
        assert browser.submit(f"{path}/doorbell", PAGE, url="http://127.0.0.1/").status_code == 404
    assert provisioner.json("doorbell", "list")["doorbells"] == []


def test_the_pages_are_quick_with_every_channel_and_many_jobs(crew, alpha, provisioner, browser, multiply):
    alpha.ok("topic", "create", "crew/news")
    (member := crew.member()).ok("topic", "follow", "crew/news")
    multiply(member, 499)
    alpha.send(QUEUE)
    copy_rows(provisioner, tables.channels, 99, "", name="name || i")
    copy_rows(provisioner, tables.jobs, 9999, "", id="id || i", queue="queue || (1 + i / 102)")
    provisioner.query(
        "INSERT INTO follows SELECT c.root, c.name, m.machine, 'a', 0, FALSE, 0 FROM channels c, members m"
        " WHERE c.kind = 'topic'"
    )
    provisioner.advance(limits.UNTAKEN)
    headers = {"authorization": f"Bearer {provisioner.json('metrics-token')['token']}"}

    def seconds(path):
        began = time.monotonic()
        assert browser.get(path, headers=headers).status_code == 200
        return time.monotonic() - began

    times = {path: min(seconds(path) for _ in range(3)) for path in ("/", TEAM_PAGE, PAGE, "/metrics")}
    assert max(times.values()) < 3, times  # Many times what they take, for a busy machine.
    page = words(browser.get(TEAM_PAGE))
    assert "build98 102 15 minutes" in page
    assert "news99 501" in page


@on_sqlite_only
def test_the_pages_fit_a_phone(crew, alpha, provisioner, browser):
    longest = "w" * 32
    alpha.ok("queue", "create", f"crew/{longest}")
    alpha.ok("topic", "create", f"crew/{longest[1:]}")
    alpha.send(f"crew/{longest}")
    provisioner.advance(limits.UNTAKEN)
    with chromium(provisioner.url) as page:
        cookies = browser.client.cookies.items()
        page.context.add_cookies([{"name": name, "value": value, "url": provisioner.url} for name, value in cookies])
        for path in ("/", TEAM_PAGE, f"{TEAM_PAGE}/queues/{longest}"):
            page.goto(provisioner.url + path)
            assert longest in page.inner_text("main")
            assert_readable(page)
