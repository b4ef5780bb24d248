"""`setup`, `hooks install`, `hooks remove`, `hook` and `waiter`."""

import shutil
import sys
from collections.abc import Callable

from agentwatch import file_errors, program
from agentwatch.cli.core.console import row
from agentwatch.cli.core.invocation import Invocation
from agentwatch.errors import AgentwatchError, Damaged, FileFailed, Usage
from agentwatch.hooks import fast_path
from agentwatch.hooks.hook import main
from agentwatch.hooks.hosts import CODEX, COPILOT, HOSTS
from agentwatch.machine.registration import adoption
from agentwatch.machine.state.home import Home
from agentwatch.setup.places import Places
from agentwatch.setup.plans import Plan
from agentwatch.update import extras


def setup(call: Invocation) -> None:
    args, home = call.args, Home.of_this_process()
    chosen = _places(call, args.hosts or [], is_removal=args.remove)
    if not (args.remove or args.dry_run):
        adoption.adopt(home)  # A sandbox would not let the first command do that.
    is_sdk_new = args.mcp and not args.remove and extras.bring_mcp(dry_run=args.dry_run)
    records, lines, failures = [], [], list[AgentwatchError]()
    for plan in map(Plan, chosen):
        try:
            (_undo if args.remove else _set_up)(call, plan, home)
            changed = [str(path) for path in (plan.changes() if args.dry_run else plan.carry_out())]
        except (Damaged, FileFailed, OSError) as error:  # The other hosts go on.
            failures.append(file_errors.explain(error) if isinstance(error, OSError) else error)
            continue
        records.append(
            {"host": plan.places.host.name, "changed": changed, "allowed": plan.allowed, "notes": plan.notes}
        )
        lines += _report(call, plan, changed)
    if is_sdk_new:
        lines.append("The MCP SDK would be installed." if args.dry_run else "The MCP SDK is installed.")
    if not args.dry_run and any(record["changed"] for record in records):
        lines.append("Restart the agents that are running.")
    failure = type(failures[0])(" ".join(each.message for each in failures), failures[0].hint) if failures else None
    call.console.show({"hosts": records}, lines if lines or failure else ["No host was set up."], failure)
    if failure:
        raise failure


def install_hooks(call: Invocation) -> None:
    chosen = _places(call, [call.args.host] if call.args.host else [], is_removal=False)
    changed = _change_hooks(call, chosen, Plan.add_hooks, "installed", "installed already")
    for places in chosen:
        for note in _notes_on_hooks(call, places, are_new=places in (plan.places for plan in changed)):
            call.console.note(note)


def remove_hooks(call: Invocation) -> None:
    chosen = _places(call, [call.args.host] if call.args.host else [], is_removal=True)
    _change_hooks(call, chosen, Plan.remove_hooks, "removed", "not installed")


def hook(call: Invocation) -> None:
    """Run the hook. The console script gets there without this, unless a flag comes first."""
    event = fast_path.read_event(sys.stdin.fileno())
    if status := main([call.command.name, call.args.host or ""], event, call.clock):
        raise SystemExit(status)


def _set_up(call: Invocation, plan: Plan, home: Home) -> None:
    plan.add_hooks()
    plan.notes += _notes_on_hooks(call, plan.places, are_new=bool(plan.changes()))
    plan.add_skill()
    plan.allow_in_sandbox(home)
    if call.args.mcp:
        plan.add_mcp()


def _undo(call: Invocation, plan: Plan, home: Home) -> None:
    if plan.is_another_copys and not call.args.hosts:
        plan.notes.append("Its hooks run another copy of agentwatch. To undo those too, name it with --host.")
        return
    plan.remove_hooks()
    plan.remove_skill()
    plan.undo_sandbox(home)
    plan.remove_mcp()


def _report(call: Invocation, plan: Plan, changed: list[str]) -> list[str]:
    verb = "would change" if call.args.dry_run else "changed"
    said = [f"{verb} {', '.join(changed)}"] if changed else [] if call.args.remove else ["is set up already"]
    said += [f"its sandbox allows {', and '.join(plan.allowed)}"] if plan.allowed else []
    return [row(plan.places.host.name, each) for each in (*said, *plan.notes)]


def _places(call: Invocation, names: list[str], *, is_removal: bool) -> list[Places]:
    project = program.current_folder() if call.args.in_project else None
    project = None if project == program.users_home() else project  # There, a project's files are the user's.
    every = [Places(HOSTS[name], project, call.environ) for name in dict.fromkeys(names or HOSTS)]
    if chosen := [places for places in every if names or is_removal or places.is_host_installed]:
        return chosen
    raise Usage("No host of agents is installed here.", f"Name one with --host: {', '.join(HOSTS)}.")


def _notes_on_hooks(call: Invocation, places: Places, *, are_new: bool) -> list[str]:
    notes = []
    if are_new and places.host == CODEX:
        notes.append("Codex skips a new hook until you trust it, at its next start or in /hooks.")
    if are_new and places.project and places.host == COPILOT:
        notes.append("Copilot CLI reads a project's hooks only once you trust its folder.")
    if places.host.id_variable is None:
        notes.append("Its shell has no conversation id, so start it with AGENTWATCH_AGENT=NAME.")
    if places.project and program.home_variable():
        notes.append("A project's hook names no folder. Start the agent's host with AGENTWATCH_HOME set.")
    if places.project and not (program.is_installed() or shutil.which("agentwatch")):
        notes.append("A project's hook finds agentwatch in ~/.local/bin or on the PATH, and it is in neither.")
    return notes


def _change_hooks(
    call: Invocation, chosen: list[Places], change: Callable[[Plan], None], done: str, needless: str
) -> list[Plan]:
    """Every file is read before any is written. Return the plans that changed one."""
    plans = [Plan(places) for places in chosen]
    for plan in plans:
        change(plan)
    changing = [plan for plan in plans if plan.changes()]
    for plan in changing:
        plan.carry_out()
    rows = [(plan.places.host.name, str(plan.places.hooks), plan in changing) for plan in plans]
    records = [{"host": host, "file": file, "changed": is_changed} for host, file, is_changed in rows]
    call.console.show({"hooks": records}, [row(host, file, done if did else needless) for host, file, did in rows])
    return changing
