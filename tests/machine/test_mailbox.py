"""The Python API, and its page of the manual."""

import dataclasses
import inspect
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import agentwatch
from agentwatch import Error, Mailbox
from agentwatch.errors import Damaged, DiskFull
from agentwatch.machine.mail import reading
from tests.support.crews import Crew
from tests.support.shell import REPOSITORY
from tests.support.world import link, query

PAGE = (REPOSITORY / "docs/python.md").read_text(encoding="utf-8")


@pytest.fixture
def sol(alpha):
    with Mailbox("sol", home=alpha.home) as box:
        yield box


@pytest.fixture
def manager(beta):
    with Mailbox("manager", home=beta.home) as box:
        yield box


def code_of(call, *arguments, **options):
    with pytest.raises(Error) as raised:
        call(*arguments, **options)
    assert raised.value.message
    assert raised.value.hint
    return raised.value.code


def test_the_examples_of_the_manual_run(provisioner, alpha, beta, capsys):
    examples = re.findall(r"(?s)On (?:the machine )?`(\w+)`[^\n]*:\n\n```python\n(.*?)```", PAGE)
    assert len(examples) == PAGE.count("```python")
    crew = Crew(provisioner, alpha)
    job = alpha.send(alpha.json("queue", "create", "crew/build")["queue"], AGENTWATCH_AGENT="luna")
    programs = {"alpha": (alpha, {}), "beta": (beta, {}), "worker": (crew.member(), {})}
    for machine, code in examples:
        host, variables = programs[machine]
        with mock.patch.dict(os.environ, {"AGENTWATCH_HOME": str(host.home)}, clear=True):
            exec(code, variables)
    assert capsys.readouterr().out.startswith("No reply to")
    assert alpha.state(job) == "done"


def test_the_manual_names_all_that_is_public():
    for kind in (Mailbox, agentwatch.Job):
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if not name.startswith("_"):
                documented = [re.findall(r"\w+", each) for each in re.findall(rf"[|,] `{name}\((.*?)\)`", PAGE)]
                assert list(inspect.signature(method).parameters)[1:] in documented
    for name in set(agentwatch.__all__) - {"Mailbox", "Error", "Job"}:
        (row,) = re.findall(rf"(?m)^\| `{name}` \| (.*)", PAGE)
        own = inspect.get_annotations(getattr(agentwatch, name))
        assert dataclasses.is_dataclass(getattr(agentwatch, name))
        assert [field for field in own if f"`{field}`" not in row] == []


def test_importing_the_package_loads_nothing_else():
    script = "import sys; before = set(sys.modules); import agentwatch; print(*set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["agentwatch"]


def test_a_block_that_raises_leaves_its_mail_unread_and_its_exception_as_it_is(sol, manager):
    sent = sol.send("beta/manager", "hello")
    with pytest.raises(FileNotFoundError), manager.read(sent.id):
        raise FileNotFoundError
    assert [envelope.id for envelope in manager.inbox()] == [sent.id]
    with manager.read(sent.id[:8]) as mail:
        assert mail.text == "hello"
        assert mail.sender == "alpha/sol"
    assert manager.inbox() == []
    assert sol.status(sent.id).state == "read"


def test_ask_and_wait_meet_across_threads(sol, manager):
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(sol.ask, "beta/manager", "green?")
        (question,) = manager.wait(sender="alpha")
        manager.reply(question.id, "yes")
        assert asking.result().text == "yes"
    assert question.expect_reply
    assert sol.inbox() == []
    assert code_of(manager.wait, timeout=0) == "timeout"


