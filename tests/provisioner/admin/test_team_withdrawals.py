"""Teams in backups and copies. What was taken away from a team stays away, even if the database is lost."""

import json

import pytest

from agentwatch.provisioner.storage import tables
from agentwatch.times import HOUR
from tests.provisioner.admin.test_withdrawals import lose_the_database
from tests.support.crews import Crew, who
from tests.support.postgres import on_sqlite_only

TEAM_TABLES = (tables.teams, tables.removed_teams, tables.team_tokens, tables.members, tables.descriptions)


def lose_and_restore(provisioner):
    lose_the_database(provisioner)
    provisioner.restore()
    provisioner.start()


def record_of(provisioner):
    (file,) = provisioner.data.glob("withdrawals-*.json")
    return file


def suspend(crew, token, *flags):
    crew.provisioner.ok("team", "suspend", crew.name, "--token", token.id, *flags)


def suspended(provisioner):
    (team,) = provisioner.json("team", "list")["teams"]
    return [token["id"] for token in team["tokens"] if token["suspended"]]


def team_rows(provisioner):
    return {table.name: sorted(provisioner.query(f"SELECT * FROM {table}")) for table in TEAM_TABLES}


@pytest.fixture
def described(crew, alpha, provisioner):
    """A member with a description, and a row in each table of teams."""
    Crew(provisioner, alpha, "past")
    provisioner.ok("team", "remove", "past")
    member = crew.member()
    member.ok("agent", "about", "Builds.")
    assert all(team_rows(provisioner).values())
    return member


def test_a_backup_has_all_of_a_team(described, provisioner):
    before = team_rows(provisioner)
    provisioner.back_up()
    lose_the_database(provisioner)
    record_of(provisioner).unlink()
    provisioner.restore()
    assert team_rows(provisioner) == before


def test_a_copy_has_all_of_a_team(described, alpha, provisioner, cluster):
    before, target = team_rows(provisioner), cluster.new_database()
    with provisioner.down():
        provisioner.ok("copy", "--to", target)
        provisioner.env["AGENTWATCH_PROVISIONER_DATABASE"] = target
    assert team_rows(provisioner) == before
    assert who(alpha) == {described.address: "Builds."}


def test_a_token_that_was_revoked_just_before_the_loss_stays_revoked(crew, provisioner):
    member = crew.member()
    provisioner.back_up()
    crew.revoke(crew.shared)
    lose_and_restore(provisioner)
    assert crew.vm().error("whoami")["code"] == "token_ended"
    assert member.error("mail", "send", "alpha/sol", "--text", "hi")["code"] == "token_ended"


def test_a_token_that_came_after_the_backup_works_at_once(crew, provisioner):
    provisioner.back_up()
    token = crew.token()
    lose_and_restore(provisioner)
    crew.vm(token).ok("whoami")


def test_an_ending_that_the_highest_charter_lacks_is_kept(crew, provisioner):
    provisioner.back_up()
    provisioner.query("UPDATE team_tokens SET ended_at = 1 WHERE id = ?", crew.shared.id)  # As a lower fork leaves it.
    provisioner.ok("status")
    lose_and_restore(provisioner)
    assert crew.vm().error("whoami")["code"] == "token_ended"


def test_the_latest_of_a_suspension_and_its_undoing_wins(crew, provisioner):
    undone = crew.token()
    suspend(crew, undone)
    provisioner.back_up()
    suspend(crew, undone, "--undo")
    suspend(crew, crew.shared)
    lose_and_restore(provisioner)
    assert suspended(provisioner) == [crew.shared.id]
    assert "suspended" in crew.vm().error("whoami")["message"]


@on_sqlite_only
def test_a_suspension_can_be_undone_after_the_clock_has_gone_back(crew, provisioner):
    provisioner.advance(HOUR)
    suspend(crew, crew.shared)
    provisioner.advance(-HOUR)
    suspend(crew, crew.shared, "--undo")
    assert suspended(provisioner) == []


def test_a_suspension_waits_for_a_token_that_comes_back_with_a_charter(alpha, provisioner):
    provisioner.back_up()
    crew = Crew(provisioner, alpha)
    suspend(crew, crew.shared)
    lose_and_restore(provisioner)
    crew.allow()
    alpha.ok("mail", "inbox")
    assert "suspended" in crew.vm().error("whoami")["message"]


def test_a_removed_team_stays_removed(crew, provisioner):
    provisioner.back_up()
    provisioner.ok("team", "remove", "crew")
    lose_and_restore(provisioner)
    assert provisioner.json("team", "list")["teams"] == []
    assert "removed" in crew.vm().error("whoami")["message"]


def test_the_owner_cannot_bring_back_a_removed_team_that_the_backup_never_had(alpha, provisioner):
    provisioner.back_up()
    crew = Crew(provisioner, alpha)
    provisioner.ok("team", "remove", "crew")
    lose_and_restore(provisioner)
    crew.allow()
    alpha.ok("mail", "inbox")
    assert "removed" in crew.vm().error("whoami")["message"]


def test_a_team_that_was_removed_before_its_creation_is_not_allowed_again(alpha, provisioner):
    for name in ("kept", "past"):
        provisioner.ok("team", "allow", name, "--owner", "alpha")
    provisioner.back_up()
    provisioner.ok("team", "remove", "past")
    lose_and_restore(provisioner)
    assert [team["team"] for team in provisioner.json("team", "list")["teams"]] == ["kept"]


@on_sqlite_only
def test_a_record_from_before_teams_still_counts(alpha, beta, provisioner):
    provisioner.back_up()
    provisioner.ok("revoke", "beta")
    lose_the_database(provisioner)
    record = json.loads(record_of(provisioner).read_text())
    record_of(provisioner).write_text(json.dumps({name: record[name] for name in record if "teams" not in name}))
    provisioner.restore()
    assert [each["state"] for each in provisioner.json("machines")["machines"]] == ["registered", "revoked"]


@on_sqlite_only
def test_members_that_come_and_go_do_not_touch_the_record(crew, provisioner):
    suspend(crew, crew.token())
    before = record_of(provisioner).stat()
    leaving, vanishing = crew.member(), crew.member()
    leaving.ok("unregister", leaving.name)
    provisioner.advance(9 * 24 * HOUR)
    crew.until_erased(vanishing)
    provisioner.ok("status")
    assert record_of(provisioner).stat().st_mtime_ns == before.st_mtime_ns


@on_sqlite_only
def test_a_charter_that_a_member_brings_is_logged_as_the_owners(crew, provisioner):
    member = crew.member(crew.token())
    provisioner.back_up()
    crew.revoke(crew.shared)
    member.ok("mail", "inbox")
    lose_the_database(provisioner)
    record_of(provisioner).unlink()
    provisioner.restore()
    provisioner.start()
    member.ok("mail", "inbox")
    assert f"machine:alpha · a member's charter · ended the token {crew.shared.id}" in provisioner.ok("audit")
