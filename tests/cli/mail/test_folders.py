"""Folders and stdin as attachments."""

import io
import os
import random
import shutil
import tarfile

import pytest

from agentwatch import limits
from agentwatch.machine.attachments import spool
from agentwatch.machine.mail import sending
from agentwatch.wire.names import Address
from agentwatch.wire.threads import Extras
from tests.support.crews import Crew

SEND = ("mail", "send", "beta/manager")
TOKEN = "ghp_" + "a1B2" * 9
LARGE = random.Random(0).randbytes(2 * limits.CHUNK_BYTES + 1)
FILES = {"run.sh": b"true\n", ".env.example": b"", f"src/{'é' * 70}/large.bin": LARGE, "src/a b.py": b"pass\n"}


def make(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def project(tmp_path):
    (make(folder := tmp_path / "my app", FILES) / "run.sh").chmod(0o4755)
    (folder / "empty").mkdir()
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "saved" / "here"


def member(name, type=tarfile.REGTYPE, **facts):
    info = tarfile.TarInfo(name)
    for field, value in (facts | {"type": type}).items():
        setattr(info, field, value)
    return info.tobuf(tarfile.GNU_FORMAT)


def archive(*members):
    return member("app", tarfile.DIRTYPE) + b"".join(members) + bytes(1024)


def send_as_folder(host, data):
    (sealed,) = spool.seal(host.paths, [spool.Piped("app.tar", iter([data]))])
    extras = Extras((sealed._replace(is_folder=True),))
    with host.opened() as machine:
        id = sending.send(machine, sending.Outgoing("sol", Address("beta", "manager"), extras=extras)).id
    host.ok("mail", "outbox", "--flush")
    return id


def test_a_folder_arrives_as_a_folder_and_overwrites_nothing(alpha, beta, project, out):
    make(project, {".git/config": TOKEN.encode()})
    id = alpha.json(*SEND, "--attach", f"{project}/src/..")["id"]
    (saved,) = beta.json("mail", "save", id, "--to", out)["files"]
    assert (saved["name"], saved["path"], saved["folder"]) == ("my app.tar", str(out / "my app"), True)
    assert tree(out / "my app") == FILES
    modes = [(out / "my app" / name).stat().st_mode & 0o7777 for name in ("run.sh", "src/a b.py", "empty")]
    assert modes == [0o700, 0o600, 0o700]
    assert beta.json("mail", "save", id, "--to", out)["files"][0]["was_there"]

    (out / "my app/run.sh").write_text("mine")
    (out / "my app-2").symlink_to(project / "empty")
    assert beta.json("mail", "save", id, "--to", out)["files"][0]["path"] == str(out / "my app-3")
    assert ((out / "my app/run.sh").read_text(), tree(project / "empty")) == ("mine", {})
    assert len(list(out.iterdir())) == 3


def test_the_same_folder_is_a_repeat_and_a_changed_one_is_not(alpha, beta, project, tmp_path):
    id = alpha.json(*SEND, "--attach", project, "--key=k")["id"]
    (twin := tmp_path / "elsewhere/my app/empty").mkdir(parents=True)
    (make(twin.parent, dict(reversed(FILES.items()))) / "run.sh").chmod(0o700)
    os.utime(twin.parent / "run.sh", (1, 1))
    assert alpha.json(*SEND, "--attach", twin.parent, "--key=k")["repeat"]
    (project / "run.sh").write_text("false\n")
    assert alpha.error(*SEND, "--attach", project, "--key=k")["code"] == "key_conflict"
    assert beta.inbox() == [id]


def test_a_reader_that_ignores_the_mark_has_a_plain_archive_that_is_not_unpacked(alpha, beta, project, out):
    id = alpha.json(*SEND, "--attach", project)["id"]
    beta.inbox()
    beta.query("UPDATE messages SET extras = replace(extras, '\"folder\"', '\"unknown\"')")
    beta.ok("mail", "save", id, "--to", out)
    with tarfile.open(fileobj=io.BytesIO((out / "my app.tar").read_bytes())) as tar:
        found = {each.name: tar.extractfile(each).read() for each in tar if each.isfile()}
    assert found == {f"my app/{name}": content for name, content in FILES.items()}


def test_the_guard_sees_each_file_in_a_folder(alpha, beta, project):
    make(project, {"src/keys.txt": f"one\n{TOKEN}\n".encode("utf-16")})
    assert f"line 2 of {project}/src/keys.txt" in alpha.error(*SEND, "--attach", project)["message"]
    assert "private key" in alpha.error(*SEND, "--attach", alpha.paths.identity_key.parent)["message"]
    assert list(alpha.paths.spool.iterdir()) == []
    id = alpha.json(*SEND, "--attach", project, "--allow-secret")["id"]
    assert beta.inbox() == [id]


def test_what_a_folder_cannot_carry_is_named(alpha, beta, project, monkeypatch):
    odd = project / "src/odd"
    for create, status, cause in [
        (lambda: odd.symlink_to(alpha.paths.identity_key), 2, "src/odd in it is a symbolic link"),
        (lambda: os.mkfifo(odd), 2, "src/odd in it is a pipe"),
        (lambda: odd.write_bytes(bytes(limits.ATTACHED_BYTES)), 1, "25 MiB"),
    ]:
        create()
        assert cause in alpha.error(*SEND, "--attach", project, status=status)["message"]
        odd.unlink()
    monkeypatch.setattr(limits, "FOLDER_ENTRIES", 3)
    assert "over 3 files" in alpha.error(*SEND, "--attach", project)["message"]
    assert (beta.inbox(), list(alpha.paths.spool.iterdir())) == ([], [])


def test_no_archive_writes_outside_its_folder(alpha, beta, out, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FOLDER_ENTRIES", 5)
    (target := tmp_path / "saved/target").parent.mkdir()
    target.write_text("mine")
    for cause, data in [
        ("does not stay inside", archive(member("app/../../target"))),
        ("does not stay inside", archive(member("app/.. ", tarfile.DIRTYPE))),
        ("does not stay inside", archive(member(str(target)))),
        ("in none of its folders", archive(member("other/x"))),
        ("in none of its folders", archive(member("app/x"), member("app/x/y"))),
        ("neither a plain file", archive(member("app/x", tarfile.SYMTYPE, linkname=str(target)), member("app/x"))),
        ("neither a plain file", archive(member("app/x", tarfile.LNKTYPE, linkname=str(target)))),
        ("neither a plain file", archive(member("app/x", tarfile.CHRTYPE))),
        ("neither a plain file", archive(member("app/x", tarfile.FIFOTYPE))),
        ("neither a plain file", archive(member("app/x", tarfile.GNUTYPE_SPARSE))),
        ("neither a plain file", archive(member("app/x", tarfile.XHDTYPE))),
        ("two of its files", archive(member("app/x"), member("app/x"))),
        ("too long", archive(member("app/" + "x/" * 400 + "x"))),
        ("over 5 files", archive(*(member(f"app/{number}") for number in range(6)))),
        ("cut short", archive(member("app/x", size=2**50))),
        ("negative size", archive(member("app/x", size=-512))),
        ("not a tar archive", b"\x1f\x8b" * 512),
    ]:
        error = beta.error("mail", "save", send_as_folder(alpha, data), "--to", out)
        assert (error["code"], cause in error["message"]) == ("attachment_failed", True), error
        assert sorted(target.parent.rglob("*")) == [out, target]
    assert target.read_text() == "mine"


def test_names_in_a_folder_are_printable_and_make_no_repository(alpha, beta, out):
    data = archive(member("app/.GIT", tarfile.DIRTYPE), member("app/.GIT/config"), member("app/a\n\x1b[2J\\b"))
    beta.ok("mail", "save", send_as_folder(alpha, data), "--to", out)
    assert set(tree(out)) == {"app/_git/config", "app/a__[2J_b"}


def test_stdin_is_attached_under_its_name(alpha, beta, out):
    result = alpha.spawn(*SEND, "The log.", "--attach", "-", "--attach-name", "build.log", "--json", stdin=LARGE)
    assert (result.status, result.err) == (0, "")
    beta.ok("mail", "save", result.json["id"], "--to", out)
    assert (tree(out), beta.get()[0]["text"]) == ({"build.log": LARGE}, "The log.")


def test_mistakes_with_stdin(alpha, beta):
    named = ("--attach", "-", "--attach-name", "log")
    for flags, stdin, status, cause in [
        (named[:2], b"x", 2, "needs a name"),
        (("--text=hi", *named[2:]), b"x", 2, "names what --attach - reads"),
        ((*named, "--attach", "-"), b"x", 2, "only once"),
        ((*named, "--text-file", "-"), b"x", 2, "only once"),
        ((*named[:3], "../log"), b"x", 2, "not a file's name"),
        (named, b"", 2, "Nothing is piped"),
        (named, TOKEN.encode(), 1, "line 1 of stdin"),
        (named, bytes(limits.ATTACHED_BYTES + 1), 1, "25 MiB"),
    ]:
        assert cause in alpha.error(*SEND, *flags, stdin=stdin, status=status)["message"]
    assert (beta.inbox(), list(alpha.paths.spool.iterdir())) == ([], [])


def test_jobs_take_and_give_folders_and_stdin(provisioner, alpha, project, out):
    worker = Crew(provisioner, alpha).member()
    alpha.ok("queue", "create", "crew/build")
    alpha.ok("mail", "send", "crew/build", "--attach", project)
    copy = f'{shutil.which("cp")} -R "$AGENTWATCH_JOB_IN/my app" "$AGENTWATCH_JOB_OUT/result"'
    assert worker.spawn("job", "run", "crew/build", "--idle", "0", "--", "/bin/sh", "-c", copy).status == 0
    alpha.ok("mail", "save", alpha.get()[0]["id"], "--to", out)
    assert tree(out / "result") == FILES

    job = alpha.send("crew/build")
    worker.ok("job", "take", "crew/build")
    for verb in ("ask", "done"):
        id = worker.json("job", verb, job, "--text=hi", "--attach", "-", "--attach-name", verb, stdin=b"piped")["id"]
        alpha.ok("mail", "save", id, "--to", out)
        assert (out / verb).read_text() == "piped"
