import codecs
import json
import os
import signal
import stat
from itertools import count

import pytest

from agentwatch.times import MINUTE
from tests.support import strace
from tests.support.forks import Fork
from tests.support.shell import finish
from tests.support.world import Provisioner


@pytest.fixture
def newcomer(provisioner):
    provisioner.ok("reserve", "grokbot")
    return provisioner.host("grokbot", "manager")


def ask(host, url):
    return host.json("register", "--name", host.name, "--provisioner", url, "--no-wait")


def test_register_waits_and_prints_one_json_object(provisioner, newcomer):
    waiting = newcomer.start("register", "--name", "GrokBot", "--provisioner", provisioner.url.upper() + "/", "--json")
    code, fingerprint = (waiting.stderr.readline().split()[1].decode() for _ in range(2))
    assert newcomer.error("whoami", AGENTWATCH_LOCK_WAIT="0")["code"] == "not_registered"
    provisioner.ok("approve", code.lower().replace("-", ""), "--fingerprint", fingerprint.upper())
    assert finish(waiting).json == {
        "machine": "grokbot",
        "state": "registered",
        "code": code,
        "fingerprint": fingerprint,
    }
    assert newcomer.json("whoami") == {
        "machine": "grokbot",
        "agent": None,
        "agent_source": None,
        "agent_messaging": None,
        "hand_offs": {},
        "fingerprint": fingerprint,
        "provisioner": provisioner.url,
    }


def test_register_resumes_the_same_code_until_it_expires(provisioner, newcomer):
    first = ask(newcomer, provisioner.url)
    assert first["state"] == "waiting"
    assert newcomer.json("register", "--name", "grokbot", "--no-wait") == first
    waiting = newcomer.start("register", "--name", "grokbot")
    assert first["code"].encode() in waiting.stdout.readline()
    provisioner.advance(11 * MINUTE)
    result = finish(waiting)
    assert result.status == 1
    assert "not approved in time" in result.err
    assert provisioner.error("approve", first["code"], "--fingerprint", first["fingerprint"])["code"] == "unknown_code"
    second = ask(newcomer, provisioner.url)
    assert second["code"] != first["code"]
    assert second["fingerprint"] == first["fingerprint"]


def test_a_wrong_fingerprint_is_not_approved(provisioner, newcomer):
    waiting, rival = ask(newcomer, provisioner.url), provisioner.host("rival")
    rival.name = "grokbot"
    theirs = ask(rival, provisioner.url)
    error = provisioner.error("approve", theirs["code"], "--fingerprint", waiting["fingerprint"])
    assert error["code"] == "wrong_fingerprint"
    assert theirs["fingerprint"] not in json.dumps(error)
    assert ask(rival, provisioner.url)["state"] == "waiting"


def test_a_name_has_to_be_reserved(provisioner):
    stranger = provisioner.host("stranger")
    error = stranger.error("register", "--name", "stranger", "--provisioner", provisioner.url)
    assert error["code"] == "not_reserved"
    assert error["hint"].endswith("reserve stranger")
    assert not stranger.paths.mailbox.exists()


def test_the_url_defaults_to_the_installers(provisioner, newcomer):
    newcomer.paths.install.parent.mkdir(parents=True)
    newcomer.paths.install.write_text(json.dumps({"provisioner": provisioner.url}))
    assert newcomer.json("register", "--name", "grokbot", "--no-wait")["state"] == "waiting"


def test_a_tunnel_install_is_refused(provisioner, newcomer):
    newcomer.paths.api_token.parent.mkdir(parents=True)
    newcomer.paths.api_token.touch()
    error = newcomer.error("register", "--name", "grokbot", "--provisioner", provisioner.url)
    assert error["code"] == "wrong_role"
    assert str(newcomer.paths.api_token) in error["message"]
    assert not newcomer.paths.identity_key.exists()


def test_a_registered_machine_keeps_its_name_and_its_provisioner(provisioner, alpha, proxy, tmp_path):
    assert alpha.error("register", "--name", "other")["code"] == "already_registered"
    (tmp_path / "second").mkdir()
    second = Provisioner(tmp_path / "second")
    provisioner.hosts.append(second)
    second.start()
    assert alpha.error("register", "--name", "alpha", "--provisioner", second.url)["code"] == "already_registered"
    assert ask(alpha, proxy.url)["state"] == "registered"  # The same provisioner, at a new address.
    assert alpha.json("whoami")["provisioner"] == proxy.url


