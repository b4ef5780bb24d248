"""A machine that keeps nothing between runs but one secret."""

import json
import re
import shutil
import stat
import sys
import textwrap

import pytest

from agentwatch import limits
from agentwatch.times import DAY
from tests.support.servers import Answer, Receiver
from tests.support.shell import PROGRAM, REPOSITORY, Shell, finish

# Stands in for `npx claude-code`: it follows the prompt, and runs only what begins with a rule of --allowedTools.
CLAUDE_CODE = r"""
import re, subprocess, sys

allowed = sys.argv[sys.argv.index("--allowedTools") + 1 :]
rules = tuple(re.fullmatch(r"Bash\((.*):\*\)", rule)[1] + " " for rule in allowed)

def bash(line):
    if not line.startswith(rules):
        sys.exit(f"Not allowed: {line}")
    return subprocess.run(line, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout

ids, get = re.match("For each ID in (.*), run: (.*) ID", sys.argv[sys.argv.index("-p") + 1]).groups()
for id in ids.split():
    bash(re.search("(?m)^reply: (.*)", bash(f"{get} {id}"))[1].replace("TEXT", "Done."))
"""


@pytest.fixture
def secret(beta, tmp_path):
    """Of beta, whose own home is gone afterwards."""
    file = tmp_path / "beta.identity"
    assert beta.json("identity", "export", "--to", file)["file"] == str(file)
    assert beta.error("identity", "export", "--to", file)["code"] == "not_empty"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert file.read_text().count("\n") == 1
    shutil.rmtree(beta.home)
    return file.read_text()


@pytest.fixture
def run(secret, tmp_path):
    def in_an_empty_home(name="vm", **env):
        shutil.rmtree(home := tmp_path / name, ignore_errors=True)
        home.mkdir()
        return Shell(home, **{"AGENTWATCH_IDENTITY": secret} | env)

    return in_an_empty_home


def ids(result):
    return [mail["id"] for mail in result["messages"]]


def test_ring_empty_home_get_and_reply_three_times_over_and_again_on_day_8(provisioner, alpha, doorbell, run):
    thread, week = None, []
    for number, days in enumerate((0, 0, 2, 6), start=1):
        provisioner.advance(days * DAY)
        week = week[4:] if days == 6 else week
        sent = alpha.send("beta/manager", f"Question {number}", *(("--thread", thread) if thread else ()))
        thread = thread or sent
        assert doorbell.ring(number).json["ids"] == [sent]

        vm = run()
        shown = vm.spawn("mail", "get", sent)
        assert shown.status == 0
        assert f"| Question {number}\n" in shown.out
        assert shown.err == ""
        reply = vm.json("mail", "reply", sent, "--text", f"Answer {number}")
        week += [sent, reply["id"]]
        assert [(mail["text"], mail["thread"]) for mail in alpha.get()] == [(f"Answer {number}", thread)]
        assert alpha.state(sent) == "read"

        later = run(AGENTWATCH_AGENT="manager")
        assert ids(later.json("mail", "thread", thread)) == week
        assert ids(later.json("mail", "inbox")) == []
        assert later.json("mail", "status", reply["id"])["state"] == "read"
    assert len(doorbell.requests) == 4
    assert alpha.inbox() == []


def test_its_links_outlast_all_mail_and_its_removals_stay(provisioner, alpha, run):
    provisioner.advance(5 * limits.HOLD)
    provisioner.restart()
    sent = run(AGENTWATCH_AGENT="manager").json("mail", "send", "alpha/sol", "--text", "hi", "--key", "k")
    assert run(AGENTWATCH_AGENT="manager").json("mail", "send", "alpha/sol", "--text", "hi", "--key", "k")["repeat"]
    assert alpha.inbox() == [sent["id"]]
    run().ok("link", "remove", "alpha")
    assert run().json("link", "list")["links"] == []


