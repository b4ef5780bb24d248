"""Paths as people type them, the project, and the manual's hook, with real git."""

import os
import re
from pathlib import Path

import pytest

from agentwatch.errors import Usage
from agentwatch.machine.claims import repository, typed_paths
from tests.support.crews import Crew
from tests.support.repositories import Repository
from tests.support.shell import PROGRAM, REPOSITORY


def staged():
    return [pattern.text for pattern in repository.staged()]


def test_typed_paths_become_patterns_from_the_root(repo, monkeypatch, tmp_path):
    (tmp_path / "link").symlink_to(repo.folder)
    (repo.folder / "src/latest").symlink_to("deep")
    monkeypatch.chdir(repo.folder / "src")
    expected = {
        "app.py": "src/app.py",
        "./deep//util.py": "src/deep/util.py",
        "deep": "src/deep/",
        ".": "src/",
        "..": "**",
        "../conf.d": "conf.d/",
        "../Makefile": "Makefile",
        "../docs/di\u0301a uno.md": "docs/día uno.md",
        "new": "src/new/",
        "new.d/": "src/new.d/",
        "[id].tsx": "src/[id].tsx",
        "**": "src/**",
        "**/*.py": "src/**/*.py",
        "latest": "src/latest",
        "latest/util.py": "src/deep/util.py",
        str(repo.folder / "README.md"): "README.md",
        str(tmp_path / "link/docs"): "docs/",
        str(tmp_path / "link"): "**",
    }
    assert {typed: typed_paths.patterns([typed])[0].text for typed in expected} == expected


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ([""], "not a path"),
        (["../other"], "outside"),
        (["/src"], "outside"),
        (["src/*.{py,md}"], "only wildcards"),
        (["a\nb"], "control character"),
        (["x" * 5000], "1000 characters"),
        ([f"{number}.py" for number in range(101)], "these are 101"),
        ([f"{number}{'x' * 200}" for number in range(100)], "bytes at most"),
    ],
)
def test_a_bad_pattern_is_refused_with_its_cause(repo, typed, cause):
    with pytest.raises(Usage, match=cause):
        typed_paths.for_one_claim(typed)


def test_clones_and_worktrees_agree_on_the_project_after_a_merge_of_another_history(repo, monkeypatch, tmp_path):
    first, other = repo.git("rev-parse", "HEAD"), Repository.new(tmp_path / "other")
    other.commit("vendor/lib.c")
    repo.git("worktree", "add", tmp_path / "tree")
    repo.git("pull", "--no-rebase", "--no-edit", "--allow-unrelated-histories", other.folder)
    for folder in (repo.folder, tmp_path / "tree", repo.clone("clone").folder):
        monkeypatch.chdir(folder / "src")
        assert (repository.project(None), repository.root()) == (first, folder)


@pytest.mark.parametrize("cause", ["shallow", "no commit", "not a git repository", "not installed"])
def test_with_no_root_commit_the_project_has_to_be_named(cause, repo, ann, bob, monkeypatch, tmp_path):
    repo.commit("README.md")
    ann.ok("claim", "add", "src")
    project = ann.json("claim", "list")["project"]
    if cause == "not installed":
        bob.env["PATH"] = str(tmp_path)
    elif cause == "shallow":
        monkeypatch.chdir(repo.clone("shallow", "--depth=1").folder)
    else:
        monkeypatch.chdir(Repository.new(tmp_path / "new").folder if cause == "no commit" else tmp_path)
    error = bob.error("claim", "add", "src/app.py", status=2)
    assert (cause in error["message"], "--repo" in error["hint"]) == (True, True)
    assert bob.error("claim", "add", "src/app.py", "--repo", project)["code"] == "claimed"


def test_staged_paths_are_whole_with_both_names_of_a_rename(repo, monkeypatch):
    odd = ['a "b"\nc', os.fsdecode(b"caf\xe9")]
    repo.git("config", "diff.relative", "true")
    repo.git("mv", "docs/día uno.md", "moved.md")
    repo.git("rm", "Makefile")
    repo.stage(*odd)
    repo.edit("README.md")
    monkeypatch.chdir(repo.folder / "src")
    assert staged() == ["Makefile", *odd, "docs/día uno.md", "moved.md"]


def test_what_a_merge_only_brings_in_is_not_staged(repo):
    repo.git("switch", "--create", "side")
    repo.commit("src/app.py")
    repo.git("switch", "main")
    repo.commit("README.md")
    repo.git("merge", "--no-commit", "side")
    repo.stage("Makefile")
    assert staged() == ["Makefile"]


def test_the_manuals_hook_stops_only_a_commit_of_anothers_path(provisioner, repo, ann, bob):
    hook = repo.folder / ".git/hooks/pre-commit"
    hook.parent.mkdir()
    hook.write_text(re.search(r"```sh\n(.*?)```", (REPOSITORY / "docs/claims.md").read_text(), re.DOTALL)[1])
    hook.chmod(0o755)

    def commit(env):
        path = f"{Path(PROGRAM).parent}:{os.environ['PATH']}"
        return repo.run("commit", "--all", "--quiet", "--message=Change", **env | {"PATH": path})

    ann.ok("claim", "add", "docs")
    repo.edit("docs/día uno.md")
    stopped = commit(bob.env)
    assert (stopped.status, f'{ann.address} holds "docs/"' in stopped.err, "día uno" in stopped.err) == (1, True, True)
    assert "This shell has no agent" in commit({"HOME": ann.env["HOME"]}).err
    assert commit(ann.env) == (0, "", "")
    repo.edit("README.md")
    assert commit(bob.env) == (0, "", "")
    repo.edit("README.md")
    with provisioner.down():
        stopped = commit(bob.env)
    assert (stopped.status, "--no-verify" in stopped.err) == (1, True)


def test_a_machine_names_its_team_only_if_it_has_several(provisioner, repo, crew, gamma):
    words = ("claim", "add", "src", "--repo", "app")
    assert gamma.error(*words)["code"] == "unknown_team"
    assert "claim add" not in gamma.ok("--help")
    crew.admit(gamma)
    assert "claim add" in gamma.ok("--help")
    Crew(provisioner, crew.owner, "band").admit(gamma)
    assert "band, crew" in gamma.error(*words, status=2)["message"]
    gamma.ok(*words, "--team", "band")
    crew.owner.ok(*words, "--team", "crew")
    gamma.ok("team", "leave", "band")
    assert gamma.error(*words)["code"] == "claimed"


def test_words_that_contradict_each_other_or_a_limit_are_refused(ann):
    for words, cause in {
        ("check",): "either paths or --staged",
        ("check", "src", "--staged"): "either paths or --staged",
        ("add", "src", "--expires-in", "2d"): "1s to 24h",
        ("add", "src", "--repo", ""): "not a name",
        ("list", "--all", "--repo", "app"): "every project",
        ("release", "0" * 8, "--all"): "one claim",
    }.items():
        assert cause in ann.error("claim", *words, status=2)["message"]
