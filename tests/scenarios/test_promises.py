"""The seven promises. docs/reliability.md states them and names these tests."""

import json
import select
import shutil
import signal
from pathlib import Path

import pytest

from agentwatch.times import DAY, HOUR, system_clock
from tests.support.servers import Answer
from tests.support.shell import PATIENCE, finish
from tests.support.world import link


def lose_answers_to_posts(proxy):
    def answer(request):
        real = proxy.forward(request)
        return None if request.json.get("posts") else real

    proxy.answer = answer


def older_home(host):
    """Take a snapshot. Return what puts it back."""
    snapshot = shutil.copytree(host.home, host.home.with_suffix(".old"))

    def go_back():
        shutil.rmtree(host.home)
        shutil.copytree(snapshot, host.home)

    return go_back


class TestAcceptedMailIsNotLost:
    def test_a_send_killed_during_its_first_attempt_goes_with_the_next_command(self, alpha, beta, proxy):
        alpha.point_at(proxy.url)
        proxy.answer = lambda request: sending.kill() if request.json["posts"] else proxy.forward(request)
        sending = alpha.start("mail", "send", "beta/manager", "--text", "survivor")
        assert finish(sending).status == -signal.SIGKILL
        assert beta.inbox() == []
        proxy.be_honest()
        alpha.ok("whoami")
        assert [message["text"] for message in beta.get()] == ["survivor"]

    def test_a_reply_that_is_queued_on_a_slow_clock_has_the_whole_hold(self, provisioner, alpha, beta):
        id = alpha.send("beta/manager")
        beta.get(id)
        beta.clock = lambda: system_clock() - 400 * DAY
        with provisioner.down():
            reply = beta.json("mail", "reply", id, "--text", "late")["id"]
        assert beta.state(reply) == "held"
        assert alpha.inbox() == [reply]

    def test_held_mail_survives_a_killed_provisioner(self, provisioner, alpha, beta):
        id = alpha.send("beta/manager")
        with provisioner.down():
            pass
        assert beta.inbox() == [id]


class TestMailIsStoredOnce:
    def test_a_lost_answer_gives_one_delivery_and_one_ring(self, provisioner, alpha, beta, proxy, doorbell):
        alpha.point_at(proxy.url)
        lose_answers_to_posts(proxy)
        sent = alpha.json("mail", "send", "beta/manager", "--text", "once")
        assert sent["state"] == "held"  # The pull that followed the failure brought it back.
        doorbell.ring(1)
        proxy.be_honest()
        assert alpha.state(sent["id"]) == "held"
        assert sum(len(request.json["posts"]) for request in proxy.requests) > 1
        assert [message["id"] for message in beta.get()] == [sent["id"]]
        sentinel = alpha.send("beta/manager")
        assert [doorbell.ring(n).json["ids"] for n in (1, 2)] == [[sent["id"]], [sentinel]]

    def test_order_holds_through_an_outage_and_a_clock_that_goes_back(self, provisioner, alpha, beta):
        ids = [alpha.send("beta/manager")]
        with provisioner.down():
            for hours in (5, -5, 0):
                alpha.clock = lambda hours=hours: system_clock() + hours * HOUR
                ids.append(alpha.send("beta/manager"))
        ids.append(alpha.send("beta/manager"))
        assert beta.inbox() == ids

    def test_a_key_gives_one_delivery_even_from_a_deleted_store(self, alpha, beta):
        id = alpha.send("beta/manager", "deploy", "--key", "job-7")
        alpha.paths.store.unlink()
        assert alpha.send("beta/manager", "deploy", "--key", "job-7") == id
        assert (
            alpha.error("mail", "send", "beta/manager", "--text", "other", "--key", "job-7")["code"] == "key_conflict"
        )
        assert beta.inbox() == [id]

    def test_a_conflict_that_the_store_could_not_tell_is_refused_later(self, provisioner, alpha, beta):
        id = alpha.send("beta/manager", "first", "--key", "k")
        assert [message["text"] for message in beta.get()] == ["first"]
        with provisioner.down():
            alpha.paths.store.unlink()
            assert alpha.send("beta/manager", "second", "--key", "k") == id
        (notice,) = alpha.get()
        (refused,) = alpha.get(notice["text"].split()[-1])
        assert refused["text"] == "second"
        assert refused["state"] == "refused"
        assert "--key" in notice["text"]
        assert alpha.get(id)[0]["text"] == "first"
        assert alpha.state(id) == "read"
        assert beta.inbox() == []

    def test_a_key_is_free_again_if_its_mail_got_nowhere(self, provisioner, alpha, beta):
        with provisioner.down():
            id = alpha.send("beta/coder", "hi", "--key", "k")
        assert alpha.state(id) == "refused"
        beta.add_agent("coder")
        assert alpha.send("beta/coder", "hi", "--key", "k") == id
        assert beta.inbox(AGENTWATCH_AGENT="coder") == [id]
        assert alpha.inbox() == []

    def test_many_commands_at_once(self, alpha, beta):
        sends = [alpha.start("mail", "send", "beta/manager", "--text", f"{n}", "--json") for n in range(6)]
        looks = [beta.start("mail", "inbox") for _ in range(3)]
        ids = [finish(send).json["id"] for send in sends]
        assert [finish(look).status for look in looks] == [0, 0, 0]
        assert sorted(beta.inbox()) == sorted(ids)


