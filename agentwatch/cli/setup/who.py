"""`who`."""

from agentwatch import limits
from agentwatch.cli.core.console import ago, row, with_rest
from agentwatch.cli.core.hints import runnable
from agentwatch.cli.core.run import Run
from agentwatch.machine.operations import directory
from agentwatch.machine.operations.directory import Entry
from agentwatch.times import rfc3339
from agentwatch.wire.encoding import Json


def who(run: Run) -> None:
    found = directory.search(run.visit, run.args.words, run.args.limit)
    lines = with_rest([_line(entry, found.now) for entry in found.entries], found.more)
    lines = lines or ["No agent has those words." if run.args.words else "No agents."]
    if found.silent and not run.args.words:
        names = ", ".join(found.silent[: limits.LISTED])
        lines.append(
            runnable(f"Linked too: {names}. Their agents show once they write, or run: agentwatch agent about TEXT")
        )
    run.console.show({"agents": list(map(_record, found.entries)), "more": found.more}, lines)


def _line(entry: Entry, now: int) -> str:
    """The description comes last, after the mark that mail's text has: another agent wrote it."""
    facts = row(entry.address, entry.last_seen and f"seen {ago(entry.last_seen, now)}", f"wake {entry.wake.state}")
    return f"{facts} | {entry.about}" if entry.about else facts


def _record(entry: Entry) -> Json:
    return {
        "address": str(entry.address),
        "team": entry.team,
        "about": entry.about or None,
        "last_seen": entry.last_seen and rfc3339(entry.last_seen),
        "wake": entry.wake.to_json(),
    }
