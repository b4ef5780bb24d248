"""`job run`."""

import signal
from contextlib import suppress

from agentwatch import errors, limits, processes
from agentwatch.cli.core.console import row
from agentwatch.cli.core.run import Run
from agentwatch.machine.operations import queued_mail, reports, working
from agentwatch.machine.operations.running import Runner
from agentwatch.times import LAST_TIME


class _Terminated(BaseException):
    pass


def run(run: Run) -> None:
    args, counts = run.args, dict.fromkeys(("done", "failed", "lost"), 0)
    processes.find(args.command[0])  # Now, and not at the cost of a job's attempt.
    runner, before = Runner(args.command, run.environ, args.allow_secret), signal.signal(signal.SIGTERM, _terminate)
    outage = None
    try:
        with suppress(_Terminated):
            while taken := _next(run):
                is_queued = (outcome := runner.run(run.visit, taken)) == "queued"
                counts[outcome := "done" if is_queued else outcome] += 1
                run.console.progress([row(taken.job.id, outcome, is_queued and "its result is queued")])
    except errors.Unreachable as error:
        outage = error
    finally:
        signal.signal(signal.SIGTERM, before)
    run.visit.start_timeout(limits.OUTAGE_WAIT)
    unsent = queued_mail.flush(run.visit)
    hint = "Before this machine is discarded, run: agentwatch mail outbox --flush"
    failure = (
        errors.NotSent(f"The outbox still has results, or other items: {len(unsent)}.", hint) if unsent else outage
    )
    run.show(dict(counts), [row("end", *(f"{count} {outcome}" for outcome, count in counts.items()))], failure)


def _next(run: Run) -> working.Taken | None:
    with suppress(errors.Timeout), reports.step(run.visit) as visit:
        visit.start_timeout(LAST_TIME if run.args.patience is None else run.args.patience)
        return working.take(visit, run.args.address, run.args.lease)
    return None


def _terminate(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The first has to get as far as releasing the job.
    raise _Terminated
