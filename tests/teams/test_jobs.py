"""A job's life, from the commands of its sender and its workers."""

from contextlib import nullcontext

import pytest

from agentwatch import limits
from agentwatch.times import MINUTE
from tests.support.crews import postgres  # noqa: F401
from tests.support.jobs import counts, has_none, take, unread, until_state
from tests.support.shell import finish, until
from tests.support.world import link

NO_AGENT = {"AGENTWATCH_AGENT": None, "CURSOR_CONVERSATION_ID": None}


def test_an_empty_home_with_no_agent_answers_a_question(crew, queue, alpha):
    asking = alpha.start("--json", "mail", "ask", queue, "--text", "Build 4f2a.")
    vm = crew.vm()
    job = vm.json("job", "take", queue, "--timeout", 30, **NO_AGENT)["job"]
    assert (job["text"], job["from"], job["attempt"]) == ("Build 4f2a.", "alpha/sol", 1)
    vm.ok("job", "done", job["id"][:8], "--text", "Green.", **NO_AGENT)
    assert "Green." in finish(asking).out
    assert alpha.state(job["id"]) == "done"
    assert alpha.inbox() == vm.inbox() == []


def test_jobs_go_oldest_first_and_each_to_one_worker(crew, queue, alpha):
    ids, workers = [alpha.send(queue, text) for text in "abc"], [crew.vm(), crew.vm()]
    assert [take(worker)["id"] for worker in workers] == ids[:2]
    assert [alpha.state(id) for id in ids] == ["taken", "taken", "held"]
    assert counts(alpha) == (1, 2, 0)
    assert [job["id"] for job in alpha.json("job", "list", "--state", "taken")["jobs"]] == ids[:2]
    assert take(workers[0])["id"] == ids[2]
    assert has_none(workers[1])


def test_the_provisioner_has_no_word_of_a_job_its_failure_or_its_result(crew, queue, alpha, provisioner):
    id, worker = alpha.send(queue, "Secret job."), crew.vm()
    take(worker)
    worker.ok("job", "fail", id, "--text", "Secret reason.")
    stored = provisioner.query("SELECT failure FROM jobs")
    take(worker)
    worker.ok("job", "done", id, "--text", "Secret result.")
    stored += provisioner.query("SELECT item FROM entries WHERE item IS NOT NULL")
    assert not any(b"Secret" in item for (item,) in stored)
    assert unread(alpha) == ["Secret result."]


def test_attachments_go_both_ways(crew, queue, alpha, tmp_path):
    (tmp_path / "in.txt").write_text("given")
    (tmp_path / "out.txt").write_text("made")
    id, worker = alpha.send(queue, "Build.", "--attach", tmp_path / "in.txt"), crew.vm()
    take(worker)
    worker.ok("mail", "save", id, "--to", tmp_path / "worker")
    worker.ok("job", "done", id, "--attach", tmp_path / "out.txt")
    alpha.ok("mail", "save", *alpha.inbox(), "--to", tmp_path / "sender")
    assert (tmp_path / "worker/in.txt").read_text() == "given"
    assert (tmp_path / "sender/out.txt").read_text() == "made"


def test_a_lease_that_runs_out_frees_the_job_and_the_later_attempt_wins(crew, queue, alpha, provisioner):
    id, slow, quick = alpha.send(queue), crew.vm(), crew.vm()
    take(slow, "--lease", "1m")
    assert has_none(quick)
    provisioner.advance(2 * MINUTE)
    assert take(quick)["attempt"] == 2
    for words in (("done", "--text=Late."), ("fail", "--text=Late."), ("ask", "--text=Late?"), ["extend"], ["release"]):
        assert slow.error("job", words[0], id, *words[1:])["code"] == "lease_lost"
    quick.ok("job", "done", id, "--text", "Green.")
    assert unread(alpha) == ["Green."]
    assert slow.inbox() == []


def test_a_late_result_counts_while_nobody_else_has_the_job(crew, queue, alpha, provisioner):
    id, worker = alpha.send(queue), crew.vm()
    take(worker, "--lease", "1m")
    provisioner.advance(2 * MINUTE)
    worker.ok("job", "done", id, "--text", "Late.")
    assert unread(alpha) == ["Late."]
    assert has_none(worker)


def test_extend_keeps_the_job_and_release_costs_no_attempt(crew, queue, alpha, provisioner):
    id, worker, other = alpha.send(queue), crew.vm(), crew.vm()
    take(worker, "--lease", "1m")
    worker.ok("job", "extend", id, "--lease", "1h")
    provisioner.advance(2 * MINUTE)
    assert has_none(other)
    worker.ok("job", "release", id)
    assert take(other)["attempt"] == 1


