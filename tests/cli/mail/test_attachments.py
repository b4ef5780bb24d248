"""Attachments through the real CLI."""

import gc
import hashlib
import os
import pty
import random
import sys
import threading
import tracemalloc

import pytest

from agentwatch import limits
from agentwatch.machine.attachments import spool
from agentwatch.machine.mail import sending
from agentwatch.times import DAY, MINUTE
from agentwatch.wire.names import Address
from agentwatch.wire.threads import Extras
from tests.support.printed import line_of
from tests.support.servers import Answer
from tests.support.shell import PATIENCE, capped, finish, until
from tests.support.world import link

CHUNK = limits.CHUNK_BYTES


@pytest.fixture
def make(tmp_path):
    def make(name="report.bin", size=CHUNK + 1):
        (path := tmp_path / name).write_bytes(random.Random(name).randbytes(size))
        return path

    return make


@pytest.fixture
def out(tmp_path):
    return tmp_path / "saved here"


def saved(host, id, folder):
    return [open(file["path"], "rb").read() for file in host.json("mail", "save", id, "--to", folder)["files"]]  # noqa: PTH123


def spooled(host):
    return list(host.paths.spool.glob("*"))


class TestOnBothDatabases:
    @pytest.fixture(params=["sqlite", "postgres"])
    def postgres(self, request):
        return request.getfixturevalue("cluster") if request.param == "postgres" else None

    def test_files_arrive_whole_and_the_provisioner_sees_none_of_them(self, provisioner, alpha, beta, make, out):
        files = [make(f"résumé {size}.tar.gz", size) for size in (0, 1, CHUNK, CHUNK + 1)]
        id = alpha.send("beta/manager", "Here.", *(word for file in files for word in ("--attach", file)))
        assert "4 attachments" in beta.ok("mail", "inbox")
        lines = beta.ok("mail", "get", id).splitlines()
        assert lines[3] == 'attachment "résumé 1.tar.gz" · 1 byte'
        (mail,) = beta.get(id)
        assert lines[6].startswith(f"save (until {mail['attachments'][0]['expires_at']}): ")
        assert [each["sha256"] for each in mail["attachments"]] == [
            hashlib.sha256(f.read_bytes()).hexdigest() for f in files
        ]
        assert saved(beta, id, out) == saved(alpha, id, out / "own") == [file.read_bytes() for file in files]
        assert sorted(path.name for path in out.glob("*.gz")) == sorted(file.name for file in files)

        chunks = [bytes(data) for (data,) in provisioner.query("SELECT data FROM chunks")]
        stored = b"".join([*chunks, *provisioner.stored_items()])
        assert len(stored) > 2 * CHUNK
        assert files[2].read_bytes()[:32] not in stored
        assert b"tar.gz" not in stored
        assert spooled(alpha) == []  # The mail was read, so it is never posted again.

    def test_they_fill_both_boxes_and_expire_with_the_hold(self, provisioner, alpha, beta, gamma, make, out):
        provisioner.ok("limits", f"box_bytes={5 * CHUNK}")
        id = alpha.send("beta/manager", "one", "--attach", make(size=2 * CHUNK))
        refusal = alpha.error("mail", "send", "beta/manager", "--attach", make())
        assert refusal["code"] == "box_full"
        assert "this machine's box" in refusal["message"]
        assert len(spooled(alpha)) == 1
        assert [size > 2 * CHUNK for (size,) in provisioner.query("SELECT bytes FROM boxes ORDER BY machine")] == [
            True,
            True,
            False,
        ]
        assert beta.inbox() == [id]
        assert [mail["id"] for mail in alpha.json("mail", "history")["messages"]] == [id]

        beta.get(id)
        provisioner.advance(limits.HOLD - MINUTE)
        assert len(saved(beta, id, out)) == 1
        provisioner.advance(MINUTE)
        assert "expired at" in beta.error("mail", "save", id, "--to", out / "late")["message"]
        provisioner.restart()
        until(lambda: not provisioner.query("SELECT id FROM chunks"))
        assert provisioner.query("SELECT sum(bytes) FROM boxes") == provisioner.query("SELECT sum(size) FROM entries")


