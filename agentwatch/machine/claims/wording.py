"""The errors of claims. A holder's patterns are another agent's text, so they are quoted and cut short."""

import json
from collections.abc import Sequence

from agentwatch import errors
from agentwatch.machine.channels import access
from agentwatch.times import rfc3339
from agentwatch.wire.http.claims import MACHINE_FULL, TEAM_FULL
from agentwatch.wire.names import Address
from agentwatch.wire.reasons import NO_SEAT, STALE_KEY, Reason
from agentwatch.wire.teams.claims import Clash
from agentwatch.wire.teams.patterns import Pattern

_SHOWN_CHARS = 100
_SHOWN_CLASHES = 5


def quoted(pattern: Pattern) -> str:
    text = pattern.text
    return json.dumps(text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}…", ensure_ascii=False)


def claimed(clashes: Sequence[Clash], hint: str | None = None) -> errors.Claimed | None:
    sentences = [
        f"{claim.agent} holds {quoted(held)} until {rfc3339(claim.until)}"
        + ("." if held.text == wanted.text else f", which overlaps {quoted(wanted)}.")
        for wanted, held, claim in clashes[:_SHOWN_CLASHES]
    ]
    rest = [f"And {len(clashes) - _SHOWN_CLASHES} more."] if len(clashes) > _SHOWN_CLASHES else []
    return errors.Claimed(" ".join(sentences + rest), hint) if clashes else None


def refusal(reason: Reason, team: str) -> errors.AgentwatchError:
    if reason.code in (MACHINE_FULL, TEAM_FULL):
        who = "This machine" if reason.code == MACHINE_FULL else team
        hint = "Release some with agentwatch claim release, and put several patterns into one claim."
        return errors.TooLarge(f"{who} has {reason.limit or 0:,} claims, which is the limit.", hint)
    if reason.code == NO_SEAT:
        return access.no_seat(team)
    if reason.code == STALE_KEY:
        return errors.Unreachable(
            f"This machine could not get the newest charter of {team}.", "Try again; or run: agentwatch doctor"
        )
    return reason.error(Address(team))
