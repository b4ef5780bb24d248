"""What a machine that goes leaves behind, on both databases."""

import pytest

from agentwatch import limits
from tests.support.crews import postgres  # noqa: F401
from tests.support.jobs import counts, take


@pytest.mark.parametrize("way", ["unregister", "leave", "unregister a named member"])
def test_its_leases_are_freed_at_no_cost(crew, queue, alpha, beta, way):
    if way == "unregister a named member":
        crew.provisioner.advance(limits.RIVAL_LIVE)  # The fixtures are copied homes.
        crew.admit(worker := beta)
    else:
        worker = crew.member()
    id, other = alpha.send(queue), crew.member()
    alpha.send(queue, "Another.")
    take(worker)
    take(other)
    worker.ok(*(("team", "leave", "crew") if way == "leave" else ("unregister", worker.name)))
    assert counts(alpha) == (1, 1, 0)
    again = take(other)
    assert (again["id"], again["attempt"]) == (id, 1)


def test_the_owner_is_told_how_the_team_ends(crew, alpha):
    crew.provisioner.advance(limits.RIVAL_LIVE)  # The fixtures are copied homes.
    assert alpha.error("unregister", "alpha")["hint"] == alpha.error("team", "leave", "crew")["hint"]


def test_only_the_default_folder_of_saved_files_goes(alpha, beta, tmp_path):
    (tmp_path / "a.txt").write_text("given")
    id = alpha.send("beta/manager", "Here.", "--attach", tmp_path / "a.txt")
    beta.ok("mail", "save", id)
    beta.ok("mail", "save", id, "--to", tmp_path / "kept")
    beta.ok("unregister", "beta", "--here-only")
    assert not beta.paths.saved.exists()
    assert (tmp_path / "kept" / "a.txt").exists()