def test_after_the_last_attempt_the_sender_gets_the_reason_and_may_retry(crew, queue, alpha):
    id, worker = alpha.send(queue), crew.vm()
    for attempt in range(1, limits.ATTEMPTS + 1):
        assert take(worker)["attempt"] == attempt
        worker.ok("job", "fail", id, "--text", f"Reason {attempt}.")
    assert has_none(worker)
    until_state(alpha, id, "failed")
    assert counts(alpha) == (0, 0, 1)
    assert alpha.json("job", "list")["jobs"][0]["reason"] == "Reason 3."
    (notice,) = unread(alpha)
    assert "Reason 3." in notice
    assert alpha.json("job", "retry", id) == {"id": id, "state": "held"}
    assert take(worker)["attempt"] == 1
    worker.ok("job", "done", id, "--text", "Green.")
    assert unread(alpha) == ["Green."]
    assert alpha.error("job", "retry", id)["code"] == "already_sent"


def test_a_question_to_a_queue_ends_when_its_job_fails(crew, alpha):
    alpha.ok("queue", "create", "crew/build", "--attempts", 1)
    asking, worker = alpha.start("--json", "mail", "ask", "crew/build", "--text", "Build."), crew.vm()
    worker.ok("job", "fail", take(worker, "--timeout", 30)["id"], "--text", "No compiler.")
    error = finish(asking).json["error"]
    assert error["code"] == "job_failed"
    assert "No compiler." in error["message"]


def test_a_job_that_nobody_takes_expires_with_a_notice(queue, alpha, provisioner):
    id = alpha.send(queue)
    provisioner.advance(limits.HOLD + MINUTE)
    alpha.clock = provisioner.clock
    until_state(alpha, id, "expired")
    assert len(unread(alpha)) == 1


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_cancelled_job_gets_no_result(crew, queue, alpha, is_taken):
    id, worker = alpha.send(queue), crew.vm()
    if is_taken:
        take(worker)
    assert alpha.json("job", "cancel", id)["state"] == "cancelled"
    if is_taken:
        assert worker.error("job", "done", id, "--text", "Late.")["code"] == "lease_lost"
    assert has_none(worker)
    assert alpha.inbox() == []
    alpha.ok("job", "retry", id)
    worker.ok("job", "done", take(worker)["id"], "--text", "Green.")
    assert unread(alpha) == ["Green."]


def test_a_worker_asks_and_keeps_its_lease(crew, queue, alpha):
    id, worker = alpha.send(queue), crew.vm()
    take(worker)
    question = worker.json("job", "ask", id, "--text", "Which branch?")["id"]
    assert alpha.error("wait", "mail", "--reply-to", id)["code"] == "question"
    alpha.ok("mail", "reply", question, "--text", "The release.")
    assert alpha.state(id) == "taken"
    worker.ok("wait", "mail", "--reply-to", question)
    assert unread(worker) == ["The release."]
    assert worker.error("mail", "reply", id, "--text", "Green.")["code"] == "not_answerable"
    worker.ok("job", "done", id, "--text", "Green.")
    assert unread(alpha) == ["Green."]


def test_a_machine_may_work_off_its_own_jobs(queue, alpha):
    id = alpha.send(queue, "Build.")
    assert take(alpha)["text"] == "Build."
    alpha.ok("job", "done", id, "--text", "Green.")
    assert unread(alpha) == ["Green."]
    assert alpha.state(id) == "done"


def test_a_result_ends_its_job_though_the_sender_is_gone(crew, queue, alpha):
    sender, worker = crew.member(), crew.vm()
    id = sender.send(queue)
    take(worker)
    sender.ok("unregister", sender.name)
    worker.ok("job", "done", id, "--text", "Green.")
    assert counts(alpha) == (0, 0, 0)


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_result_reaches_a_sender_that_has_or_had_a_link_with_the_worker(crew, queue, alpha, provisioner, is_removed):
    worker = link(alpha, provisioner.machine("gamma", "worker"))
    if is_removed:
        alpha.ok("link", "remove", "gamma")
    crew.admit(worker)
    id = alpha.send(queue)
    take(worker)
    worker.run("job", "ask", id, "--text", "Which?")
    worker.ok("job", "done", id, "--text", "Green.")
    assert unread(alpha) == (["Green."] if is_removed else ["Which?", "Green."])


def test_a_key_holds_for_the_whole_team(crew, queue, alpha):
    id, other = alpha.send(queue, "Build.", "--key", "4f2a"), crew.vm()
    assert alpha.send(queue, "Build.", "--key", "4f2a") == id
    assert other.send(queue, "Build.", "--key", "4f2a") == id
    assert other.error("mail", "send", queue, "--text", "Test.", "--key", "4f2a")["code"] == "key_conflict"
    assert counts(alpha) == (1, 0, 0)
    assert other.inbox() == []