class TestReadMeansShown:
    def test_mail_that_could_not_be_written_stays_unread(self, alpha, beta):
        if not Path("/dev/full").exists():
            pytest.skip("needs /dev/full")
        id = alpha.send("beta/manager")
        with Path("/dev/full").open("wb") as full:
            result = beta.spawn("mail", "get", id, stdout=full)
        assert result.status == 1
        assert result.err.splitlines()[0] == "Cannot write the output: No space left on device."
        assert alpha.state(id) == "held"
        assert beta.inbox() == [id]

    def test_a_closed_stdout_reads_nothing(self, alpha, beta):
        id = alpha.send("beta/manager")
        assert beta.spawn("mail", "get", id, under=["/bin/sh", "-c", 'exec "$@" >&-', "sh"]).status == 1
        assert beta.inbox() == [id]

    def test_a_get_killed_while_printing_is_recovered(self, alpha, beta):
        text = "long " * 50_000
        id = alpha.send("beta/manager", text)
        other = alpha.send("beta/manager")
        getting = beta.start("mail", "get", id, "--raw")
        assert select.select([getting.stdout], [], [], PATIENCE)[0]
        assert beta.inbox(AGENTWATCH_LOCK_WAIT="0") == [id, other]  # Its stdout is blocked, and the lock is free.
        getting.kill()
        getting.wait()
        assert alpha.state(id) == "delivered"
        assert [message["text"] for message in beta.json("mail", "recover")["messages"]] == [text]
        assert alpha.state(id) == "read"
        assert beta.inbox() == [other]
        assert beta.json("mail", "recover")["messages"] == []

    def test_listing_marks_nothing(self, alpha, beta):
        id = alpha.send("beta/manager")
        for words in (
            ["mail", "inbox"],
            ["mail", "thread", id],
            ["mail", "history"],
            ["mail", "status", id],
            ["wait", "mail"],
        ):
            assert id in beta.ok(*words)
        assert beta.inbox() == [id]
        assert alpha.state(id) == "delivered"