def test_an_unusable_key_is_named_and_never_replaced(alpha):
    alpha.paths.identity_key.write_text("garbage")
    error = alpha.error("register", "--name", "alpha", "--no-wait", status=65)
    assert str(alpha.paths.identity_key) in error["message"]
    assert alpha.paths.identity_key.read_text() == "garbage"


def test_a_lost_key(provisioner, alpha, beta):
    beta.ok("agent", "messaging", "--set", "SendToAgent")
    kept = alpha.send("beta/manager")
    beta.inbox()
    with provisioner.down():
        unsent = beta.send("alpha/sol")
    held, old = alpha.send("beta/manager"), beta.fingerprint
    beta.paths.identity_key.unlink()
    assert "register --name beta" in beta.error("mail", "inbox")["hint"]

    waiting = beta.json("register", "--name", "beta", "--no-wait")
    approved = provisioner.json("approve", waiting["code"], "--fingerprint", waiting["fingerprint"], "--replace")
    assert approved["replaced"] == old
    new = beta.json("register", "--name", "beta")["fingerprint"]
    assert new != old
    assert beta.links() == []
    assert beta.json("whoami")["agent_messaging"] == "SendToAgent"
    assert [message["kind"] for message in beta.get()] == ["agent", "notice"]
    assert beta.state(unsent) == "refused"
    assert [alpha.state(id) for id in (kept, held)] == ["delivered", "refused"]
    assert alpha.error("mail", "send", "beta/manager", "--text", "hi")["code"] == "key_changed"

    assert alpha.error("link", "offer", "beta")["code"] == "key_changed"
    beta.ok("link", "accept", alpha.json("link", "offer", "beta", "--fingerprint", new)["id"])
    assert [link["fingerprint"] for link in alpha.json("link", "list")["links"]] == [new]
    assert [alpha.send("beta/manager", "again", "--thread", kept)] == beta.inbox()


def test_a_new_identity_key_comes_with_a_new_mail_key_wherever_a_kill_falls(provisioner, alpha):
    paths, register, former = alpha.paths, ("register", "--name", "alpha", "--no-wait"), []
    for nth in count(1):
        former.append(paths.mail_key.read_text())
        paths.identity_key.unlink()
        command = Fork(alpha, *register)
        keys = [f"--trace-path={paths.mail_key.parent}{name}" for name in ("", "/link-identity.new", "/mail-key.new")]
        with strace.tracing(command.pid, *keys, f"--inject=fsync:signal=KILL:when={nth}"):
            status = command.finish().status
        provisioner.admit(alpha, "--replace")
        assert paths.mail_key.read_text() not in former
        if status != -signal.SIGKILL:
            break
    assert status == 0
    assert nth > 5
    assert sorted(path.read_text() for path in paths.mail_key.parent.glob("mail-key.alpha*")) == sorted(former)


@pytest.mark.parametrize("name", ["alpha", "other"])
def test_a_link_to_an_identity_key_that_is_not_mounted_costs_no_mail_key(alpha, name):
    mail_key = alpha.paths.mail_key.read_text()
    alpha.paths.identity_key.unlink()
    alpha.paths.identity_key.symlink_to("not-mounted/key")
    alpha.error("register", "--name", name, "--no-wait", status=65)
    assert alpha.paths.mail_key.read_text() == mail_key


def test_every_file_is_private_whatever_the_umask(provisioner, newcomer, alpha):
    umask = os.umask(0)
    try:
        provisioner.admit(newcomer)
        newcomer.ok("link", "offer", "alpha", AGENTWATCH_AGENT="manager")
        provisioner.ok("doorbell", "set", "grokbot/manager", "--url", provisioner.url)
    finally:
        os.umask(umask)
    newcomer.paths.identity_key.chmod(0o644)
    newcomer.ok("whoami")
    paths = [*newcomer.home.rglob("*"), provisioner.data, *provisioner.data.iterdir()]
    assert {newcomer.paths.store, newcomer.paths.links, newcomer.paths.agents} < set(paths)
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in paths} == {
        path: 0o700 if path.is_dir() else 0o600 for path in paths
    }


@pytest.mark.parametrize(("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")])
def test_state_files_saved_by_a_windows_editor(provisioner, alpha, beta, mark, encoding):
    beta.point_at(provisioner.url.upper() + "/")
    for path in filter(lambda path: path.is_file(), (beta.home / ".config").rglob("*")):
        path.write_bytes(mark + path.read_text().replace("\n", "\r\n").encode(encoding))
    assert [alpha.send("beta/manager")] == beta.inbox()
