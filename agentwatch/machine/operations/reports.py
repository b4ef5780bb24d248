"""What a visit tells its caller besides the result: what stays queued, and what else its exchanges met."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from agentwatch import errors, limits
from agentwatch.machine.state import events
from agentwatch.machine.state.clock import CorrectedClock
from agentwatch.machine.visit import BACKLOG, Visit
from agentwatch.wire.reasons import Reason
from agentwatch.wire.routes import MAIL, NOTICE, RECEIPT


def queued(visit: Visit, what: str, reason: str | None) -> errors.NotSent | None:
    """Say why something stays in the outbox. Where the outbox ends with the run, return the error to raise instead."""
    why = f"{visit.outage_words} {what}." if visit.outage else f"{what}: {reason}." if reason else f"{what}."
    if visit.is_outage_told:
        why = f"{what}."
    visit.is_outage_told = True
    if visit.is_diskless:
        return errors.NotSent(f"{why} This machine has no disk, so its outbox ends with this run.")
    by_hand = "Nothing sends it until another agentwatch command runs; agentwatch mail outbox --flush keeps trying."
    visit.reporter.note(f"{why} {'The gateway sends it as soon as it can.' if visit.has_gateway else by_hand}")
    return None


def take_refusal(visit: Visit, id: str | None) -> Reason | None:
    """Why a post was refused, for a caller that reports this as its own failure and not as a note."""
    refused = visit.findings.refused
    post = next((post for post in refused if post.id == id), None)
    return refused.pop(post) if post else None


def timed_out(visit: Visit, busy: errors.LockBusy) -> errors.AgentwatchError:
    """The error of a wait that did not get the lock."""
    return errors.Timeout(f"The time is up. {busy.message}", busy.hint) if visit.deadline.is_over else busy


@contextmanager
def despite_a_full_disk(visit: Visit) -> Iterator[None]:
    """Around the recording of what was shown. Stored mail stays readable without that."""
    try:
        yield
    except errors.DiskFull as error:
        visit.is_outage_told |= isinstance(visit.outage, errors.DiskFull)
        prune = "agentwatch mail prune --older-than 30d --all-agents"
        visit.reporter.note(f"{error.message} Nothing is marked read, and no mail comes in. To make room: {prune}")


@contextmanager
def step(visit: Visit) -> Iterator[Visit]:
    """A visit of its own, for one step of a command that runs for a long time."""
    own = visit.anew()
    try:
        yield own
    except errors.AgentwatchError as error:
        finish(own, error.code)
        raise
    finish(own, None)
    own.reporter.flush_notes()


def finish(visit: Visit, error_code: str | None) -> None:
    """End a visit, whether or not it failed: upload what its agent still owes, and give the last notes."""
    findings, note = visit.findings, visit.reporter.note
    with suppress(errors.AgentwatchError, OSError):  # The caller's own work is over.
        if error_code:  # The log gets only the code, since an error's words may quote what was typed.
            now = CorrectedClock(visit.home.clock, visit.clock)()
            events.note(visit.home, now, "failed", command=visit.name, error=error_code)
        elif visit.policy.agent != "none":
            visit.upload()
    if error_code not in (errors.Unreachable.code, visit.outage.code if visit.outage else ""):
        visit.tell_outage("Went on with what this machine has.")
        if findings.is_behind and not visit.is_outage_told:
            note(BACKLOG)
    if names := sorted(findings.crowded_out):
        limit = f"A machine has at most {limits.AGENTS:,} agents' names, and idle ones make room first."
        note(f"{limit} These take no mail now: {', '.join(names[: limits.LISTED])}.")
    for post, reason in findings.refused.items():
        if post.type not in (RECEIPT, NOTICE):
            note(f"The {post.type} {post.id} to {post.recipient} was refused: {reason.words(post.recipient)}.")
    for post in (post for post in visit.queued if post in findings.failing and post.type == MAIL):
        why = findings.why_it_waits(post)
        note(f"{post.id} stays queued: {why}. To drop it: agentwatch mail cancel {post.id}")
    if faults := findings.set_aside:
        note(f"Set aside {len(faults)} item{'s' * (len(faults) > 1)} that cannot be believed: {faults[0]}.")
