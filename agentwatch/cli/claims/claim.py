"""The handlers of the `claim` commands."""

from agentwatch import errors
from agentwatch.cli.core.console import counted, row, with_rest
from agentwatch.cli.core.run import Run
from agentwatch.machine.claims import repository, wording
from agentwatch.machine.operations import claiming
from agentwatch.times import rfc3339
from agentwatch.wire.encoding import Json
from agentwatch.wire.ids import PREFIX_LENGTH
from agentwatch.wire.teams.claims import Claim

_SHOWN_PATTERNS = 3


def add(run: Run) -> None:
    args = run.args
    claim, clashes = claiming.add(run.visit, args.paths, args.expires_in, args.repo, args.only_team)
    if clashes:
        run.show({"claims": [_record(clash.claim) for clash in clashes]}, [], wording.claimed(clashes))
    record = {name: value for name, value in _record(claim).items() if name in ("id", "patterns", "until")}
    run.console.show(
        record, [row(f"Claimed {_patterns(claim)} until {rfc3339(claim.until)}", claim.id[:PREFIX_LENGTH])]
    )


def check(run: Run) -> None:
    args = run.args
    if args.staged == bool(args.paths):
        raise errors.Usage("Give either paths or --staged.", f"Usage: {run.command.usage}")
    found = claiming.check(run.visit, args.paths or None, args.repo, args.only_team)
    lines = [] if found.failure or args.staged else ["No other agent holds any of that."]
    run.show(
        {"checked": found.paths, "claims": [_record(clash.claim) for clash in found.clashes]}, lines, found.failure
    )


def listing(run: Run) -> None:
    project = _project(run)
    found = claiming.every(run.visit, project, run.args.only_team)
    shown = found[: run.args.limit]
    more = len(found) - len(shown)
    lines = [
        row(
            claim.id[:PREFIX_LENGTH],
            claim.agent,
            f"until {rfc3339(claim.until)}",
            project is None and claim.project,
            _patterns(claim),
        )
        for claim in shown
    ]
    record = {"project": project, "claims": list(map(_record, shown)), "more": more}
    run.console.show(record, with_rest(lines, more) or ["No claims in this project." if project else "No claims."])


def release(run: Run) -> None:
    args = run.args
    if args.only_id and (args.all_projects or args.repo is not None):
        raise errors.Usage("An id names one claim, whatever its project.", "Leave out --all and --repo, or the id.")
    if args.only_id:
        released = [claiming.release(run.visit, args.only_id, args.only_team)]
    else:
        released = claiming.release_own(run.visit, _project(run), args.only_team)
    run.console.show({"claims": list(map(_record, released))}, [f"Released {counted(len(released), 'claim')}."])


def _project(run: Run) -> str | None:
    if run.args.all_projects and run.args.repo is not None:
        raise errors.Usage("--all is for every project, and --repo for one.", "Give one of them.")
    return None if run.args.all_projects else repository.project(run.args.repo)


def _patterns(claim: Claim) -> str:
    rest = len(claim.patterns) - _SHOWN_PATTERNS
    return " ".join(map(wording.quoted, claim.patterns[:_SHOWN_PATTERNS])) + (f" and {rest} more" if rest > 0 else "")


def _record(claim: Claim) -> Json:
    return {
        "id": claim.id,
        "agent": str(claim.agent),
        "project": claim.project,
        "patterns": [pattern.text for pattern in claim.patterns],
        "until": rfc3339(claim.until),
    }
