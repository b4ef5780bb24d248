"""The command table's rows for teams."""

from agentwatch import limits
from agentwatch.cli.core import values
from agentwatch.cli.core.spec import FINGERPRINT, PULLS_LATER, TEAM, Arg, Command, Need
from agentwatch.times import DAY, HOUR
from agentwatch.wire.names import machine_name

_USER = Arg(
    "[--user USER]", "on a tunnel machine: whose sessions take part. Pipe in that user's password", values.user_name
)

_TEAMS = (
    Command(
        "team create",
        "teams.owner.create",
        PULLS_LATER,
        "Create a team that the operator has allowed. This machine owns it, and is its first member.",
        (TEAM, _USER),
        '{"team", "fingerprint"}',
    ),
    Command(
        "team token",
        "teams.owner.token",
        PULLS_LATER,
        "Write a secret with which machines join. Do so only when the operator asks.",
        (
            TEAM,
            Arg("--out FILE", "a new file, which gets mode 0600", values.path, dest="token_out"),
            Arg("[--label L]", "what it is for"),
            Arg("[--can LIST]", "its permissions", values.permissions, "send,post,take,claim"),
            Arg(
                "[--for MACHINE]",
                "admit this registered machine alone, under its name",
                machine_name,
                dest="for_machine",
            ),
            FINGERPRINT,
            Arg(
                "[--expires-in DURATION]",
                f"when it ends, by default {limits.TOKEN_LIFE // DAY}d; with --for, the time to join in, "
                f"by default {limits.TOKEN_USE // DAY}d",
                values.life,
                dest="life",
            ),
            Arg(
                "[--idle DURATION]",
                f"how long a silent member keeps its seat, by default {limits.MEMBER_IDLE // HOUR}h; or never",
                values.life_or_never,
            ),
            _USER,
        ),
        '{"id", "expires_at", "file", "fingerprint"}',
    ),
    Command(
        "team join",
        "teams.member.join",
        Need.HOME | Need.ANY_AGENT | Need.AS_IT_IS,
        "Join a team. An empty home becomes a new machine; with AGENTWATCH_TEAM_TOKEN set, any command does that.",
        (Arg("[--token-file FILE]", "- is stdin; by default, the token in the variables"), _USER),
        '{"team", "machine"}',
    ),
    Command(
        "team list",
        "teams.member.listing",
        PULLS_LATER,
        "List this machine's teams.",
        (),
        '{"teams": [{"team", "owner", "members", "state", "fingerprint"}], "synced"}',
    ),
    Command(
        "team show",
        "teams.member.show",
        PULLS_LATER,
        "List a team's live tokens.",
        (TEAM,),
        '{"team", "owner", "fingerprint", "seats", "tokens": [{"id", "label", "can", "for", "expires_at", '
        '"idle_seconds", "members", "suspended"}], "synced"}',
    ),
    Command(
        "team revoke",
        "teams.owner.revoke",
        PULLS_LATER,
        "End a token, and with it its members.",
        (TEAM, Arg("TOKEN_ID", "from `team show`", values.token_id, dest="id")),
        '{"team", "id", "members"}',
    ),
    Command(
        "team leave",
        "teams.member.leave",
        PULLS_LATER,
        "Give up this machine's seat.",
        (TEAM,),
        '{"team", "synced"}',
    ),
)

SECTIONS = {"Teams": _TEAMS}
