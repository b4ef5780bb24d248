import os

import pytest

from tests.support.crews import Crew
from tests.support.repositories import Repository


@pytest.fixture
def crew(provisioner, alpha):
    return Crew(provisioner, alpha)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """A repository with one commit, which is the present folder."""
    repo = Repository.new(tmp_path / "my répo")
    repo.commit("README.md", "src/app.py", "src/deep/util.py", "docs/día uno.md", "conf.d/x", "Makefile")
    monkeypatch.chdir(repo.folder)
    return repo


@pytest.fixture
def ann(crew, repo):
    return _with_git(crew.member(agent="ann"))


@pytest.fixture
def bob(crew, repo):
    return _with_git(crew.member(agent="bob"))


def _with_git(member):
    member.env["PATH"] = os.environ["PATH"]
    return member
