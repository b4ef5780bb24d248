"""Whatever a release server does, the command runs on the current version, with one line on stderr."""

import io
import itertools
import json
import re
import shutil
import tarfile

import pytest

from agentwatch.release import publish
from agentwatch.times import DAY, system_clock
from agentwatch.wire.release.manifests import Handover
from tests.support.releases import KEY, OTHER_KEY
from tests.support.servers import Answer
from tests.support.shell import capped

LIES = {}


def lie(reason):
    def note(function):
        LIES[function] = reason
        return function

    return note


def change_tarball(server, change):
    path = server.shelf.folder / server.publish("2.0").tarball.name
    path.write_bytes(change(path.read_bytes()))


def with_member(server, name, type=tarfile.REGTYPE, size=0):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, data in (*server.members("2.0").items(), (name, bytes(size))):
            member = tarfile.TarInfo(path)
            member.size, member.type, member.linkname = len(data), type if path == name else tarfile.REGTYPE, ".."
            archive.addfile(member, io.BytesIO(data))
    server.publish("2.0", tarball=buffer.getvalue())


def endless(server, ending):
    server.publish("2.0")
    flood = Answer(200, itertools.repeat(bytes(65536)))
    server.answer = lambda request: flood if request.path.endswith(ending) else server.serve(request)


@lie("signature does not match")
def bad_signature(server):
    server.publish("2.0")
    server.shelf.signature_path("stable").write_text("A" * 86)


@lie("signature does not match")
def altered_manifest(server):
    server.publish("2.0")
    path = server.shelf.manifest_path("stable")
    path.write_bytes(path.read_bytes().replace(b'"wheels": true', b'"wheels": false'))


@lie("another key")
def another_key(server):
    shutil.rmtree(server.shelf.folder)
    server.publish("2.0", key=OTHER_KEY)


@lie("another key")
def forged_handover(server):
    pinned = server.publish("2.0").key
    forged = Handover(pinned, OTHER_KEY.public, OTHER_KEY.successor(OTHER_KEY.seed).handovers[0].signature)
    server.sign(OTHER_KEY, key=OTHER_KEY.public, handovers=[forged._asdict()])


@lie("for the channel unstable")
def another_channel(server):
    server.publish("2.0", channel="unstable")
    for path in (server.shelf.manifest_path, server.shelf.signature_path):
        shutil.copy(path("unstable"), path("stable"))


@lie("another product")
def another_product(server):
    server.publish("2.0")
    server.sign(product="other")


@lie("older than one")
def older_release(server):
    shutil.rmtree(server.shelf.folder)
    server.publish("0.9", now=system_clock() - DAY)


@lie("older than one")
def older_release_that_the_operator_renewed(server):
    older_release(server)
    publish.renew(server.shelf, publish.Signer(KEY, system_clock(), DAY))


@lie("expired")
def expired_manifest(server):
    server.publish("2.0")
    server.sign(expires_at=system_clock() - DAY)


@lie("signature does not match")
def two_publishes(server):
    server.publish("2.0")
    signature = server.shelf.signature_path("stable").read_bytes()
    server.publish("3.0")
    server.shelf.signature_path("stable").write_bytes(signature)


@lie("signed SHA-256")
def wrong_hash(server):
    change_tarball(server, lambda data: data[::-1])


@lie("signed length")
def too_short(server):
    change_tarball(server, lambda data: data[:-1])


@lie("signed length")
def too_long(server):
    change_tarball(server, lambda data: data + b"\0")


@lie("signed SHA-256")
def wrong_wheel(server):
    server.publish("2.0", server.members("2.0", [("first", 2)]))
    path = server.shelf.wheels / "first-2-py3-none-any.whl"
    path.write_bytes(path.read_bytes()[::-1])


@lie("past the size limit")
def endless_manifest(server):
    endless(server, "latest.json")


@lie("past the size limit")
def endless_signature(server):
    endless(server, ".sig")


@lie("signed length")
def endless_tarball(server):
    endless(server, ".tar.gz")


@lie("not valid JSON")
def captive_portal(server):
    server.answer = lambda request: Answer(200, b"<html>\n\x1b[2J")


@lie("answered 502")
def broken_proxy(server):
    server.answer = lambda request: Answer(502, b"<html>")


@lie("outside itself")
def dot_dot(server):
    with_member(server, "lib/../../escaped\n")


@lie("outside itself")
def absolute_path(server):
    with_member(server, str(server.shelf.folder / "escaped"))


@lie("link or a device")
def symbolic_link(server):
    with_member(server, "escaped", tarfile.SYMTYPE)


@lie("link or a device")
def hard_link(server):
    with_member(server, "escaped", tarfile.LNKTYPE)


@lie("link or a device")
def device(server):
    with_member(server, "escaped", tarfile.CHRTYPE)


@lie("more than the limit")
def bomb(server):
    with_member(server, "escaped", size=40 << 20)


@lie("cannot be read")
def no_tarball(server):
    server.publish("2.0", tarball=b"signed by mistake")


@lie("does not start: SyntaxError")
def broken_bootstrap(server):
    server.publish("2.0", server.members("2.0") | {"agentwatch.py": b"print('to stdout'"})


@lie("does not start: ModuleNotFoundError")
def broken_beyond_its_version(server):
    server.publish("2.0", server.members("2.0", trial="") | {"lib/agentwatch/machine.py": b""})


@lie("does not give its version")
def other_version_inside(server):
    server.publish("2.0", server.members("1.5"))


FLOODS = (endless_manifest, endless_signature, endless_tarball, bomb)


@pytest.mark.parametrize("tell", LIES, ids=lambda function: function.__name__)
def test_the_command_runs_on_the_current_version(server, machine, tmp_path, tell):
    before = sorted(machine.layout.builds.iterdir()), machine.layout.current.readlink()
    tell(server)
    result = machine.checking(under=capped() if tell in FLOODS else ())
    assert result.status == 0
    assert list(result.json) == ["rules", "kinds"]
    assert re.fullmatch(rf"agentwatch: update to \S+ failed \(.*{LIES[tell]}.*\); running 1\.0\.\n", result.err)
    assert (sorted(machine.layout.builds.iterdir()), machine.layout.current.readlink()) == before
    assert not machine.layout.new.exists()
    assert list(tmp_path.rglob("escaped*")) == []
    install = json.loads((machine.home / ".config/agentwatch/install.json").read_text())
    assert install["release_key"] != OTHER_KEY.public
