"""Fifty questions for a routine that a ring starts, with the manual's prompts, and much that goes wrong around it.

No model runs here. `Model` stands in for one: it does what each sentence of its prompt says, and knows nothing else.
"""

import json
import os
import queue
import random
import re
import textwrap
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from agentwatch.doorbell import webhook
from agentwatch.times import HOUR, MINUTE, system_clock
from tests.support import forks
from tests.support.browser import web_client
from tests.support.printed import follow, line_of
from tests.support.servers import Answer, Receiver
from tests.support.shell import PROGRAM, REPOSITORY, Shell, until

MANUAL = (REPOSITORY / "docs/doorbells.md").read_text()
BLOCKS = [textwrap.dedent(block).strip() for block in re.findall(r"(?m)(?:^    .*\n)+", MANUAL)]
QUESTIONS = 50
NEXT_EVENTS = "SELECT due_at FROM doorbells WHERE machine = 'beta' UNION SELECT due_at FROM follow_ups"

# What becomes of the runs that get a question, one after the other. The last fate repeats.
FATES = [("answers",), ("hands off",), ("dies", "answers"), ("dies", "dies", "hands off"), ("dies",)]


def block(start):
    (found,) = (each for each in BLOCKS if each.startswith(start))
    return found


ANSWER_HERE = block("This run was started")
HAND_TO_CHAT = "\n".join([*ANSWER_HERE.splitlines()[:-1], block("Do not answer it here.")])


class Model:
    def __init__(self, shell):
        self._shell = shell

    def fetch(self, id):
        return follow(self._shell, re.search(r"For each ID in ids, run: (.*)", ANSWER_HERE)[1].replace("ID", id)).out

    def go_on(self, prompt, output):
        """Return the tool call with which it hands the output on, if it does."""
        if "send it with the reply command that mail get printed" in prompt:
            self.answer(output)
        elif "as the output's hand-off line says" in prompt and "\nhand-off: " in output:
            return line_of("hand-off", output)
        return None

    def answer(self, output):
        """Each answer has words of its own, as a model's would."""
        if "\nreply: " in output:
            text = f"Answer {number_in(output)}, {os.urandom(4).hex()}"
            result = follow(self._shell, line_of("reply", output), text)
            assert result.status == 0 or "answered already, by " in result.err, result


def number_in(output):
    found = re.search(r"\| Question (\d+)", output)
    return int(found[1]) if found else None


def routine(home, ids, platform):
    """One run, in a process of its own. After each `mail get`, the platform gives it a prompt or kills it."""
    forks.settle_in({})
    model = Model(Shell(home))
    for id in ids:
        platform.send(output := model.fetch(id))
        platform.send(model.go_on(platform.recv(), output))


class Platform(Receiver):
    """Starts a run for each ring, and for some rings two."""

    def __init__(self, home, fates):
        super().__init__()
        self.chat, self.runs, self.happened = queue.SimpleQueue(), [], Counter()
        self._home, self._fates, self._lock, self._pool = home, fates, threading.Lock(), ThreadPoolExecutor(4)

    def answer(self, request):
        is_doubled = len(self.requests) % 3 == 0
        self.happened["doubled"] += is_doubled
        self.runs += [self._pool.submit(self._run, request.json["ids"]) for _ in range(1 + is_doubled)]
        return Answer()

    def _run(self, ids):
        run, theirs = forks.FORKS.Pipe()
        with theirs:
            process = forks.start(routine, self._home, ids, theirs)
        for _ in ids:
            fate = self._fate_of(number_in(output := run.recv()))
            if fate == "dies":
                return process.kill()
            run.send(ANSWER_HERE if fate == "answers" else HAND_TO_CHAT)
            if tool_call := run.recv():
                assert tool_call == "SendToAgent chat-of-manager"
                self.chat.put(output)
        return None

    def _fate_of(self, number):
        """A `mail get` that met the restart has printed no question."""
        with self._lock:
            fates = ["answers"] if number is None else self._fates[number]
            fate = fates.pop(0) if fates[1:] else fates[0]
            self.happened[fate] += 1
        return fate


