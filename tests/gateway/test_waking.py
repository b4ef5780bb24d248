"""Hibernation, and the wake command."""

import os

from agentwatch.times import MINUTE
from tests.support.shell import PROGRAM, until


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def test_mail_runs_the_command_one_at_a_time_with_ids_and_names_only(gateway, beta, tmp_path):
    sol, runs, gate = gateway.session("sol"), tmp_path / "runs", tmp_path / "gate"
    gateway.hook("sol", "Stop")
    os.mkfifo(gate)
    script = 'env > "$0.env"; echo $AGENTWATCH_AGENT $AGENTWATCH_MAIL_FROM $AGENTWATCH_MAIL_IDS $2 >> "$0"; cat "$1"'
    gateway.ok("session", "hibernate", "sol", "--eta", "40", "--", "sh", "-c", script, runs, gate)
    assert gateway.state_of("sol") == "hibernating"
    sent = beta.json("mail", "send", "taylor/sol", "--text", "a secret text")
    assert sent["wake"]["state"] == "ringing"
    assert sent["wake"]["detail"][-19:] == "it takes about 40 s"
    until(lambda: lines(runs))
    assert "secret text" not in runs.with_suffix(".env").read_text()

    later = [beta.send("taylor/sol") for _ in range(2)]
    until(lambda: beta.state(later[-1]) == "delivered")
    gateway.get(sent["id"], **sol)
    assert lines(runs) == [f"sol beta/manager {sent['id']}"]
    gate.write_text("")
    until(lambda: lines(runs)[1:] == [f"sol beta/manager {' '.join(later)}"])
    gate.write_text("")
    until(lambda: len(gateway.events("wake")) == 2)
    assert gateway.typed("sol") == []


def test_a_command_that_starts_the_session_again_is_followed_by_the_notice(gateway, beta):
    gateway.session("sol")
    gateway.tmux("split-window", "-t", "sol", "cat", "-")
    old, again = gateway.pane("sol"), ("sh", "-c", 'env > "$0.env"; exec cat >> "$0"', gateway.home / "sol.typed")
    gateway.ok("session", "hibernate", "sol", "--", PROGRAM, "session", "start", "sol", "--", *again)
    beta.send("taylor/sol")
    assert "AGENTWATCH_" not in " ".join(until(lambda: lines(gateway.home / "sol.typed.env")))
    until(lambda: gateway.program_in("sol") == "cat")
    gateway.hook("sol", "SessionStart", source="resume")
    until(lambda: gateway.typed("sol"))
    assert [event["status"] for event in until(lambda: gateway.events("wake"))] == [0]
    assert gateway.state_of("sol") == "idle"
    assert gateway.pane("sol") == old


def test_a_session_that_fails_to_start_is_a_failed_wake(gateway, beta):
    gateway.session("sol")
    broken = ("sh", "-c", "echo no conversation to continue; exit 1")
    gateway.ok("session", "hibernate", "sol", "--", PROGRAM, "session", "start", "sol", "--", *broken)
    beta.send("taylor/sol")
    assert "its wake command failed" in until(beta.get)[0]["text"]
    until(lambda: "With the session sol: Its wake command fails" in gateway.run("health").err)
    log = gateway.paths.wake_logs / "sol.log"
    until(lambda: "sh failed at once. It printed: no conversation to continue" in log.read_text())
    assert gateway.state_of("sol") == "hibernating"
    gateway.ok("session", "stop", "sol")
    until(gateway.is_well)