def test_a_name_must_be_created_first_and_has_one_kind(crew, queue, alpha):
    assert alpha.error("mail", "send", "crew/biuld", "--text", "x")["code"] == "unknown_channel"
    assert alpha.error("job", "take", "crew/biuld")["code"] == "unknown_channel"
    assert alpha.error("topic", "create", queue)["code"] == "name_taken"
    assert alpha.error("topic", "follow", queue)["code"] in ("name_taken", "unknown_channel")
    assert alpha.json("mail", "outbox")["items"] == []


def test_only_the_owner_changes_or_removes_a_queue(crew, queue, alpha):
    member = crew.member()
    member.ok("queue", "create", queue)
    assert member.error("queue", "create", queue, "--attempts", 9)["code"] == "not_permitted"
    assert member.error("queue", "remove", queue)["code"] == "not_permitted"
    id = member.send(queue)
    assert alpha.json("queue", "remove", queue)["cancelled"] == 1
    until_state(member, id, "cancelled")
    assert len(unread(member)) == 1


def test_a_token_needs_send_to_add_and_take_to_work(crew, queue, alpha):
    adder, worker = crew.vm(crew.token("--can", "send")), crew.vm(crew.token("--can", "take"))
    assert worker.error("mail", "send", queue, "--text", "x")["code"] == "not_permitted"
    id = adder.send(queue)
    assert adder.error("job", "take", queue)["code"] == "not_permitted"
    take(worker)
    question = worker.json("job", "ask", id, "--text", "Which?")["id"]
    adder.ok("mail", "reply", question, "--text", "This.")
    worker.ok("job", "done", id, "--text", "Green.")
    assert unread(adder) == ["Green."]
    assert unread(worker) == ["This."]


def test_a_machine_in_no_team_is_told_so(queue, provisioner):
    outsider = provisioner.machine("gamma", "worker")
    assert outsider.error("job", "take", queue)["code"] == "unknown_team"


def test_a_result_rings_until_it_is_read(crew, queue, alpha, provisioner):
    id, worker = alpha.send(queue), crew.vm()
    take(worker)
    result = worker.json("job", "done", id, "--text", "Green.")["id"]
    assert provisioner.rings_for("alpha/sol") == [result]
    alpha.get(result)
    until(lambda: provisioner.rings_for("alpha/sol") == [])
    alpha.paths.store.unlink()
    assert alpha.inbox() == []
    assert alpha.state(id) == "done"


def test_a_lease_keeps_its_member_from_going_idle(crew, queue, alpha, provisioner):
    id, worker = alpha.send(queue), crew.vm(crew.token("--idle", "1h"))
    take(worker, "--lease", "3h")
    provisioner.advance(120 * MINUTE)
    alpha.clock = provisioner.clock
    assert len(alpha.json("who")["agents"]) == 1
    assert alpha.state(id) == "taken"


@pytest.mark.parametrize("ending", ["expired", "cancelled", "cancelled unsent"])
def test_a_retried_job_has_its_attachment(crew, queue, alpha, provisioner, tmp_path, ending):
    (tmp_path / "in.txt").write_text("given")
    send = ("mail", "send", queue, "--attach", tmp_path / "in.txt")
    with provisioner.down() if ending == "cancelled unsent" else nullcontext():
        id = alpha.json(*send)["id"]
    if ending == "expired":
        provisioner.advance(limits.HOLD + MINUTE)
        provisioner.restart()
        until(lambda: not provisioner.query("SELECT 1 FROM attachments"))
    else:
        alpha.ok("job", "cancel", id)
    until_state(alpha, id, ending.split()[0])
    assert alpha.json("job", "retry", id)["state"] == "held"
    take(worker := crew.vm())
    worker.ok("mail", "save", id, "--to", tmp_path / "saved")
    assert (tmp_path / "saved/in.txt").read_text() == "given"


def test_the_key_of_a_job_with_no_result_is_free_for_another_member(crew, queue, alpha):
    crew.vm().send(queue, "Build.", "--key", "4f2a")
    crew.revoke(crew.shared)
    id = crew.vm(crew.token()).send(queue, "Build.", "--key", "4f2a")
    assert take(alpha)["id"] == id


def test_an_agent_whose_lease_ran_out_cannot_end_its_neighbours_attempt(crew, queue, alpha, provisioner):
    id, vm = alpha.send(queue), crew.vm()
    vm.ok("job", "take", queue, AGENTWATCH_AGENT="one")
    provisioner.advance(limits.LEASE + MINUTE)
    vm.ok("job", "take", queue, AGENTWATCH_AGENT="two")
    assert vm.error("job", "fail", id, "--text", "Late.", AGENTWATCH_AGENT="one")["code"] == "lease_lost"
    vm.ok("job", "done", id, "--text", "Green.", AGENTWATCH_AGENT="two")
