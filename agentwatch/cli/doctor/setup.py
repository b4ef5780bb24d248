"""The checks that need neither the lock nor the provisioner."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from agentwatch import program
from agentwatch.cli.doctor.findings import OK, PROBLEM, WARNING, Finding
from agentwatch.errors import Bug, Damaged, FileFailed
from agentwatch.gateway import control
from agentwatch.hooks.hosts import HOSTS
from agentwatch.machine.state import build_troubles
from agentwatch.machine.state.home import Home
from agentwatch.setup import plans
from agentwatch.setup.places import Places
from agentwatch.times import Clock, rfc3339
from agentwatch.update import builds, records, updater
from agentwatch.update.layout import UPDATE_OUTSIDE, running
from agentwatch.version import VERSION
from agentwatch.wire.http.troubles import CRASH

_REINSTALL = "Run the provisioner's install-agentwatch.sh again. It keeps keys, links and mail."


def install(home: Home, clock: Clock) -> Iterator[Finding]:
    layout = running()
    if layout is None:
        yield Finding(OK, f"Version {VERSION}. The installer did not install it, so it does not update itself.")
        return
    channel, manifest = records.Install.read(layout.root).channel, builds.manifest_of(layout.build_at(layout.current))
    if manifest is None or not layout.is_program_linked:
        yield Finding(PROBLEM, f"{layout.program} does not lead to a whole build.", _REINSTALL)
    elif refusal := updater.Check(layout, home, clock, is_asked=False).refusal_of_the_manifest():
        yield Finding(PROBLEM, f"No update can arrive. {refusal.message}", refusal.hint)
    elif failure := records.last_failure(layout):
        detail = f"The update to {failure.version} failed at {rfc3339(failure.at)}: {failure.reason}"
        yield Finding(WARNING, detail, "Run: agentwatch update. If it fails again, tell the operator.")
    for crash in (each for each in build_troubles.present(home, clock()) if each.code == CRASH):
        detail = f"This build crashed in {crash.command}; {home.traceback} says where."
        yield Finding(PROBLEM, detail, Bug.hint)
    if not records.are_checks_on(os.environ):
        yield Finding(WARNING, "AGENTWATCH_NO_UPDATE is set, so no fix arrives.", "Unset it, or run: agentwatch update")
    if not layout.is_writable:
        yield Finding(WARNING, f"No fix arrives from here, since {layout.builds} cannot be written.", UPDATE_OUTSIDE)
    yield Finding(OK, f"Version {VERSION}, on the {channel} channel.")


def modes(home: Home) -> Iterator[Finding]:
    folders = [folder for folder in (home.mailbox.parent, home.store.parent) if folder.exists()]
    found = (path for folder in folders for path in (folder, *folder.rglob("*")))
    paths = [path for path in found if not (path.is_symlink() or home.saved in path.parents)]  # Those are the agents'.
    paths = [path for path in paths if not path.name.startswith(".")]  # Codex's sandbox mounts some of its own.
    facts = {path: path.stat() for path in paths if path.exists()}
    named = shlex.join(map(str, folders))
    if foreign := [path for path, each in facts.items() if each.st_uid != os.geteuid()]:
        fix = f"Run agentwatch as that user, or as root: chown -R {os.geteuid()} {named}"
        yield Finding(PROBLEM, f"{_and_more(foreign)} belongs to another user.", fix)
    if exposed := [path for path, each in facts.items() if each.st_mode & 0o077]:
        yield Finding(PROBLEM, f"{_and_more(exposed)} is open to other users.", f"chmod -R go-rwx {named}")
    if closed := [path for path, each in facts.items() if not each.st_mode & 0o200 and _is_written(home, path)]:
        yield Finding(PROBLEM, f"{_and_more(closed)} is read-only.", f"chmod -R u+w {named}")
    yield Finding(OK, "Only this user can read them.")


def hooks(environ: Mapping[str, str]) -> Iterator[Finding]:
    installed = []
    projects: dict[str, Path | None] = {"": None}
    with suppress(FileFailed):  # A folder that was deleted has no hooks.
        if (here := program.current_folder()) != program.users_home():  # There, the user's file is no project's.
            projects[" --project"] = here
    for host in HOSTS.values():
        fix = f"agentwatch setup --host {host.name}"
        every = {fix + flag: Places(host, project, environ) for flag, project in projects.items()}
        try:
            found = {
                fix: each
                for fix, each in every.items()
                if each.has_folder and each.hooks.is_file() and plans.has_hooks(each)
            }
            stale = {fix: plans.outdated(places) for fix, places in found.items()}
        except Damaged as error:
            yield Finding(WARNING, error.message, f"Mend it, then run: {fix}")
            continue
        for mend, paths in stale.items():
            for path in paths:
                yield Finding(WARNING, f"{path} is out of date, or runs another agentwatch.", mend)
        if found:
            installed.append(host.name)
        elif every[fix].has_folder:
            yield Finding(WARNING, f"{host.name} has no hook, so nothing tells its running agents of mail.", fix)
    yield Finding(OK, f"Installed for {', '.join(installed)}." if installed else "No host of agents is here.")


def gateway(home: Home) -> Iterator[Finding]:
    for problem in (health := control.health(home)).problems:
        yield Finding(PROBLEM, problem, "Mend that. The gateway goes on by itself, and its log has more.")
    yield Finding(OK, f"Version {health.version} runs as pid {health.pid}.")


def _is_written(home: Home, path: Path) -> bool:
    """Whether the file is written in place. The others are replaced, for which only their folder must be writable."""
    return path.is_dir() or path in (home.store, home.lock)


def _and_more(paths: list[Path]) -> str:
    return f"{paths[0]} (and {len(paths) - 1} more)" if paths[1:] else str(paths[0])
