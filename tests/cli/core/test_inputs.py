"""Files that a flag names: pipes, devices, and paths in a folder that is gone."""

import os
import threading
from pathlib import Path

import pytest

from agentwatch import limits
from agentwatch.cli.core import inputs
from tests.support.shell import finish, until

SEND = ("mail", "send", "beta/manager")


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    return tmp_path / "fifo"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(limits, "PIPE_WAIT", 0)


def test_a_pipe_that_nobody_writes_to_is_refused_quickly(alpha, beta, fifo):
    result = finish(alpha.start(*SEND, "--attach", fifo), patience=10)
    assert result.status == 2
    assert f"{fifo}: it is a pipe that nobody writes to" in result.err
    assert beta.inbox() == []
    assert list(alpha.paths.spool.iterdir()) == []


def test_every_flag_refuses_such_a_pipe_and_a_device(alpha, beta, fifo, impatient):
    terminal = os.openpty()
    for file, cause in ((fifo, "nobody writes to"), (os.ttyname(terminal[1]), "a device"), ("/dev/zero", "a device")):
        for words in ((*SEND, "--attach"), (*SEND, "--text-file"), ("register", "--invite-file")):
            error = alpha.error(*words, file, status=2)
            assert cause in error["message"], words
            assert "<(COMMAND)" in error["hint"], words
    for end in terminal:
        os.close(end)


@pytest.mark.parametrize("flag", ["--attach", "--text-file"])
def test_a_slow_writer_is_waited_for(alpha, beta, fifo, impatient, monkeypatch, flag):
    content = b"late\n" * (limits.CHUNK_BYTES // 4 if flag == "--attach" else 20_000)
    writer, settled = os.open(fifo, os.O_RDWR), []
    set_blocking = os.set_blocking
    monkeypatch.setattr(os, "set_blocking", lambda *given: settled.append(set_blocking(*given)))

    def write_once_the_reader_has_found_nothing():
        with os.fdopen(writer, "wb") as stream:
            until(lambda: settled)
            stream.write(content)

    threading.Thread(target=write_once_the_reader_has_found_nothing, daemon=True).start()
    (mail,) = beta.get(alpha.json(*SEND, flag, fifo)["id"])
    if flag == "--attach":
        assert Path(beta.json("mail", "save", mail["id"])["files"][0]["path"]).read_bytes() == content
    else:
        assert mail["bytes"] == len(content)


def test_a_pipe_whose_writer_has_finished_is_read_even_if_it_is_empty(alpha, beta):
    for content in (b"done", b""):
        reader, writer = os.pipe()
        os.write(writer, content)
        os.close(writer)
        (mail,) = beta.get(alpha.json(*SEND, "--attach", f"/dev/fd/{reader}", "--attach", os.devnull)["id"])
        os.close(reader)
        assert [each["bytes"] for each in mail["attachments"]] == [len(content), 0]


def test_a_deleted_current_folder_stops_only_what_needs_it(alpha, beta, tmp_path, monkeypatch):
    (file := tmp_path / "notes.txt").write_text("notes")
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    id = alpha.spawn(*SEND, "--json", "--text-file", file, "--attach", file).json["id"]
    assert "notes" in beta.ok("mail", "get", id)
    for flags in ((), ("--to", tmp_path / "out"), ("--to", "~/out")):
        assert Path(beta.json("mail", "save", id, *flags)["files"][0]["path"]).read_text() == "notes"
    for words in (
        ("mail", "save", id, "--to", "."),
        ("mail", "reply", id, "--attach", "notes.txt"),
        ("mail", "reply", id, "--text-file", "notes.txt"),
        ("register", "--invite-file", "invite.json"),
        ("hooks", "install", "--host", "claude", "--project"),
    ):
        assert "The current folder was deleted" in beta.error(*words)["message"], words


def test_a_backslash_and_an_n_get_a_note_and_stay_as_typed():
    note = inputs.newline_note(r"a\nb")
    assert "--text-file -" in note
    assert "\n" not in note
    assert inputs.mail_text(r"a\nb", None) == r"a\nb"
    for text in (None, "plain", "a\nb", 'Fix this:\nprint("a\\nb")', r"a\tb"):
        assert inputs.newline_note(text) is None