def test_25_mib_goes_and_comes_under_a_memory_cap_of_100_mb(alpha, beta, make, out):
    file = make(size=limits.ATTACHED_BYTES)
    sent = alpha.spawn("mail", "send", "beta/manager", "--attach", file, "--json", under=capped())
    assert sent.status == 0
    assert sent.json["state"] == "held"
    assert sent.err == ""
    assert beta.spawn("mail", "save", sent.json["id"], "--to", out, under=capped()).status == 0
    assert (out / file.name).read_bytes() == file.read_bytes()


def test_memory_does_not_grow_with_the_file(alpha, beta, make, out):
    file = make(size=24 * CHUNK)
    gc.disable()  # What waits for a collection counts too.
    tracemalloc.start()
    try:
        beta.ok("mail", "save", alpha.send("beta/manager", "Here.", "--attach", file), "--to", out)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert peak < 16 * CHUNK


def test_what_cannot_be_attached_is_named_and_leaves_nothing(provisioner, alpha, beta, make, tmp_path):
    good, large = make(), tmp_path / "large"
    with large.open("wb") as stream:
        stream.truncate(limits.ATTACHED_BYTES - CHUNK)
    for files, status, cause in [
        ([good, tmp_path / "missing"], 2, "No such file"),
        ([good, large], 1, "25 MiB"),
        ([good, "/dev/zero"], 2, "a device"),
        ([good] * 21, 1, "at most 20"),
    ]:
        flags = [word for file in files for word in ("--attach", file)]
        assert cause in alpha.error("mail", "send", "beta/manager", "--text", "hi", *flags, status=status)["message"]
    for to, code in (("beta/nobody", "unknown_agent"), ("nowhere/x", "no_link")):
        assert alpha.error("mail", "send", to, "--attach", good)["code"] == code
    assert beta.inbox() == []
    assert spooled(alpha) == []
    assert alpha.json("mail", "outbox")["items"] == []
    assert (
        provisioner.query("SELECT id FROM chunks") == provisioner.query("SELECT 1 FROM boxes WHERE bytes > 9999") == []
    )


def test_a_queued_send_keeps_its_own_copy_its_order_and_slows_no_other_agent(provisioner, alpha, beta, make, out):
    file = make()
    content = file.read_bytes()
    with provisioner.down():
        first = alpha.json("mail", "send", "beta/manager", "--attach", file)
        second = alpha.send("beta/manager", "after it")
    file.unlink()
    other = alpha.send("beta/manager", "from another agent", AGENTWATCH_AGENT="luna")
    alpha.ok("agent", "list", AGENTWATCH_AGENT="luna")
    assert first["state"] == "queued"
    assert beta.inbox() == [other]
    assert provisioner.query("SELECT id FROM chunks") == []
    alpha.inbox()
    assert beta.inbox() == [other, first["id"], second]
    assert saved(beta, first["id"], out) == [content]