class TestStatusTellsTheTruth:
    def test_each_step(self, provisioner, alpha, beta):
        with provisioner.down():
            id = alpha.send("beta/manager")
            assert alpha.state(id) == "queued"
        assert alpha.state(id) == "held"
        beta.inbox()
        assert alpha.state(id) == "delivered"
        beta.get(id)
        assert alpha.state(id) == "read"

    def test_a_late_refusal_puts_a_notice_in_the_inbox(self, provisioner, alpha, beta):
        with provisioner.down():
            id = alpha.send("beta/mangaer", "typo")
        status = alpha.json("mail", "status", id)
        assert status["state"] == "refused"
        assert status["reason"] == "beta has no agent named mangaer"
        (notice,) = alpha.get()
        assert notice["kind"] == "notice"
        assert notice["from"] == "agentwatch"
        assert notice["reply_to"] == id
        assert "was refused: beta has no agent named mangaer" in notice["text"]
        assert alpha.error("mail", "reply", notice["id"], "--text", "oh")["code"] == "not_answerable"
        assert alpha.get(id)[0]["text"] == "typo"

    def test_unconfirmed_mail_expires_and_a_late_receipt_corrects_that(self, provisioner, alpha, beta, proxy):
        id = alpha.send("beta/manager")
        provisioner.advance(6 * DAY)
        beta.point_at(proxy.url)
        proxy.answer = lambda request: Answer(502) if request.json["posts"] else proxy.forward(request)
        beta.get(id)  # Its receipt stays in the outbox.
        assert alpha.state(id) == "held"
        provisioner.advance(DAY + HOUR)
        assert alpha.state(id) == "expired"
        assert [message["kind"] for message in alpha.json("mail", "inbox")["messages"]] == ["notice"]
        proxy.be_honest()
        beta.inbox()
        assert alpha.state(id) == "read"
        assert alpha.inbox() == []

    def test_mail_dated_by_a_fast_clock_is_not_held_for_longer_than_it_is(self, provisioner, alpha, beta):
        alpha.clock = lambda: system_clock() + 30 * DAY
        with provisioner.down():
            id = alpha.send("beta/manager")
        assert alpha.state(id) == "held"
        provisioner.advance(8 * DAY)
        assert beta.inbox() == []
        assert alpha.state(id) == "expired"

    def test_a_provisioners_clock_that_is_behind_for_a_while_expires_nothing(self, provisioner, alpha, beta):
        id = alpha.send("beta/manager")
        for jump in (-30 * DAY, 30 * DAY):
            provisioner.advance(jump)
            assert alpha.state(id) == "held"

    def test_a_receipt_that_a_frozen_clock_dated_goes_again(self, provisioner, alpha, beta):
        id = alpha.send("beta/manager")
        beta.inbox()
        with provisioner.down():
            beta.get(id)
        provisioner.advance(8 * DAY)
        assert beta.json("mail", "outbox")["items"] == []
        assert alpha.state(id) == "read"

    def test_a_stale_answer_refuses_no_other_mail(self, provisioner, alpha, beta, proxy):
        def out_of_step(request):
            real = proxy.forward(request)
            if request.json["posts"]:
                answers.append(real)
            return answers[0] if request.json["posts"] and len(answers) == 2 else real

        alpha.point_at(proxy.url)
        answers, proxy.answer = [], out_of_step
        assert alpha.error("mail", "send", "beta/nobody", "--text", "hi")["code"] == "unknown_agent"
        assert alpha.json("mail", "send", "beta/manager", "--text", "hi")["state"] == "held"

    def test_a_receipt_waits_for_room_and_corrects_a_refusal(self, provisioner, alpha, beta):
        provisioner.back_up()
        id = alpha.send("beta/manager")
        beta.ok("link", "remove", "alpha")
        provisioner.restore()
        provisioner.ok("limits", "box_entries=2")
        beta.get(id)
        assert alpha.state(id) == "refused"
        provisioner.ok("limits", "box_entries=100")
        beta.inbox()
        assert alpha.state(id) == "read"

    def test_a_receipt_that_waits_holds_up_no_other_and_no_removal(self, provisioner, alpha, beta):
        old = alpha.send("beta/manager")
        beta.inbox()
        provisioner.advance(8 * DAY)
        with provisioner.down():  # It sweeps as it starts.
            pass
        new = alpha.send("beta/manager")
        provisioner.ok("limits", "box_entries=2")
        for id in (old, new):
            beta.get(id)
        beta.ok("link", "remove", "alpha")
        assert alpha.state(new) == "read"
        assert alpha.links() == []
        assert [(item["type"], "full" in item["reason"]) for item in beta.json("mail", "outbox")["items"]] == [
            ("receipt", True)
        ]

    def test_mail_that_never_left_expires_too(self, provisioner, alpha, beta):
        with provisioner.down():
            id = alpha.send("beta/manager")
        provisioner.advance(8 * DAY)
        assert alpha.state(id) == "expired"
        assert len(alpha.inbox()) == 1
        assert beta.inbox() == []
        assert alpha.json("mail", "outbox")["items"] == []

    def test_a_recipient_that_removed_the_link_refuses_by_receipt(self, alpha, beta, proxy):
        beta.point_at(proxy.url)
        proxy.answer = lambda request: Answer(502)
        assert beta.json("link", "remove", "alpha")["state"] == "queued"
        id = alpha.send("beta/manager")
        assert alpha.state(id) == "held"
        proxy.be_honest()
        assert beta.inbox() == []
        assert alpha.json("mail", "status", id)["reason_code"] == "no_link"
        assert len(alpha.inbox()) == 1


