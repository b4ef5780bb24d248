"""The repository that a command runs in: its root, its project, and what is staged."""

import os
import subprocess
from pathlib import Path

from agentwatch import errors
from agentwatch.wire.teams.claims import typed_project
from agentwatch.wire.teams.patterns import Pattern

_NAME_IT = "give --repo NAME, with the same NAME as the other agents"


def root() -> Path:
    """Outside a repository, the present folder stands for it. This needs no git."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def project(typed: str | None) -> str:
    """By default the root commit. Following only first parents, a merge of another history does not change it."""
    if typed is not None:
        return typed_project(typed)
    hint = f"Run this with git in the repository, or {_NAME_IT}."
    if _git("rev-parse", "--is-shallow-repository", hint=hint).strip() == "true":
        raise errors.Usage(
            "This clone is shallow, so it lacks the root commit, which names the project.",
            f"Run git fetch --unshallow, or {_NAME_IT}. In a full clone, claim list --json shows its project.",
        )
    first = _git("rev-list", "--first-parent", "--max-parents=0", "--ignore-missing", "HEAD", "--", hint=hint).strip()
    if not first:
        raise errors.Usage(
            "This branch has no commit yet, and the root commit names the project.",
            f"Make one (past a hook: git commit --no-verify), or {_NAME_IT}.",
        )
    return first


def staged() -> list[Pattern]:
    """The paths that the next commit changes, with both names of a rename. Of a merge, only what it changes itself."""
    hint = "--staged needs git and a repository. Elsewhere, name the paths."
    merged = _git("rev-list", "--no-walk", "--ignore-missing", "MERGE_HEAD", "--", hint=hint).split()
    diff = ("diff", "--cached", "--name-only", "-z", "--no-renames", "--ignore-submodules=none")
    changes = (set(_git(*diff, *parent, "--", hint=hint).split("\0")) for parent in ([], *zip(merged)))
    return [Pattern.exactly(path) for path in sorted(set.intersection(*changes)) if path]


def _git(*words: str, hint: str) -> str:
    """It keeps the caller's folder and variables, since in a hook those name the index."""
    command = ("git", "--no-replace-objects", "-c", "diff.relative=false", *words)
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except FileNotFoundError:
        raise errors.Usage("git is not installed, or not on the PATH.", hint) from None
    if done.returncode:
        why = done.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")
        raise errors.Usage(f"git {words[0]} failed: {why[:200].rstrip('.')}.", hint)
    return os.fsdecode(done.stdout)