@pytest.mark.parametrize(
    ("text", "options", "code"),
    [
        ("ghp_" + "a" * 36, {}, "secret_in_text"),
        ("ghp_" + "a" * 36, {"allow_secret": "false"}, "secret_in_text"),
        (" ", {}, "bad_text"),
        (None, {}, "bad_text"),
        ("\ud800", {}, "bad_text"),
        ("x" * 300_000, {}, "too_large"),
        ("hi", {"key": ""}, "usage"),
        ("hi", {"expect_reply": True, "quiet": True}, "usage"),
        ("hi", {"attach": ["/no/such/file"]}, "bad_attachment"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_the_guards_of_the_cli_apply(sol, manager, text, options, code):
    assert code_of(sol.send, "beta/manager", text, **options) == code
    assert manager.inbox() == []


def test_attachments_go_and_are_saved(sol, manager, tmp_path):
    (file := tmp_path / "notes.txt").write_text("attached")
    sent = sol.send("beta/manager", attach=[file])
    assert [each.name for each in manager.inbox()[0].attachments] == ["notes.txt"]
    assert [path.read_text() for path in manager.save(sent.id)] == ["attached"]


def test_an_outage_queues_a_send_and_does_not_pass_for_an_empty_inbox(provisioner, sol, manager, caplog):
    with provisioner.down():
        sent = sol.send("beta/manager", "later")
        assert code_of(manager.inbox) == "unreachable"
        assert code_of(sol.flush, timeout=0) == "timeout"
    assert sent.state == "queued"
    assert "The mail is queued" in caplog.text
    sol.flush()
    assert [envelope.id for envelope in manager.inbox()] == [sent.id]


def test_an_identity_makes_an_empty_home_the_machine_and_touches_no_other(alpha, beta, diskless):
    with mock.patch.dict(os.environ, diskless(alpha)().env, clear=True):
        own, other = Mailbox("sol"), Mailbox("manager", home=beta.home)
    sent = own.send("beta/manager", "from nowhere")
    assert [envelope.id for envelope in other.inbox()] == [sent.id]


def test_a_reply_from_inside_the_block_reaches_the_participants_that_the_mail_showed(sol, manager, alpha, beta, gamma):
    link(alpha, gamma)
    link(beta, gamma)
    first = sol.send("beta/manager", "first")
    sol.send("gamma/scout", "join us", thread=first.thread)
    with manager.read(first.id) as mail:
        assert "gamma/scout" in mail.participants
        assert manager.reply(mail.id, "hello both").uncopied == ()


def test_a_store_that_goes_or_is_damaged_between_two_calls_is_noticed(sol, manager, beta):
    first = sol.send(beta.address, "first")
    assert len(manager.inbox()) == 1
    beta.paths.store.rename(beta.home / "moved away")
    second = sol.send(beta.address, "second")
    assert [mail.id for mail in manager.inbox()] == [first.id, second.id]
    assert query(beta.paths.store, "SELECT id FROM messages ORDER BY seq") == [(first.id,), (second.id,)]
    os.truncate(beta.paths.store, beta.paths.store.stat().st_size - 1)
    assert code_of(manager.inbox) == Damaged.code


def test_a_home_that_is_not_registered_is_an_error(tmp_path):
    assert code_of(Mailbox("sol", home=tmp_path).inbox) == "not_registered"


def test_an_empty_value_is_refused_and_does_not_stand_for_the_default(sol, manager):
    id = sol.send("beta/manager", "hello").id
    assert code_of(manager.wait, reply_to="", timeout=0) == "usage"
    assert code_of(manager.wait, sender="", timeout=0) == "usage"
    assert code_of(manager.wait, thread="", timeout=0) == "usage"
    assert code_of(manager.save, id, "") == "usage"
    assert code_of(manager.inbox, limit=0) == "usage"
    assert code_of(sol.send, "beta/manager", "more", thread="") == "usage"
    assert code_of(Mailbox, home="") == "usage"
    assert code_of(Mailbox, home="a\0") == "usage"


def test_what_a_failed_run_read_is_given_back(sol, beta, monkeypatch):
    id = sol.send("beta/manager", "hello").id
    monkeypatch.setenv("AGENTWATCH_RUN", "r1")
    with Mailbox("manager", home=beta.home) as box, box.read(id):
        pass
    assert beta.inbox() == []
    beta.ok("mail", "unread", "--failed-run", "r1")
    assert beta.inbox() == [id]


def test_a_wait_for_any_mail_is_left_to_a_gateway(taylor):
    with Mailbox(home=taylor.home) as box:
        assert code_of(box.wait, timeout=0) == "wrong_role"


def test_a_full_disk_costs_no_answer(sol, manager, monkeypatch):
    def fail(*_):
        raise DiskFull("The disk is full.")

    monkeypatch.setattr(reading, "mark_read", fail)
    monkeypatch.setattr(reading, "mark_announced", fail)
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(sol.ask, "beta/manager", "Green?")
        (question,) = manager.wait()
        manager.reply(question.id, "Yes.")
        assert asked.result().text == "Yes."


def test_a_program_that_starts_again_gets_the_mail_that_it_waited_for_and_never_read(sol, manager, beta):
    id = sol.send("beta/manager", "hello").id
    assert [envelope.id for envelope in manager.wait()] == [id]
    assert code_of(manager.wait, timeout=0) == "timeout"
    with Mailbox("manager", home=beta.home) as restarted:
        assert [envelope.id for envelope in restarted.wait()] == [id]
        assert code_of(restarted.wait, timeout=0) == "timeout"


def test_an_ask_with_a_key_goes_on_waiting_for_the_same_question(sol, manager):
    assert code_of(sol.ask, "beta/manager", "Green?", key="k", timeout=0) == "timeout"
    (question,) = manager.inbox()
    manager.reply(question.id, "Yes.")
    assert sol.ask("beta/manager", "Green?", key="k").text == "Yes."
    assert manager.inbox() == []