def test_every_question_gets_one_answer_or_a_true_notice(provisioner, alpha, beta, senders_doorbell):
    chance = random.Random(1)
    fates = [list(fate) for fate in chance.choices(FATES, weights=(12, 6, 3, 1, 1), k=QUESTIONS)]
    hopeless = {number for number, fate in enumerate(fates) if fate == ["dies"]}
    beta.ok("agent", "messaging", "--set", "SendToAgent {conversation}")
    provisioner.ok("limits", "rings_per_hour=200")
    chat, questions = Model(beta), []

    def let_the_runs_end():
        provisioner.until_quiet()
        while platform.runs:
            platform.runs.pop().result()

    with Platform(beta.home, fates) as platform:
        provisioner.ok("doorbell", "set", "beta/manager", "--url", platform.url)
        for number in range(QUESTIONS):
            questions.append(alpha.send("beta/manager", f"Question {number}", "--expect-reply"))
            if number % 5 == 4:
                provisioner.advance(MINUTE)
            if number == QUESTIONS // 2:
                provisioner.restart()
        for _ in range(4 * QUESTIONS):
            let_the_runs_end()
            while not platform.chat.empty():
                chat.answer(platform.chat.get())
            if not (due := [at for (at,) in provisioner.query(NEXT_EVENTS) if at]):
                break
            provisioner.advance(max(0, min(due) + MINUTE - provisioner.clock()))

    assert min(platform.happened[each] for each in ("doubled", "dies", "hands off", "answers")) >= 3
    provisioner.advance(HOUR)
    provisioner.until_quiet()
    inbox = alpha.json("mail", "get", "--limit", 1000)["messages"]
    outcomes = [[mail for mail in inbox if mail["reply_to"] == id] for id in questions]
    assert len(inbox) == QUESTIONS
    assert [len(each) for each in outcomes] == [1] * QUESTIONS
    for number, (id, (outcome,)) in enumerate(zip(questions, outcomes, strict=True)):
        answered_by = beta.json("mail", "status", id)["answered_by"]
        if outcome["kind"] == "notice":
            assert "no answer has come" in outcome["text"]
            assert answered_by is None
            assert any(id in request.json["ids"] for request in senders_doorbell.requests)
        else:
            assert outcome["text"].startswith(f"Answer {number}, ")
            assert answered_by == outcome["id"]
    assert hopeless <= {number for number, (outcome,) in enumerate(outcomes) if outcome["kind"] == "notice"}


class Relay(Receiver):
    """Signs each ring anew, since the listener's clock does not move with the provisioner's."""

    def __init__(self, listener, secret):
        super().__init__()
        self._listener, self._secret = listener, secret

    def answer(self, request):
        headers = webhook.headers(request.headers["webhook-id"], request.body, self._secret, system_clock())
        with web_client(self._listener) as web:
            return Answer(web.post(self._listener, content=request.body, headers=headers).status_code)


def test_the_listeners_recipe_passes_on_whole_texts_and_gives_back_what_a_failed_run_read(
    provisioner, alpha, beta, tmp_path
):
    (tmp_path / "ring.secret").write_text(secret := webhook.new_secret())
    (tmp_path / "agentwatch").symlink_to(PROGRAM)
    (agent := tmp_path / "my-agent").write_text(
        '#!/bin/sh\ncat > input\nagentwatch mail get > /dev/null\nagentwatch mail reply "$(cat first)" --text Yes.\n'
        "test -e mended\n"
    )
    agent.chmod(0o700)
    recipe = block("agentwatch doorbell listen --agent manager").replace(" -- ", " --json --listen 127.0.0.1:0 -- ")
    script, log = f"cd '{tmp_path}' && exec 2> log {recipe}", tmp_path / "log"
    listener = beta.launch(["/bin/sh", "-c", script], PATH=f"{tmp_path}:/usr/bin:/bin")
    url, text = json.loads(listener.stdout.readline())["listening"], "a line of the log\n" * 1700

    answered, long = alpha.send("beta/manager"), alpha.send("beta/manager", text)
    quiet = alpha.send("beta/manager", "no ring names this", "--quiet")
    (tmp_path / "first").write_text(answered)
    with Relay(url, secret) as relay:
        provisioner.ok("doorbell", "set", "beta/manager", "--url", relay.url)
        for runs, pause in enumerate((15 * MINUTE, HOUR), start=1):
            until(lambda runs=runs: log.read_text().count("ended with status 1") == runs)
            assert (tmp_path / "input").read_text().count("| a line of the log\n") == 1700
            assert beta.inbox() == [long, quiet]
            ((due_at,),) = provisioner.query("SELECT due_at FROM doorbells")
            assert pause - MINUTE < due_at - provisioner.clock() <= pause
            if pause == HOUR:
                (tmp_path / "mended").touch()
            provisioner.advance(pause)
        until(lambda: "ended with status 0" in log.read_text())
    assert beta.inbox() == []
    assert provisioner.rings_for("beta/manager") == []