def test_the_lock_is_free_while_a_chunk_travels_and_a_cut_upload_resumes(alpha, beta, proxy, make, out):
    file, is_travelling, may_fail = make(size=3 * CHUNK), threading.Event(), threading.Event()

    def answer(request):
        if request.path == "/v1/upload" and request.json["number"] == 2:
            is_travelling.set()
            may_fail.wait(PATIENCE)
            return Answer(502)
        return proxy.forward(request)

    proxy.answer = answer
    alpha.point_at(proxy.url)
    at_once = "from agentwatch import __main__, limits; limits.OUTAGE_WAIT = 0; exit(__main__.main())"
    sending = alpha.launch([sys.executable, "-c", at_once, "mail", "send", "beta/manager", "--attach", file, "--json"])
    assert is_travelling.wait(PATIENCE)
    assert [alpha.send("beta/manager", AGENTWATCH_AGENT="luna", AGENTWATCH_LOCK_WAIT="0")] == beta.inbox()
    assert alpha.inbox() == []  # Even its own agent's command does not join in.
    may_fail.set()
    sent = finish(sending).json
    assert sent["state"] == "queued"

    proxy.be_honest()
    proxy.requests.clear()
    assert alpha.json("mail", "outbox", "--flush", AGENTWATCH_AGENT="luna")["items"] == []
    assert [r.json["number"] for r in proxy.requests if r.path == "/v1/upload" and "chunk" in r.json] == [2]
    assert saved(beta, sent["id"], out) == [file.read_bytes()]


def test_the_provisioner_takes_no_mail_before_its_upload(provisioner, alpha, beta, make, out):
    provisioner.back_up()
    id = alpha.send("beta/manager", "restored", "--attach", file := make())
    lost = alpha.send("beta/manager", "its copy is lost", "--attach", make("other", 5))
    min(spooled(alpha), key=lambda path: path.stat().st_size).unlink()
    provisioner.restore()
    alpha.ok("mail", "outbox", "--flush")
    assert beta.inbox() == [id]
    assert saved(beta, id, out) == [file.read_bytes()]
    assert "copy of an attachment is gone" in alpha.json("mail", "status", lost)["reason"]


def test_a_key_covers_the_files(alpha, beta, make):
    keyed = ("mail", "send", "beta/manager", "--key", "k", "--attach")
    first, again = (alpha.json(*keyed, make()) for _ in range(2))
    assert again["id"] == first["id"]
    assert again["repeat"] is True
    assert beta.inbox() == [first["id"]]
    assert len(spooled(alpha)) == 1
    assert alpha.error(*keyed, make(size=3))["code"] == "key_conflict"


def send_as(host, attachments):
    with host.opened() as machine:
        id = sending.send(machine, sending.Outgoing("sol", Address("beta", "manager"), extras=Extras(attachments))).id
    host.ok("mail", "outbox")
    return id


def test_no_name_leads_out_of_the_folder_or_over_a_file(alpha, beta, make, out, tmp_path):
    names = {
        "../../escape": "escape",
        str(tmp_path / "absolute"): "absolute",
        "..\\windows": "windows",
        "..": "_.",
        ".bashrc": "_bashrc",
        "a\nend · 1 message\x1b[2J\u202e\x00": "a_end · 1 message_[2J__",
        "é" * 300 + ".pdf": "é" * 91 + "~" + "é" * 6 + ".pdf",
        "taken.tar.gz": "taken-2.tar.gz",
        "tool-1.4.0.tar.gz": "tool-1.4.0-2.tar.gz",
        "tool-1.4.0": "tool-1.4.0-2",
        "نامه\u200cها.txt": "نامه\u200cها.txt",  # noqa: RUF001
        "👩\u200d💻.png": "👩\u200d💻.png",
        "\u200c\u200c.git\u200dx": "__.git_x",
        "link": "link-2",
        "": "attachment",
    }
    sealed = spool.seal(alpha.paths, [make(str(number), 9) for number in range(len(names))])
    id = send_as(alpha, tuple(each._replace(name=name) for each, name in zip(sealed, names, strict=True)))
    out.mkdir()
    for taken in ("taken.tar.gz", "tool-1.4.0.tar.gz", "tool-1.4.0"):
        (out / taken).write_text("mine")
    (out / "link").symlink_to(tmp_path / "target")
    before = set(tmp_path.iterdir())
    files = beta.json("mail", "save", id, "--to", out)["files"]
    assert [file["path"] for file in files] == [str(out / name) for name in names.values()]
    assert (out / "taken.tar.gz").read_text() == "mine"
    assert set(tmp_path.iterdir()) == before
    assert [file["was_there"] for file in beta.json("mail", "save", id, "--to", out)["files"]] == [True] * len(names)
    assert len(list(out.iterdir())) == len(names) + 4
    assert [line for line in beta.ok("mail", "get", id).splitlines() if line.startswith("end")] == ["end · 1 message"]