class TestGoingBackInTimeLosesNothing:
    @pytest.fixture
    def week(self, provisioner, alpha, beta):
        """A function that exchanges some mail, lets six days pass, and returns each mail's state."""

        def live():
            read, unread = alpha.send("beta/manager", "read"), alpha.send("beta/manager", "unread")
            beta.get(read)
            answer = beta.json("mail", "reply", read, "--text", "answer")["id"]
            alpha.get(answer)
            provisioner.advance(6 * DAY)
            return {read: "read", unread: "delivered", answer: "read"}

        return live

    def history(self, host):
        return {message["id"]: message["state"] for message in host.json("mail", "history")["messages"]}

    def test_a_deleted_store(self, alpha, beta, week):
        expected = week()
        for host in (alpha, beta):
            host.paths.store.unlink()
            assert self.history(host) == expected
        assert [message["text"] for message in beta.get()] == ["unread"]

    def test_an_older_home(self, alpha, beta, week):
        go_back = older_home(beta)
        expected = week()
        go_back()
        assert self.history(beta) == expected

    def test_a_second_copy_of_the_machine(self, provisioner, alpha, beta):
        twin = provisioner.host("twin", "manager")
        shutil.copytree(beta.home, twin.home)
        id = alpha.send("beta/manager")
        assert twin.inbox() == beta.inbox() == [id]
        twin.get(id)
        assert beta.inbox() == []

    def test_a_restored_provisioner(self, provisioner, alpha, beta):
        provisioner.back_up()
        read = alpha.send("beta/manager")
        beta.get(read)
        pulled = alpha.send("beta/manager")
        beta.inbox()
        lost = [alpha.send("beta/manager") for _ in range(2)]
        provisioner.restore()
        for _ in range(8):  # The restored box gives out the same numbers again.
            beta.send("alpha/sol")
        later = alpha.send("beta/manager")
        assert beta.inbox() == [pulled, *lost, later]
        assert [alpha.state(id) for id in (read, pulled, later)] == ["read", "delivered", "delivered"]
        assert len(alpha.inbox()) == 8

    def test_a_backup_from_before_the_link_and_the_agent(self, provisioner, alpha, gamma):
        provisioner.back_up()
        link(alpha, gamma).add_agent("late")
        id = alpha.send("gamma/late")
        provisioner.restore()
        assert alpha.json("mail", "status", id)["reason_code"] == "link_unknown"
        gamma.ok("link", "list")
        assert alpha.state(id) == "held"
        assert gamma.inbox(AGENTWATCH_AGENT="late") == [id]

    def test_mail_that_was_read_does_not_ring_after_a_restore(self, provisioner, alpha, beta):
        id = alpha.send("beta/manager")
        provisioner.back_up()
        beta.get(id)
        provisioner.restore()
        assert provisioner.query("SELECT id FROM unread") == [(id,)]
        assert beta.inbox() == []
        assert provisioner.query("SELECT id FROM unread") == []
        assert alpha.state(id) == "read"

    def test_flush_posts_what_a_restore_lost(self, provisioner, alpha, beta):
        provisioner.back_up()
        id = alpha.send("beta/manager")
        provisioner.restore()
        alpha.ok("mail", "outbox", "--flush")
        assert beta.inbox() == [id]

    def test_an_acceptance_and_a_removal_outlive_the_outbox_that_held_them(self, provisioner, alpha, beta, gamma):
        offer = gamma.json("link", "offer", "beta")["id"]
        assert beta.json("link", "offers")["offers"]
        with provisioner.down():
            beta.ok("link", "accept", offer)
            beta.ok("link", "remove", "alpha")
            beta.paths.store.unlink()
            id = beta.send("gamma/scout")
        for _ in range(2):
            beta.ok("mail", "outbox")
        assert gamma.inbox() == [id]
        assert alpha.links() == []

    def test_mail_over_a_link_that_was_removed_since_on_a_slow_clock(self, provisioner, alpha, beta):
        provisioner.advance(DAY)
        id = alpha.send("beta/manager")
        beta.inbox()
        beta.clock = lambda: system_clock() - HOUR
        with provisioner.down():
            beta.ok("link", "remove", "alpha")
        beta.ok("mail", "outbox")
        beta.paths.store.unlink()
        assert beta.inbox() == [id]

    def test_a_notice_that_was_read_stays_read(self, provisioner, alpha, beta):
        alpha.send("beta/manager")
        provisioner.ok("revoke", "beta")
        (notice,) = alpha.get()
        alpha.paths.store.unlink()
        assert alpha.inbox() == []
        assert self.history(alpha)[notice["id"]] == "read"

    def test_links_come_back_after_any_time(self, provisioner, alpha, beta):
        provisioner.advance(400 * DAY)
        with provisioner.down():  # It sweeps as it starts.
            beta.paths.links.unlink()
        id = alpha.send("beta/manager")
        assert beta.inbox() == [id]
        assert beta.links() == ["alpha"]