def test_failed_and_declined_wakes_reach_the_sender_once(provisioner, taylor, beta, tmp_path):
    taylor.serve(RING_RETRY_FIRST=20, WAKE_DEADLINE=200).session("sol")
    rex, script = taylor.session("rex"), tmp_path / "wake"
    script.write_text("echo it broke; exit 3")
    taylor.ok("session", "hibernate", "sol", "--", "sh", script)
    remote, local = beta.send("taylor/sol"), taylor.send("sol", **rex)

    def tried(status, times=1):
        until(lambda: [event["status"] for event in taylor.events("wake")].count(status) >= times)

    tried(3, times=3)
    script.write_text("exec sleep 600")
    tried(None)
    assert beta.json("mail", "status", remote)["wake"]["state"] == "failing"
    for notices, id in ((beta.get(), remote), (taylor.get(**rex), local)):
        assert [(each["kind"], id in each["text"], "failed" in each["text"]) for each in notices] == [("notice", 1, 1)]

    script.write_text("echo not now; exit 77")
    until(lambda: beta.json("mail", "status", remote)["wake"]["state"] == "declined")
    assert (taylor.paths.wake_logs / "sol.log").read_text() == "not now\n"
    assert len(until(beta.inbox)) == 1

    script.write_text(f"{PROGRAM} mail get")
    taylor.kill()
    provisioner.advance(16 * MINUTE)
    taylor.serve()
    until(lambda: beta.state(remote) == "read")
    assert beta.inbox() == []
    assert taylor.inbox(**rex) == []  # The news is stale, so it is withdrawn.


def test_what_a_failed_wake_read_and_did_not_answer_is_unread_again(taylor, beta):
    sol = taylor.session("sol")
    answered, dropped = beta.send("taylor/sol"), beta.send("taylor/sol")
    script = f"{PROGRAM} mail get; {PROGRAM} mail reply {answered} --text Yes.; exit 1"
    taylor.ok("session", "hibernate", "sol", "--", "sh", "-c", script)
    taylor.serve()
    until(lambda: taylor.events("wake") and taylor.inbox(**sol) == [dropped])
    assert beta.state(dropped) == "read"
    assert [event["status"] for event in taylor.events("wake")] == [1]


def test_a_prompt_ends_the_hibernation(gateway, beta, tmp_path):
    gateway.session("sol")
    gateway.ok("session", "hibernate", "sol", "--", "touch", tmp_path / "woken")
    gateway.hook("sol", "UserPromptSubmit")
    gateway.hook("sol", "Stop")
    beta.send("taylor/sol")
    until(lambda: gateway.typed("sol"))
    assert gateway.state_of("sol") == "idle"
    assert not (tmp_path / "woken").exists()


def test_a_pane_is_not_replaced_in_mid_turn_or_while_it_is_attended(gateway, beta):
    gateway.session("sol")
    gateway.hook("sol", "UserPromptSubmit")  # In this turn, the agent marks itself.
    start = ("session", "start", "sol", "--", "sleep", "600")
    gateway.ok("session", "hibernate", "sol", "--", PROGRAM, *start)
    id = beta.send("taylor/sol")
    until(lambda: "at work" in beta.json("mail", "status", id)["wake"]["detail"])
    assert "Its agent is at work" in gateway.error(*start)["message"]

    gateway.tmux("copy-mode", "-t", "sol")
    gateway.hook("sol", "Stop", stop_hook_active=True)
    until(lambda: "someone is using" in beta.json("mail", "status", id)["wake"]["detail"])
    assert "Someone is using" in gateway.error(*start)["message"]
    assert gateway.program_in("sol") == "cat"
    gateway.tmux("send-keys", "-t", "sol", "-X", "cancel")
    until(lambda: gateway.program_in("sol") == "sleep")


def test_a_pane_with_a_draft_is_not_replaced(gateway, beta):
    gateway.session("sol")
    gateway.hook("sol", "Stop")
    gateway.tmux("send-keys", "-lt", "sol", "> half a prompt")
    until(lambda: gateway.tmux("capture-pane", "-pt", "sol"))
    start = ("session", "start", "sol", "--", "sleep", "600")
    gateway.ok("session", "hibernate", "sol", "--", PROGRAM, *start)
    id = beta.send("taylor/sol")
    until(lambda: "left a draft" in beta.json("mail", "status", id)["wake"]["detail"])
    assert "may hold a draft" in gateway.error(*start)["message"]
    assert gateway.events("wake") == []
