"""`job add --each` and `job wait`."""

import codecs

import pytest

from agentwatch import limits
from agentwatch.machine.store import stored_jobs
from tests.support.jobs import QUEUE, add, counts, results, take, until_state
from tests.support.shell import finish

TEXTS = ["café", "  indented", "a\x0cb\u2028c"]


def work_off(worker, count):
    for job in reversed([take(worker) for _ in range(count)]):
        worker.ok("job", "done", job["id"], "--text", job["text"].upper())


def test_results_come_in_the_order_of_the_file_and_ring_once(crew, queue, alpha, provisioner):
    add(alpha, b"a\nb\nc\n")
    work_off(crew.vm(), 3)
    assert provisioner.query("SELECT count(*) FROM unread WHERE NOT is_quiet") == [(1,)]
    assert results(alpha) == results(alpha) == ["A", "B", "C"]
    assert alpha.inbox() == provisioner.rings_for("alpha/sol") == []


@pytest.mark.parametrize(
    "saved",
    [
        "\n".join(TEXTS).encode(),
        codecs.BOM_UTF8 + "\r\n\r\n \t\r\n".join([*TEXTS, ""]).encode(),
        "\r\n".join([*TEXTS, ""]).encode("utf-16"),
        "\r".join(TEXTS).encode(),
    ],
)
def test_a_file_works_as_people_save_it(crew, queue, alpha, tmp_path, saved):
    (tmp_path / "jobs.txt").write_bytes(saved)
    ids, worker = alpha.json("job", "add", queue, "--each", tmp_path / "jobs.txt", "--batch", "b")["jobs"], crew.vm()
    assert [take(worker)["text"] for _ in ids] == TEXTS


@pytest.mark.parametrize(
    "bad", [b"caf\xe9", b"a\0b", b"x" * (limits.TEXT_BYTES + 1), None], ids=lambda bad: str(bad)[:9]
)
def test_a_bad_line_is_named_and_no_job_is_added(crew, queue, alpha, bad):
    content = b"good\r\n\r\n" + (bad or crew.shared.secret.encode()) + b"\r\ngood\r\n"
    error = alpha.error("job", "add", queue, "--each", "-", "--batch", "b", stdin=content, status=2 if bad else 1)
    assert "line 3" in error["message"].lower()
    assert counts(alpha) == (0, 0, 0)
    assert alpha.json("job", "list")["jobs"] == []


def test_adding_again_adds_only_new_lines_even_with_no_store(queue, alpha):
    ids = add(alpha, b"same\nsame\n")
    alpha.paths.store.unlink()
    assert add(alpha, b"same\r\n\r\nsame\r\nnew")[:2] == ids
    error = alpha.error("job", "add", queue, "--each", "-", "--batch", "b", stdin=b"same\nother\nnew\nmore\n")
    assert (error["code"], "line 2" in error["message"]) == ("key_conflict", True)
    assert counts(alpha) == (3, 0, 0)


def test_a_large_batch_takes_few_exchanges(queue, alpha, proxy):
    alpha.point_at(proxy.url)
    assert len(set(add(alpha, b"job\n" * 1000))) == 1000
    assert len(proxy.requests) <= 15
    assert counts(alpha) == (1000, 0, 0)


def test_wait_returns_with_the_last_result(crew, queue, alpha):
    add(alpha, b"a\nb\n")
    waiting = alpha.start("job", "wait", "--batch", "b")
    work_off(crew.vm(), 2)
    result = finish(waiting)
    assert result.status == 0
    assert [line for line in result.out.splitlines() if line.startswith("|")] == ["| A", "| B"]


def test_wait_says_what_is_amiss(crew, alpha):
    def wait():
        result = alpha.run("--json", "job", "wait", "--batch", "b", "--timeout", 0)
        assert result.status == 1
        return result.json["error"]["code"], [(job["state"], job["reason"]) for job in result.json["jobs"]]

    alpha.ok("queue", "create", QUEUE, "--attempts", 1)
    (id,), worker = add(alpha, b"a\n"), crew.vm()
    assert wait() == ("timeout", [("held", None)])
    take(worker)
    question = worker.json("job", "ask", id, "--text", "Which?")["id"]
    assert wait() == ("question", [("taken", None)])
    alpha.ok("mail", "reply", question, "--text", "This.")
    assert wait() == ("timeout", [("taken", None)])
    worker.ok("job", "fail", id, "--text", "No.")
    until_state(alpha, id, "failed")
    assert wait() == ("job_failed", [("failed", "No.")])
    assert alpha.inbox() == []
    assert alpha.error("job", "wait", "--batch", "c")["code"] == "unknown_id"


def test_a_batch_added_offline_goes_later(crew, queue, alpha, provisioner):
    with provisioner.down():
        assert "2 of 2 jobs are queued" in alpha.run("job", "add", queue, "--each=-", "--batch=b", stdin=b"a\nb\n").err
    alpha.ok("job", "list")
    work_off(crew.vm(), 2)
    assert results(alpha) == ["A", "B"]


def test_adding_goes_on_past_the_time_for_a_backlog(queue, alpha, provisioner, monkeypatch):
    monkeypatch.setattr(limits, "BACKLOG_TIME", 0)
    monkeypatch.setattr(limits, "BATCH_ITEMS", 2)
    add(alpha, b"job\n" * 20)
    assert provisioner.query("SELECT count(*) FROM jobs") == [(20,)]


def test_a_look_of_a_wait_costs_no_more_for_a_larger_batch(queue, alpha):
    def steps(batch):
        counted = []
        with alpha.opened() as machine:
            machine.store._db.set_progress_handler(lambda: counted.append(1), 1)
            for question in (stored_jobs.questions, stored_jobs.agent_of, stored_jobs.has_open):
                question(machine.store, batch)
            return len(counted)

    add(alpha, b"job\n" * 2, "small")
    small = steps("small")
    add(alpha, b"job\n" * 100, "large")
    assert steps("large") <= small + 10


def test_a_batch_is_cancelled_and_retried_as_one(crew, queue, alpha):
    _, *rest = add(alpha, b"a\nb\nc\n")
    work_off(worker := crew.vm(), 1)
    assert alpha.json("job", "cancel", "--batch", "b")["jobs"] == rest
    assert counts(alpha) == (0, 0, 0)
    assert alpha.json("job", "retry", "--batch", "b")["jobs"] == rest
    work_off(worker, 2)
    assert results(alpha) == ["A", "B", "C"]
    assert alpha.error("job", "retry", status=2)["code"] == "usage"


def test_a_batch_has_one_queue(queue, alpha):
    add(alpha, b"a\n")
    alpha.ok("queue", "create", "crew/other")
    assert alpha.error("job", "add", "crew/other", "--each=-", "--batch=b", stdin=b"a\n")["code"] == "key_conflict"
