"""The part of "no status is false" that lies past the 7 days. docs/reliability.md states it and names these tests."""

from pathlib import Path

import pytest

from agentwatch.times import DAY, HOUR
from tests.support.shell import until


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "CLAUDE.md").write_bytes(b"attached" * 10_000)
    return path


def let_pass(provisioner, time):
    provisioner.advance(time)
    provisioner.restart()  # It sweeps as it starts.
    for table in ("entries", "attachments"):
        overdue = f"SELECT 1 FROM {table} WHERE keep_until <= ?"
        until(lambda overdue=overdue: not provisioner.query(overdue, provisioner.clock()))


def saved(host, id, **env):
    return Path(host.json("mail", "save", id, **env)["files"][0]["path"]).read_bytes()


class TestStatusOutlastsAFreeze:
    def test_mail_that_was_read_at_once_is_read_on_day_8(self, provisioner, alpha, beta):
        beta.get(id := alpha.send("beta/manager"))
        let_pass(provisioner, 8 * DAY)
        assert alpha.state(id) == "read"
        assert alpha.inbox() == []
        assert provisioner.rings_for("alpha/sol") == []

    def test_an_attachment_waits_for_its_mail_to_be_read(self, provisioner, alpha, beta, file):
        id = alpha.send("beta/manager", "log", "--attach", file)
        beta.inbox()
        let_pass(provisioner, 8 * DAY)
        assert "\nsave (until " in beta.ok("mail", "get", id)
        let_pass(provisioner, 3 * DAY - HOUR)
        assert (saved(beta, id), alpha.inbox()) == (file.read_bytes(), [])
        let_pass(provisioner, 2 * HOUR)
        assert provisioner.query("SELECT * FROM chunks") == []
        assert alpha.inbox() == []

    @pytest.mark.parametrize(("days", "box_bytes"), [(31, 10**9), (8, 300_000)], ids=["30 days", "the quota"])
    def test_both_ends_are_told_if_it_cannot(self, provisioner, alpha, beta, file, days, box_bytes):
        provisioner.ok("limits", f"box_bytes={box_bytes}")
        id = alpha.send("beta/manager", "log", "--attach", file)
        beta.inbox()
        let_pass(provisioner, days * DAY)
        assert provisioner.query("SELECT * FROM chunks") == []
        assert "\ngone: the attachments expired at " in beta.ok("mail", "get", id)
        assert "expired at" in beta.error("mail", "save", id)["message"]
        assert len(alpha.inbox()) == 1
        assert provisioner.rings_for("alpha/sol") == []
        (notice,) = alpha.get()
        assert notice["reply_to"] == id
        assert "lost its attachments" in notice["text"]
        assert alpha.state(id) == "read"

    def test_no_loss_is_reported_of_what_was_saved(self, provisioner, alpha, beta, file):
        id = alpha.send("beta/manager", "log", "--attach", file)
        beta.inbox()
        let_pass(provisioner, 8 * DAY)
        assert len(beta.get(id)) == 1
        assert saved(beta, id) == file.read_bytes()
        let_pass(provisioner, 23 * DAY)
        assert alpha.inbox() == []
        assert alpha.state(id) == "read"

    def test_between_two_sessions_too(self, provisioner, taylor, file):
        sol, dev = taylor.session("sol"), taylor.session("dev")
        kept, lost = (taylor.send("dev", "log", "--attach", file, **sol) for _ in range(2))
        provisioner.advance(8 * DAY)
        taylor.get(kept, **dev)
        assert saved(taylor, kept, **dev) == file.read_bytes()
        provisioner.advance(23 * DAY)
        assert [notice["reply_to"] for notice in taylor.get(**sol)] == [lost]
        assert "\ngone: " in taylor.ok("mail", "get", lost, **dev)
