"""Real git repositories, which read nobody's settings."""

import os
import subprocess

from tests.support.shell import PATIENCE, Result, need


class Repository:
    def __init__(self, folder):
        self.folder = folder

    @classmethod
    def new(cls, folder):
        folder.mkdir()
        repository = cls(folder)
        repository.git("init", "--initial-branch=main", "--template=")
        return repository

    def run(self, *words, **env):
        command = [need("git"), "-c", "user.name=Test", "-c", "user.email=test@example.com", *words]
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder.parent), "GIT_CONFIG_NOSYSTEM": "1"} | env
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, timeout=PATIENCE, check=False)
        return Result(done.returncode, os.fsdecode(done.stdout), os.fsdecode(done.stderr))

    def git(self, *words):
        result = self.run(*words)
        assert result.status == 0, result
        return result.out.strip()

    def edit(self, *paths):
        for path in paths:
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            with (self.folder / path).open("a") as file:
                file.write(f"A line of {path!a}.\n")

    def stage(self, *paths):
        self.edit(*paths)
        self.git("add", "--all")

    def commit(self, *paths):
        self.stage(*paths)
        self.git("commit", "--no-verify", "--message=Change")

    def clone(self, name, *flags):
        self.git("clone", "--template=", *flags, self.folder.as_uri(), self.folder.parent / name)
        return Repository(self.folder.parent / name)
