"""`doctor`: every check that can be made, even where an earlier one failed, and the fix for each finding."""

from agentwatch import errors
from agentwatch.cli.core.console import counted, row
from agentwatch.cli.core.hints import runnable
from agentwatch.cli.core.run import Run
from agentwatch.cli.doctor import mail, setup
from agentwatch.cli.doctor.findings import OK, PROBLEM, SKIPPED, Finding, Report

_CHECKS = (
    "install",
    "files",
    "store",
    "clock",
    "provisioner",
    "registration",
    "links",
    "box",
    "outbox",
    "set_aside",
    "doorbells",
    "hooks",
)


def doctor(run: Run) -> None:
    report = Report()
    run.visit.policy = run.visit.policy._replace(on_outage="raise")  # To report it as a finding.
    report.run("install", setup.install, run.home, run.clock)
    report.run("files", setup.modes, run.home)  # Before the machine is opened, which mends those of its keys.
    try:
        run.visit.move_in()
        with run.visit.open(settle=False) as machine:
            mail.examine(report, run.visit, machine)
    except errors.AgentwatchError as error:
        report.add_error(_check_that_met(run, error), error)
    report.run("hooks", setup.hooks, run.environ)
    if run.home.gateway.exists():
        report.run("gateway", setup.gateway, run.home)
    _show(run, report.in_order(_CHECKS))


def _check_that_met(run: Run, error: errors.AgentwatchError) -> str:
    home = run.home
    if isinstance(error, errors.LockBusy | errors.DiskFull):
        return "store"
    named = {home.store: "store", home.clock: "clock", home.links: "links"}
    other = "files" if isinstance(error, errors.Damaged | errors.FileFailed) else "registration"
    return next((check for path, check in named.items() if str(path) in error.message), other)


def _show(run: Run, findings: list[Finding]) -> None:
    findings, lines = [each._replace(fix=each.fix and runnable(each.fix)) for each in findings], []
    for each in findings:
        if each.state not in (OK, SKIPPED):
            lines += [row(each.state, each.check, each.detail), f"  fix: {each.fix}"]
    for state, words in ((OK, "ok"), (SKIPPED, "not checked")):
        if checks := [each.check for each in findings if each.state == state]:
            lines.append(f"{words}: {', '.join(checks)}")
    problems = sum(each.state == PROBLEM for each in findings)
    record = {"ok": not problems, "checks": [each._asdict() for each in findings]}
    failure = errors.Unwell(f"Found {counted(problems, 'problem')}.") if problems else None
    run.console.show(record, lines, failure)
    if failure:
        raise failure