def test_two_runs_at_once_both_work(alpha, run):
    questions = [alpha.send("beta/manager", "?", "--attach", alpha.paths.mailbox) for _ in range(2)]
    homes = [run(name) for name in ("one", "other")]
    for words in (("get",), ("save", "--to", homes[0].home), ("reply", "--text", "!")):
        processes = [vm.start("mail", *map(str, words), id) for vm, id in zip(homes, questions, strict=True)]
        assert [finish(process).status for process in processes] == [0, 0]
    assert sorted(mail["reply_to"] for mail in alpha.get()) == sorted(questions)
    assert [ids(vm.json("mail", "inbox", AGENTWATCH_AGENT="manager")) for vm in homes] == [[], []]


def test_of_two_runs_that_follow_the_printed_command_one_answers(alpha, run):
    question, homes = alpha.send("beta/manager"), [run(name) for name in ("one", "other")]
    replies = [vm.ok("mail", "get", question).partition("\nreply: ")[2].splitlines()[0] for vm in homes]
    homes[0].ok(*replies[0].replace("TEXT", "Yes.").split()[1:])
    assert "answered already" in homes[1].error(*replies[1].replace("TEXT", "Sure.").split()[1:])["message"]
    assert [mail["text"] for mail in alpha.get()] == ["Yes."]


def test_the_manuals_github_workflow_is_rung_and_its_reply_is_sent(provisioner, alpha, run):
    manual = (REPOSITORY / "docs/diskless.md").read_text()
    (doorbell_set,) = re.findall(r"agentwatch provisioner (.* --kind github .*)", manual)
    (workflow,) = re.findall(r"(?s)```yaml\n(.*?)```", manual)
    question = alpha.send("beta/manager")
    with Receiver() as github:
        github.answer = lambda request: Answer(204)
        line = doorbell_set.replace("cloud/worker", "beta/manager").replace("TOKEN-FILE", "-")
        provisioner.ok(*line.split(), "--url", github.url, stdin=b"token")
        inputs = github.ring(1).json["inputs"]
    assert list(inputs) == re.findall(r"inputs:\n +(\w+):", workflow)

    job = run(AGENTWATCH_AGENT="manager", IDS=inputs[re.findall(r"IDS: \$\{\{ inputs\.(\w+) ", workflow)[0]])
    (programs := job.home / ".local/bin").mkdir(parents=True)
    (programs / "agentwatch").symlink_to(PROGRAM)
    (programs / "npx").write_text(f"#!{sys.executable}{CLAUDE_CODE}")
    (programs / "npx").chmod(0o700)
    step = textwrap.dedent(workflow.rpartition("run: |\n")[2])
    result = finish(job.launch(["/bin/bash", "-ec", step], PATH=str(programs)))
    assert result.status == 0, result
    assert [(mail["reply_to"], mail["text"]) for mail in alpha.get()] == [(question, "Done.")]


def test_a_send_that_could_only_be_queued_fails(provisioner, alpha, run):
    fresh, warm = run("fresh", AGENTWATCH_AGENT="manager"), run("warm", AGENTWATCH_AGENT="manager")
    warm.ok("mail", "inbox")
    with provisioner.down():
        for words in (("send", "alpha/sol", "--text", "hi"), ("inbox",)):
            assert fresh.error("mail", *words)["code"] == "unreachable"
        result = warm.run("mail", "send", "alpha/sol", "--text", "hi", "--json")
        assert result.status == 1
        assert result.json["state"] == "queued"
        assert result.json["error"]["code"] == "not_sent"
        assert warm.error("mail", "ask", "alpha/sol", "--text", "?", "--timeout", "0")["code"] == "not_sent"
    warm.ok(*result.json["error"]["hint"].partition("agentwatch ")[2].split())
    assert alpha.inbox()[0] == result.json["id"]


def test_the_secret_works_as_people_store_it_and_never_reaches_the_home(secret, run, tmp_path):
    file = tmp_path / "saved by notepad.txt"
    file.write_text(secret.replace("\n", "\r\n"), "utf-16")
    for env in (
        {"AGENTWATCH_IDENTITY": f'"{secret.strip()}"'},
        {"AGENTWATCH_IDENTITY": f"{secret[:76]}\n  {secret[76:]}"},
        {"AGENTWATCH_IDENTITY": "", "AGENTWATCH_IDENTITY_FILE": str(file)},
    ):
        vm = run(**env)
        assert vm.json("whoami")["machine"] == "beta"
        assert vm.json("doctor")["ok"] is True
    assert list(vm.home.rglob("tokens")) == []
    assert "AGENTWATCH_IDENTITY" in Shell(vm.home).error("link", "list")["hint"]
    assert vm.error("register", "--name", "beta")["code"] == "already_registered"