def test_a_file_that_is_not_the_one_signed_is_not_saved(provisioner, alpha, beta, make, out):
    flipped, swapped, lied_about, good = spool.seal(alpha.paths, [make(name, 3 * CHUNK) for name in "abcd"])
    id = send_as(alpha, (flipped, swapped, lied_about._replace(sha256="0" * 64), good))
    provisioner.query("UPDATE chunks SET data = zeroblob(length(data)) WHERE id = ? AND number = 2", flipped.id)
    for old, new in ((0, 9), (1, 0), (9, 1)):
        provisioner.query("UPDATE chunks SET number = ? WHERE id = ? AND number = ?", new, swapped.id, old)
    result = beta.run("mail", "save", id, "--to", out, "--json")
    assert result.status == 1
    assert result.json["error"]["code"] == "attachment_failed"
    assert [path.name for path in out.iterdir()] == [file["name"] for file in result.json["files"]] == ["d"]


def test_a_participant_of_the_thread_can_save_them_too(provisioner, alpha, beta, gamma, make, out):
    link(beta, gamma)
    id = alpha.send("beta/manager", "Look.", "--attach", file := make())
    beta.send("gamma/scout", "See above.", "--thread", id)
    assert saved(gamma, id, out) == [file.read_bytes()]
    assert [mail["id"] for mail in gamma.json("mail", "search", "report.bin")["messages"]] == [id]
    assert "no attachments" in gamma.error("mail", "save", gamma.inbox()[0])["message"]


def test_progress_shows_on_a_terminal(alpha, beta, make):
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        to_terminal = ["/bin/sh", "-c", f'exec "$@" 2>{os.ttyname(theirs)}', "-"]
        assert (
            alpha.spawn("mail", "send", "beta/manager", "--attach", make(size=2 * CHUNK), under=to_terminal).status == 0
        )
        assert (
            until(lambda: terminal.read(1000))
            == b"\ruploading 0.5 of 1.0 MiB\x1b[K\ruploading 1.0 of 1.0 MiB\x1b[K\r\x1b[K"
        )
    os.close(theirs)


def test_on_a_tunnel_machine(provisioner, beta, taylor, make, out):
    for name in ("dev", "ops"):
        taylor.session(name)
    file, as_dev = make(), {"AGENTWATCH_AGENT": "dev"}
    with provisioner.down():
        local = taylor.send("ops", "Local.", "--attach", file, **as_dev)
        assert saved(taylor, local, out) == [file.read_bytes()]
        queued = taylor.send("beta/manager", "Later.", "--attach", file, **as_dev)
    taylor.serve()
    assert until(beta.inbox) == [queued]  # The gateway uploads it.
    assert saved(beta, queued, out / "there") == saved(taylor, local, out / "again") == [file.read_bytes()]
    taylor.get(local), beta.get(queued)
    provisioner.advance(limits.HOLD + DAY)
    until(lambda: taylor.inbox(**as_dev) is not None and not spooled(taylor))


def test_the_printed_save_command_keeps_files_out_of_the_project(alpha, beta, make):
    id = alpha.send("beta/manager", "rules", "--attach", file := make("CLAUDE.md", 10))
    (project := beta.home / "project").mkdir()
    printed = beta.sh(f"cd ~/project && {line_of('save', beta.ok('mail', 'get'))}").out
    saved = beta.paths.saved / id / "CLAUDE.md"
    assert printed == f"{saved} · 10 bytes\n"
    assert saved.read_bytes() == file.read_bytes()
    assert list(project.iterdir()) == []
    assert saved.parent.stat().st_mode & 0o777 == 0o700
