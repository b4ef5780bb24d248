import shutil
import subprocess

import pytest

from tests.support.shell import REPOSITORY, need


@pytest.fixture
def git(tmp_path):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.check_output([need("git"), *identity, *words], cwd=tmp_path / "checkout").decode("latin-1")

    return git


@pytest.fixture
def checkout(tmp_path, git):
    """The working tree, as the one commit of a repository of its own."""
    leave_out = shutil.ignore_patterns(".*", "__pycache__", "tests", "docs")
    folder = shutil.copytree(REPOSITORY, tmp_path / "checkout", symlinks=True, ignore=leave_out)
    shutil.copy(REPOSITORY / ".gitattributes", folder)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "release"]):
        git(*words)
    return folder