def test_a_secret_that_is_wrong_is_named_and_not_repeated(alpha, secret, run):
    changed = secret[:150] + "AB"[secret[150] == "A"] + secret[151:]
    for env, cause in [
        ({"AGENTWATCH_IDENTITY": secret[:-20]}, "cut short or changed"),
        ({"AGENTWATCH_IDENTITY": changed}, "cut short or changed"),
        ({"AGENTWATCH_IDENTITY": "/path/to/beta.identity"}, "holds no identity"),
        ({"AGENTWATCH_IDENTITY": "", "AGENTWATCH_IDENTITY_FILE": secret}, "Cannot read the file"),
        ({"AGENTWATCH_IDENTITY_FILE": "/dev/null"}, "Both"),
    ]:
        error = (vm := run(**env)).error("link", "list")
        assert cause in error["message"]
        assert secret[40:60] not in str(error)
        assert list(vm.home.iterdir()) == []
    assert "is set, but empty" in run(AGENTWATCH_IDENTITY="").error("link", "list")["hint"]
    assert alpha.error("mail", "inbox", AGENTWATCH_IDENTITY=secret)["code"] == "bad_identity"
    assert alpha.error("mail", "send", "beta/manager", "--text", secret)["code"] == "secret_in_text"
    alpha.paths.registration.unlink()
    assert alpha.error("mail", "inbox", AGENTWATCH_IDENTITY=secret)["code"] == "bad_identity"


def test_a_hook_works_in_an_empty_home(alpha, run):
    id = alpha.send("beta/manager")
    event = json.dumps({"session_id": "chat-0001", "hook_event_name": "SessionStart"}).encode()
    assert id in run(AGENTWATCH_AGENT="manager").spawn("hook", stdin=event).out


def test_a_tunnel_machines_identity_reads_and_answers_under_each_users_grants(beta, taylor, tmp_path):
    taylor.session("dev")
    taylor.add_user("bob")
    taylor.session("bobs", "--user", "bob")
    id = beta.send("taylor/dev")
    vm = Shell(tmp_path / "vm", AGENTWATCH_IDENTITY=taylor.ok("identity", "export", "--to", "-"))
    taylor.session("later", "--user", "bob")
    ungranted = [beta.send(f"taylor/{name}") for name in ("bobs", "later")]
    assert [vm.run("mail", "get", each).status for each in (id, *ungranted)] == [0, 1, 1]
    assert [beta.state(each) for each in ungranted] == ["refused", "held"]
    refusals = [
        vm.error("mail", "send", "beta/manager", "--text", "!", AGENTWATCH_AGENT=name) for name in ("bobs", "x")
    ]
    assert [refusal["code"] for refusal in refusals] == ["no_link", "unknown_agent"]
    beta.get()
    answers = [
        vm.json("mail", "reply", id, "--text", "!"),
        vm.json("mail", "send", "beta/manager", "--text", "!", AGENTWATCH_AGENT="dev"),
    ]
    assert beta.inbox() == [answer["id"] for answer in answers]
    assert vm.error("link", "offer", "alpha")["code"] == "wrong_role"


def test_a_run_adds_to_the_list_of_agents_and_takes_nobody_from_it(beta, taylor, tmp_path):
    beta.ok("link", "grant", "taylor", "mail.list")
    secret = beta.ok("identity", "export", "--to", "-")
    Shell(tmp_path / "one", AGENTWATCH_IDENTITY=secret).ok("link", "list")
    Shell(tmp_path / "other", AGENTWATCH_IDENTITY=secret, AGENTWATCH_AGENT="second").ok("mail", "inbox")
    listed = taylor.json("session", "list", "--at", "beta")["sessions"]
    assert sorted(each["name"] for each in listed) == ["manager", "second"]
