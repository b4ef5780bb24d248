"""The command table's rows for claims."""

from agentwatch import limits
from agentwatch.cli.core import values
from agentwatch.cli.core.spec import LIMIT, PULLS_LATER, Arg, Command, Need
from agentwatch.times import exactly
from agentwatch.wire.ids import typed_id
from agentwatch.wire.names import team_name

_REPO = Arg("[--repo NAME]", "the project; by default, the repository's root commit")
_TEAM = Arg("[--team TEAM]", "needed on a machine that is in several", team_name, dest="only_team")
_ALL = Arg("[--all]", "in every project", dest="all_projects")
_CLAIMS = '"claims": [{"id", "agent", "project", "patterns", "until"}]'

SECTIONS = {
    "Claims on paths": (
        Command(
            "claim add",
            "claims.claim.add",
            PULLS_LATER | Need.AGENT,
            "Claim paths before you edit them. Fails if another agent holds one. Repeat it to renew it.",
            (
                Arg("PATTERN...", "a file, a folder, or in quotes a pattern with * or **", dest="paths"),
                Arg(
                    "[--expires-in DURATION]",
                    f"{exactly(limits.CLAIM_LONGEST)} at most",
                    values.duration,
                    exactly(limits.CLAIM_TIME),
                ),
                _REPO,
                _TEAM,
            ),
            f'{{"id", "patterns", "until"}}, or with the error "claimed" {{{_CLAIMS}}}',
        ),
        Command(
            "claim check",
            "claims.claim.check",
            PULLS_LATER,
            "Fail if another agent holds one of the paths.",
            (
                Arg("[PATH...]", "as for `claim add`", dest="paths"),
                Arg("[--staged]", "the paths of the next commit; for a pre-commit hook, so silent if all is well"),
                _REPO,
                _TEAM,
            ),
            f'{{"checked", {_CLAIMS}}}',
        ),
        Command(
            "claim list",
            "claims.claim.listing",
            PULLS_LATER,
            "List the project's claims, the earliest first.",
            (_REPO, _ALL, _TEAM, LIMIT),
            f'{{"project", {_CLAIMS}, "more"}}',
        ),
        Command(
            "claim release",
            "claims.claim.release",
            PULLS_LATER,
            "Release this agent's claims in the project, or one claim of this machine.",
            (
                Arg("[ID]", "a claim's id, or its first 8 or more characters", typed_id, dest="only_id"),
                _REPO,
                _ALL,
                _TEAM,
            ),
            f"{{{_CLAIMS}}}",
        ),
    )
}
