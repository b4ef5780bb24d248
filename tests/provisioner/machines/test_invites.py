import json

from agentwatch.times import DAY


def use(host, invite, *flags):
    return host.run("register", "--invite-file", "-", *flags, "--json", stdin=invite.encode())


def test_an_invite_registers_one_machine_with_no_code(provisioner, tmp_path):
    first, second, file = provisioner.host("first"), provisioner.host("second"), tmp_path / "an invite"
    provisioner.ok("invite", "CI", "--out", file)
    assert file.stat().st_mode & 0o777 == 0o600
    assert provisioner.error("invite", "ci", "--out", file)["code"] == "not_empty"
    invite = file.read_text()
    assert json.loads(invite)["invite"] not in str(provisioner.query("SELECT * FROM passes"))
    file.write_bytes(invite.replace("\n", "\r\n").encode("utf-16"))  # As PowerShell saves it.
    for _ in range(2):  # A script that runs again gets the same result.
        done = first.json("register", "--invite-file", file)
        assert done["machine"] == "ci"
        assert done["state"] == "registered"
        assert done["code"] is None
    first.ok("mail", "inbox", AGENTWATCH_AGENT="job")
    assert use(second, invite).json["error"]["code"] == "bad_invite"
    assert provisioner.error("invite", "ci")["code"] == "already_registered"
    assert provisioner.json("machines")["machines"][0]["fingerprint"] == done["fingerprint"]


def test_an_invite_ends_and_is_for_its_own_name_only(provisioner):
    host = provisioner.host("host")

    def is_refused(invite, *flags):
        return use(host, invite, *flags).json["error"]["code"] == "bad_invite"

    replaced, expired = provisioner.ok("invite", "a"), provisioner.ok("invite", "a")
    provisioner.ok("reserve", "b")
    assert [is_refused(replaced), is_refused(expired, "--name", "b"), is_refused("{}")] == [True] * 3
    assert is_refused(json.dumps(json.loads(expired) | {"machine": "b"}))
    provisioner.advance(DAY)
    assert is_refused(expired)
    withdrawn = provisioner.ok("invite", "a")
    provisioner.ok("revoke", "a")
    provisioner.ok("reserve", "a")
    assert is_refused(withdrawn)

    host.ok("register", "--name", "a", "--provisioner", provisioner.url, "--no-wait")  # A code waits meanwhile.
    assert use(host, provisioner.ok("invite", "a", "--json"), "--name", "a").json["state"] == "registered"