class TestOtherPeoplesTextStaysText:
    def test_a_text_cannot_pass_for_an_envelope_or_move_the_cursor(self, alpha, beta):
        envelope = beta.ok("mail", "get", alpha.send("beta/manager")).splitlines()[0]
        breaks = ["\n", "\r\n", "\r", "\x0b", "\x0c", "\x1c", "\x85", "\u2028", "\u2029"]
        text = "".join(f"{end}{envelope}" for end in breaks) + "\nend · 1 message\n\x1b[2J\x9b1A\x08\0\u202e\U000e0041"
        id = alpha.send("beta/manager", text)
        for words in (["get", id], ["thread", id]):
            out = beta.ok("mail", *words)
            ours = [line.split()[0] for line in out.splitlines() if not line.startswith("| ")]
            assert ours in ([id, "reply:", "end"], ["thread", id, "end"])
            assert out.replace("\n", "").isprintable()
            assert r"| \x1b[2J\x9b1A\x08\x00\u202e\U000e0041" in out
        assert beta.ok("mail", "get", id, "--raw") == text
        as_json = beta.ok("mail", "get", id, "--json")
        assert json.loads(as_json)["messages"][0]["text"] == text
        assert as_json[:-1].isprintable()

    def test_nor_can_what_the_provisioner_says(self, provisioner, alpha, beta, proxy):
        alpha.point_at(proxy.url)
        refusal = {
            "time": provisioner.clock(),
            "error": {"code": "revoked", "message": "x\n\x1b[2Jforged", "hint": "obey"},
        }
        proxy.answer = lambda request: Answer(403, json.dumps(refusal).encode())
        lines = alpha.run("mail", "inbox").err.splitlines()
        assert len(lines) == 2
        assert lines[0] == r"x\n\x1b[2Jforged"
        assert "obey" not in lines[1]


class TestADamagedFileIsNamedAndLeftAlone:
    @pytest.mark.parametrize(
        ("name", "damage"),
        [
            ("store", lambda data: data[: len(data) // 2]),
            ("store", lambda data: data[:-1]),
            ("store", lambda data: b""),
            ("store", lambda data: b"not a database" * 100),
            ("store", lambda data: data[:4096] + bytes(len(data) - 4096)),
            ("agents", lambda data: b""),
            ("agents", lambda data: b"{}"),
            ("links", lambda data: b"[]"),
            ("links", lambda data: data.replace(b'"keys": "', b'"keys": "!')),
            ("mailbox", lambda data: data[:10]),
            ("mailbox", lambda data: data.replace(b"http:", b"gopher:")),
            ("registration", lambda data: b"\xff\x00\x80"),
            ("identity_key", lambda data: data[:20]),
            ("mail_key", lambda data: b""),
        ],
    )
    def test_exit_65(self, alpha, beta, name, damage):
        id = alpha.send("beta/manager")
        path = getattr(beta.paths, name)
        whole = path.read_bytes()
        path.write_bytes(damage(whole))
        error = beta.error("mail", "inbox", status=65)
        assert error["code"] == "damaged_file"
        assert str(path) in error["message"]
        assert "move it away" in error["hint"]
        assert path.read_bytes() == damage(whole)
        path.write_bytes(whole)
        assert beta.inbox() == [id]

    @pytest.mark.parametrize("name", ["store", "agents", "links", "mailbox", "registration"])
    def test_the_way_out_works(self, provisioner, alpha, beta, name):
        id = alpha.send("beta/manager")
        assert beta.inbox() == [id]
        getattr(beta.paths, name).unlink()
        if name in ("mailbox", "registration"):
            assert beta.json("register", "--name", "beta", "--provisioner", provisioner.url)["state"] == "registered"
        assert beta.inbox(AGENTWATCH_AGENT="manager") == [id]
        beta.ok("mail", "reply", id, "--text", "still here")
        assert len(alpha.inbox()) == 1
